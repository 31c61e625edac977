// RUN: abele-opt %s --split-input-file -p graph-sink-weights | filecheck %s

// Each product gets its own read and cast, so nothing holds the weight in between.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %[[W:.+]] = graph.read @w
// CHECK-NEXT:    %[[F:.+]] = graph.cast %[[W]]
// CHECK-NEXT:    %a = graph.matmul %x, %[[F]]
// CHECK-NEXT:    %[[W:.+]] = graph.read @w
// CHECK-NEXT:    %[[F:.+]] = graph.cast %[[W]]
// CHECK-NEXT:    %b = graph.matmul %a, %[[F]]
graph.variable frozen @w : tensor<4x4xf16> = #graph.bound
func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %w = graph.read @w : tensor<4x4xf16>
  %f = graph.cast %w : tensor<4x4xf16> -> tensor<4x4xf32>
  %a = graph.matmul %x, %f : tensor<2x4xf32>, tensor<4x4xf32> -> tensor<2x4xf32>
  %b = graph.matmul %a, %f : tensor<2x4xf32>, tensor<4x4xf32> -> tensor<2x4xf32>
  func.return %b : tensor<2x4xf32>
}

// -----

// A read does not pass an assignment.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %old = graph.read @w
// CHECK-NEXT:    graph.assign @w, %x
// CHECK-NEXT:    %y = graph.matmul %x, %old
graph.variable @w : tensor<4x4xf32> = #graph.bound
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %old = graph.read @w : tensor<4x4xf32>
  graph.assign @w, %x : tensor<4x4xf32>
  %y = graph.matmul %x, %old : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}
