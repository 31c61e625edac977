// RUN: abele-opt %s -p graph-simplify | filecheck %s

// A scalar index, which counts from the end, takes a slice and drops the axis.
// CHECK-LABEL: func.func @scalar
// CHECK-NEXT:    %[[ROW:.+]] = graph.slice %x from [0, 4] by [1, 1]
// CHECK-NEXT:    %y = graph.reshape %[[ROW]] : tensor<2x1xf32> -> tensor<2xf32>
func.func @scalar(%x: tensor<2x5xf32>) -> tensor<2xf32> {
  %last = graph.constant -1 : tensor<i64>
  %y = graph.gather %x[%last] axis 1 : tensor<2x5xf32>, tensor<i64> -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// Positions that are too many to fold, and repeated for a batch.
// CHECK-LABEL: func.func @positions
// CHECK-NEXT:    %[[ROWS:.+]] = graph.slice %table from [0, 0] by [1, 1] : tensor<1024x8xf32> -> tensor<600x8xf32>
// CHECK-NEXT:    %[[ONE:.+]] = graph.reshape %[[ROWS]]
// CHECK-NEXT:    %y = graph.broadcast %[[ONE]] : tensor<1x600x8xf32> -> tensor<2x600x8xf32>
func.func @positions(%table: tensor<1024x8xf32>) -> tensor<2x600x8xf32> {
  %i = graph.iota : tensor<600xi64>
  %batch = graph.broadcast %i : tensor<600xi64> -> tensor<2x600xi64>
  %y = graph.gather %table[%batch] axis 0 : tensor<1024x8xf32>, tensor<2x600xi64> -> tensor<2x600x8xf32>
  return %y : tensor<2x600x8xf32>
}

// Indices that each vary along an axis of their own.
// CHECK-LABEL: func.func @grid
// CHECK-NEXT:    %y = graph.slice %x from [1, 4] by [1, -2] : tensor<3x5xf32> -> tensor<2x3xf32>
func.func @grid(%x: tensor<3x5xf32>) -> tensor<2x3xf32> {
  %rows = graph.constant [1, 2] : tensor<2x1xi64>
  %columns = graph.constant [4, 2, 0] : tensor<3xi64>
  %y = graph.gather %x[%rows, %columns] axis 0 : tensor<3x5xf32>, tensor<2x1xi64>, tensor<3xi64> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// Uneven steps and a diagonal are not slices.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %uneven = graph.gather
// CHECK-NEXT:    %diagonal = graph.gather
func.func @unchanged(%x: tensor<4x4xf32>) -> (tensor<3x4xf32>, tensor<3xf32>) {
  %i = graph.constant [0, 1, 3] : tensor<3xi64>
  %j = graph.constant [0, 1, 2] : tensor<3xi64>
  %uneven = graph.gather %x[%i] axis 0 : tensor<4x4xf32>, tensor<3xi64> -> tensor<3x4xf32>
  %diagonal = graph.gather %x[%j, %j] axis 0 : tensor<4x4xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3xf32>
  return %uneven, %diagonal : tensor<3x4xf32>, tensor<3xf32>
}

// A scatter to every element in order leaves just its updates. With swapped indices it stays.
// CHECK-LABEL: func.func @overwritten
// CHECK:         %[[TURNED:.+]] = graph.scatter
// CHECK-NEXT:    return %y, %[[TURNED]]
func.func @overwritten(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %rows = graph.constant [0, 1] : tensor<2x1xi64>
  %columns = graph.constant [0, 1] : tensor<2xi64>
  %same = graph.scatter replace %y into %x[%rows, %columns] axis 0
    : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x1xi64>, tensor<2xi64> -> tensor<2x2xf32>
  %turned = graph.scatter replace %y into %x[%columns, %rows] axis 0
    : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xi64>, tensor<2x1xi64> -> tensor<2x2xf32>
  return %same, %turned : tensor<2x2xf32>, tensor<2x2xf32>
}
