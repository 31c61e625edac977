// RUN: abele-opt %s -p graph-simplify | filecheck %s

// Moving an axis of size 1 is a reshape, and two reshapes cancel.
// CHECK-LABEL: func.func @identity
// CHECK-NEXT:    func.return %x
func.func @identity(%x: tensor<1x6xf32>) -> tensor<1x6xf32> {
  %y = graph.transpose %x [1, 0] : tensor<1x6xf32> -> tensor<6x1xf32>
  %z = graph.reshape %y : tensor<6x1xf32> -> tensor<1x6xf32>
  return %z : tensor<1x6xf32>
}

// Exporters transpose the keys of attention between two reshapes.
// CHECK-LABEL: func.func @keys
// CHECK-NEXT:    %[[K:.+]] = graph.transpose %x [0, 2, 3, 1]
// CHECK-NEXT:    func.return %[[K]]
func.func @keys(%x: tensor<2x5x3x4xf32>) -> tensor<2x3x4x5xf32> {
  %heads = graph.transpose %x [0, 2, 1, 3] : tensor<2x5x3x4xf32> -> tensor<2x3x5x4xf32>
  %flat = graph.reshape %heads : tensor<2x3x5x4xf32> -> tensor<6x5x4xf32>
  %swapped = graph.transpose %flat [0, 2, 1] : tensor<6x5x4xf32> -> tensor<6x4x5xf32>
  %k = graph.reshape %swapped : tensor<6x4x5xf32> -> tensor<2x3x4x5xf32>
  return %k : tensor<2x3x4x5xf32>
}

// Slices compose, and see through a concatenation.
// CHECK-LABEL: func.func @slices
// CHECK-NEXT:    %z = graph.slice %y from [6] by [-2] : tensor<8xf32> -> tensor<3xf32>
// CHECK-NEXT:    func.return %z
func.func @slices(%x: tensor<2xf32>, %y: tensor<8xf32>) -> tensor<3xf32> {
  %both = graph.concat %x, %y axis 0 : tensor<2xf32>, tensor<8xf32> -> tensor<10xf32>
  %reversed = graph.slice %both from [9] by [-1] : tensor<10xf32>
  %z = graph.slice %reversed from [1] by [2] : tensor<10xf32> -> tensor<3xf32>
  return %z : tensor<3xf32>
}

// Elementwise work is done before the broadcast, on fewer elements.
// CHECK-LABEL: func.func @broadcast
// CHECK-NEXT:    %[[TWO:.+]] = graph.constant 2.0 : tensor<f32>
// CHECK-NEXT:    %[[Y:.+]] = graph.add %x, %[[TWO]]
// CHECK-NEXT:    %y = graph.broadcast %[[Y]] : tensor<3xf32> -> tensor<4x3xf32>
func.func @broadcast(%x: tensor<3xf32>) -> tensor<4x3xf32> {
  %rows = graph.broadcast %x : tensor<3xf32> -> tensor<4x3xf32>
  %twos = graph.constant 2.0 : tensor<4x3xf32>
  %y = graph.add %rows, %twos : tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// No strides can express this reshape, so it cannot go first.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %y = graph.transpose %x
// CHECK-NEXT:    %z = graph.reshape %y
func.func @unchanged(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %y = graph.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %z = graph.reshape %y : tensor<3x2xf32> -> tensor<6xf32>
  return %z : tensor<6xf32>
}
