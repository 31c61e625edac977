// RUN: abele-opt %s --split-input-file -p 'graph-add-optimizer{optimizer=sgd momentum=0.9 rate=0.1}' | filecheck %s
// RUN: abele-opt %s --split-input-file -p 'graph-add-optimizer{clip-norm=1.0},graph-fuse-elementwise' | filecheck %s --check-prefix=CLIP
// RUN: abele-opt %s --split-input-file -p 'graph-add-optimizer{optimizer=sgd deferred=true}' | filecheck %s --check-prefix=DEFER

// The state starts as zeros. @a is updated at once, and @b only when its last reader has run.
// Both happen before the gradients' sums are checked, so the runtime may have to take them back.
// CHECK:       graph.variable trainable @a {{.*}}speculative
// CHECK:       graph.variable mutable @training.rate : tensor<f64> = #graph.literal<0.1 : f64>
// CHECK:       graph.variable mutable @optimizer.velocity.a : tensor<4xf32> = #graph.literal<0.0 : f32> {speculative}
// CHECK-LABEL: func.func @step
// CHECK:         %loss_is_finite = graph.compare lt
// CHECK:         %[[VELOCITY:.+]] = graph.select %loss_is_finite, %{{.+}}, %velocity {update}
// CHECK:         graph.assign @optimizer.velocity.a, %[[VELOCITY]]
// CHECK-NEXT:    graph.assign @a,
// CHECK-NOT:     graph.assign
// CHECK:         %late = graph.neg %b
// CHECK:         graph.assign @b,
// CHECK:         %step_is_finite = graph.and %loss_is_finite,
// CHECK:         graph.assign @training.step,
// CHECK-NOT:     graph.gradient

// Deferred updates come last, and the check of all gradients guards them.
// DEFER-NOT:   speculative
// DEFER-COUNT-2: graph.reduce sum %g {{.*}}checksum
// DEFER:       exchange.host_store "late"
// DEFER:       %[[A:.+]] = graph.select %step_is_finite,
// DEFER-NEXT:  graph.assign @a, %[[A]]

// Clipping takes every norm first. Then one kernel gives both moments and the weight.
// CLIP-LABEL: func.func @step
// CLIP:         graph.reduce sum
// CLIP:         graph.reduce sum
// CLIP:         graph.fused {{.+}} -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
// CLIP:         graph.assign @optimizer.first_moment.a,
// CLIP-NEXT:    graph.assign @optimizer.second_moment.a,
// CLIP-NEXT:    graph.assign @a,
graph.variable trainable @a : tensor<4xf32> = #graph.bound
graph.variable trainable @b : tensor<4xf32> = #graph.bound
func.func @step() {
  %loss = exchange.host_load "x" : tensor<f32>
  %g = exchange.host_load "g" : tensor<4xf32>
  %b = graph.read @b : tensor<4xf32>
  exchange.host_store "loss", %loss : tensor<f32>
  graph.gradient @a, %g : tensor<4xf32>
  graph.gradient @b, %g : tensor<4xf32>
  %late = graph.neg %b : tensor<4xf32>
  exchange.host_store "late", %late : tensor<4xf32>
  return
}
