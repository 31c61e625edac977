// RUN: abele-opt %s -p graph-fuse-elementwise | filecheck %s

// The bias and the residual are added in the matmul's shape, and the reshape comes last.
// CHECK-LABEL: func.func @reshape
// CHECK-NEXT:    %product = graph.matmul
// CHECK-NEXT:    %[[X:.+]] = graph.reshape %x : tensor<2x2x4xf32> -> tensor<4x4xf32>
// CHECK-NEXT:    %[[SUM:.+]] = graph.fused %product, %bias, %[[X]] :
// CHECK:         %y = graph.reshape %[[SUM]] : tensor<4x4xf32> -> tensor<2x2x4xf32>
func.func @reshape(%a: tensor<4x4xf32>, %bias: tensor<4xf32>, %x: tensor<2x2x4xf32>) -> tensor<2x2x4xf32> {
  %product = graph.matmul %a, %a : tensor<4x4xf32>
  %biased = graph.add %product, %bias : tensor<4x4xf32>, tensor<4xf32> -> tensor<4x4xf32>
  %view = graph.reshape %biased : tensor<4x4xf32> -> tensor<2x2x4xf32>
  %y = graph.add %x, %view : tensor<2x2x4xf32>
  return %y : tensor<2x2x4xf32>
}

// Above a transpose, a row is a column.
// CHECK-LABEL: func.func @transpose
// CHECK:         %[[COLUMN:.+]] = graph.reshape %row : tensor<4xf32> -> tensor<4x1xf32>
// CHECK-NEXT:    %[[Y:.+]] = graph.fused %product, %[[COLUMN]] :
// CHECK:         %y = graph.transpose %[[Y]] [1, 0]
func.func @transpose(%a: tensor<4x4xf32>, %row: tensor<4xf32>) -> tensor<4x4xf32> {
  %product = graph.matmul %a, %a : tensor<4x4xf32>
  %view = graph.transpose %product [1, 0] : tensor<4x4xf32>
  %y = graph.sub %view, %row : tensor<4x4xf32>, tensor<4xf32> -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// A row of two does not broadcast along rows of four.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %view = graph.reshape %product
// CHECK-NEXT:    %y = graph.fused %view, %row :
func.func @unchanged(%a: tensor<4x4xf32>, %row: tensor<2xf32>) -> tensor<8x2xf32> {
  %product = graph.matmul %a, %a : tensor<4x4xf32>
  %view = graph.reshape %product : tensor<4x4xf32> -> tensor<8x2xf32>
  %y = graph.sub %view, %row : tensor<8x2xf32>, tensor<2xf32> -> tensor<8x2xf32>
  return %y : tensor<8x2xf32>
}
