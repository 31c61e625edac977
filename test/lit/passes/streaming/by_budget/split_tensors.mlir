// RUN: abele-opt %s --split-input-file -p 'graph-split-tensors{elements=32}' | filecheck %s

// The rows of the weight are the contracted axis, so the pieces' products add up.
// CHECK-LABEL: func.func @main
// CHECK:         %[[X:.+]] = graph.slice %x from [0, 0]
// CHECK:         %[[W:.+]] = graph.slice %{{.+}} from [0, 0] {{.*}} -> tensor<4x8xf32>
// CHECK-NEXT:    %[[A:.+]] = graph.matmul %[[X]], %[[W]] {piece = 0
// CHECK:         %[[X:.+]] = graph.slice %x from [0, 4]
// CHECK:         %[[W:.+]] = graph.slice %{{.+}} from [4, 0]
// CHECK-NEXT:    %[[B:.+]] = graph.matmul %[[X]], %[[W]]
// CHECK-NEXT:    %[[Y:.+]] = graph.add %[[A]], %[[B]]
// CHECK-NEXT:    return %[[Y]]
graph.variable frozen @w : tensor<8x8xf32> = #graph.bound
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %w = graph.read @w : tensor<8x8xf32>
  %y = graph.matmul %x, %w : tensor<2x8xf32>, tensor<8x8xf32> -> tensor<2x8xf32>
  func.return %y : tensor<2x8xf32>
}

// -----

// A piece of the gradient is used up before the next is made.
// CHECK-LABEL: func.func @main
// CHECK:         graph.matmul {{.*}} -> tensor<4x8xf32>
// CHECK:         graph.sub
// CHECK-NEXT:    graph.assign_part @w part 0
// CHECK:         graph.matmul {{.*}} -> tensor<4x8xf32>
// CHECK:         graph.sub
// CHECK-NEXT:    graph.assign_part @w part 4
graph.variable @w : tensor<8x8xf32> = #graph.bound
func.func @main(%x: tensor<2x8xf32>, %g: tensor<2x8xf32>) {
  %dw = graph.matmul %x, %g transpose_lhs : tensor<2x8xf32>, tensor<2x8xf32> -> tensor<8x8xf32>
  %w = graph.read @w : tensor<8x8xf32>
  %new = graph.sub %w, %dw : tensor<8x8xf32>
  graph.assign @w, %new : tensor<8x8xf32>
  func.return
}

// -----

// A lookup of a few entries stays whole, and so does a small weight.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %table = graph.read @table
// CHECK-NEXT:    %x = graph.gather %table[%ids]
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %y = graph.matmul %x, %w
graph.variable frozen @table : tensor<100x4xf32> = #graph.bound
graph.variable frozen @w : tensor<4x8xf32> = #graph.bound
func.func @main(%ids: tensor<2xi64>) -> tensor<2x8xf32> {
  %table = graph.read @table : tensor<100x4xf32>
  %x = graph.gather %table[%ids] axis 0 : tensor<100x4xf32>, tensor<2xi64> -> tensor<2x4xf32>
  %w = graph.read @w : tensor<4x8xf32>
  %y = graph.matmul %x, %w : tensor<2x4xf32>, tensor<4x8xf32> -> tensor<2x8xf32>
  func.return %y : tensor<2x8xf32>
}
