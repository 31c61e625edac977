// RUN: abele-opt %s --split-input-file -p 'graph-shard{own="w@sharded optimizer.velocity.v@sharded"}' | filecheck %s

// The model reads a gather, and the optimizer works on the shard and on a scattered gradient.
// CHECK:       graph.variable trainable @w : tensor<11xf32> = #graph.bound shard_of<[3, 7], 2>
// CHECK-LABEL: func.func @sharded_weight
// CHECK:         %[[SHARD:.+]] = graph.read @w {{.*}}: tensor<11xf32>
// CHECK-NEXT:    %[[WHOLE:.+]] = exchange.all_gather %[[SHARD]] over 2
// CHECK-NEXT:    %g = graph.mul %x, %[[WHOLE]]
// CHECK-NEXT:    %[[G:.+]] = exchange.reduce_scatter %g over 2
// CHECK-NEXT:    %[[OLD:.+]] = graph.read @w
// CHECK-NEXT:    %[[NEW:.+]] = graph.sub %[[OLD]], %[[G]] {update} : tensor<11xf32>
// CHECK-NEXT:    graph.assign @w, %[[NEW]]
graph.variable trainable @w : tensor<3x7xf32> = #graph.bound
func.func @sharded_weight() {
  %x = exchange.host_load "x" : tensor<3x7xf32>
  %w = graph.read @w : tensor<3x7xf32>
  %g = graph.mul %x, %w : tensor<3x7xf32>
  %sum = exchange.all_reduce %g over 2 : tensor<3x7xf32>
  %old = graph.read @w {update} : tensor<3x7xf32>
  %new = graph.sub %old, %sum {update} : tensor<3x7xf32>
  graph.assign @w, %new {update} : tensor<3x7xf32>
  func.return
}

// -----

// Beside sharded state, each replica updates its part of a whole weight, and the parts are gathered.
// CHECK-LABEL: func.func @sharded_state
// CHECK:         exchange.reduce_scatter %g over 2 : tensor<8xf32> -> tensor<4xf32>
// CHECK:         %[[HALVES:.+]] = graph.reshape %v {update} : tensor<8xf32> -> tensor<2x4xf32>
// CHECK-NEXT:    %[[RANK:.+]] = graph.read @training.replica
// CHECK-NEXT:    %[[OLD:.+]] = graph.gather %[[HALVES]][%[[RANK]]]
// CHECK-NEXT:    %[[NEW:.+]] = graph.sub %[[OLD]], %[[VELOCITY:.+]] {update} : tensor<4xf32>
// CHECK-NEXT:    graph.assign @optimizer.velocity.v, %[[VELOCITY]]
// CHECK-NEXT:    %[[WHOLE:.+]] = exchange.all_gather %[[NEW]] over 2
// CHECK-NEXT:    graph.assign @v, %[[WHOLE]]
graph.variable trainable @v : tensor<8xf32> = #graph.bound
graph.variable mutable @optimizer.velocity.v : tensor<8xf32> = #graph.literal<0.0 : f32>
func.func @sharded_state() {
  %g = exchange.host_load "g" : tensor<8xf32>
  %sum = exchange.all_reduce %g over 2 : tensor<8xf32>
  %old = graph.read @optimizer.velocity.v {update} : tensor<8xf32>
  %velocity = graph.add %old, %sum {update} : tensor<8xf32>
  %v = graph.read @v {update} : tensor<8xf32>
  %new = graph.sub %v, %velocity {update} : tensor<8xf32>
  graph.assign @optimizer.velocity.v, %velocity {update} : tensor<8xf32>
  graph.assign @v, %new {update} : tensor<8xf32>
  func.return
}

// -----

// A variable with another location does not change.
// CHECK:       graph.variable trainable @u : tensor<8xf32> = #graph.bound
// CHECK-NEXT:  func.func @whole
// CHECK-NEXT:    exchange.host_load
// CHECK-NEXT:    %sum = exchange.all_reduce %g over 2
// CHECK-NEXT:    graph.assign @u, %sum
graph.variable trainable @u : tensor<8xf32> = #graph.bound
func.func @whole() {
  %g = exchange.host_load "g" : tensor<8xf32>
  %sum = exchange.all_reduce %g over 2 : tensor<8xf32>
  graph.assign @u, %sum {update} : tensor<8xf32>
  func.return
}
