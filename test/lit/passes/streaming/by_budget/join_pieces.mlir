// RUN: abele-opt %s -p 'graph-split-tensors{elements=32}' | filecheck %s

// The softmax runs along the axis that is cut, so it gets the concatenation of the pieces.
// CHECK-LABEL: func.func @main
// CHECK:         %[[A:.+]] = graph.exp {{.*}} {piece = 0{{.*}} : tensor<4x8xf32>
// CHECK:         %[[B:.+]] = graph.exp {{.*}} : tensor<4x8xf32>
// CHECK-NEXT:    %[[E:.+]] = graph.concat %[[A]], %[[B]] axis 0
// CHECK-NEXT:    graph.softmax %[[E]] axis 0
graph.variable frozen @w : tensor<8x8xf32> = #graph.bound
func.func @main() -> tensor<8x8xf32> {
  %w = graph.read @w : tensor<8x8xf32>
  %e = graph.exp %w : tensor<8x8xf32>
  %y = graph.softmax %e axis 0 : tensor<8x8xf32>
  func.return %y : tensor<8x8xf32>
}
