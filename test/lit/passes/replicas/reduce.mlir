// RUN: abele-opt %s --split-input-file -p 'graph-reduce{small=8 window=64}' | filecheck %s

graph.variable trainable @a : tensor<4x4xf32> = #graph.bound
graph.variable trainable @b : tensor<4x4xf32> = #graph.bound
graph.variable trainable @c : tensor<4xf32> = #graph.bound
graph.variable trainable @d : tensor<2x2xf32> = #graph.bound

// The sum for @a is not needed until that for @b has started. The small @c and @d travel together,
// and the output `a.grad` stays this replica's own.
// CHECK-LABEL: func.func @main
// CHECK:         %[[LOSS:.+]] = exchange.all_reduce %loss over 2
// CHECK-NEXT:    exchange.host_store "loss", %[[LOSS]]
// CHECK-NEXT:    exchange.host_store "a.grad", %x
// CHECK-NEXT:    %[[A:.+]] = exchange.all_reduce %x over 2
// CHECK-NEXT:    %y = graph.matmul
// CHECK-NEXT:    %[[B:.+]] = exchange.all_reduce %y over 2
// CHECK-NEXT:    graph.gradient @a, %[[A]]
// CHECK:         %[[BUCKET:.+]] = graph.concat %c, %{{.+}} -> tensor<8xf32>
// CHECK-NEXT:    %[[SUMS:.+]] = exchange.all_reduce %[[BUCKET]] over 2
// CHECK-NEXT:    graph.gradient @b, %[[B]]
// CHECK-NEXT:    %[[C:.+]] = graph.slice %[[SUMS]]
// CHECK-NEXT:    graph.gradient @c, %[[C]]
// CHECK-NEXT:    %[[D:.+]] = graph.slice %[[SUMS]]
// CHECK-NEXT:    %[[SQUARE:.+]] = graph.reshape %[[D]]
// CHECK-NEXT:    graph.gradient @d, %[[SQUARE]]
func.func @main() {
  %loss = exchange.host_load "l" : tensor<f32>
  %x = exchange.host_load "x" : tensor<4x4xf32>
  %c = exchange.host_load "c" : tensor<4xf32>
  %d = exchange.host_load "d" : tensor<2x2xf32>
  exchange.host_store "loss", %loss : tensor<f32>
  graph.gradient @c, %c : tensor<4xf32>
  exchange.host_store "a.grad", %x : tensor<4x4xf32>
  graph.gradient @a, %x : tensor<4x4xf32>
  %y = graph.matmul %x, %x : tensor<4x4xf32>
  graph.gradient @b, %y : tensor<4x4xf32>
  graph.gradient @d, %d : tensor<2x2xf32>
  func.return
}

// -----

// What has been reduced does not change.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    exchange.host_load
// CHECK-NEXT:    exchange.host_store "loss", %loss
func.func @main() attributes {reduced} {
  %loss = exchange.host_load "l" : tensor<f32>
  exchange.host_store "loss", %loss : tensor<f32>
  func.return
}
