// RUN: abele-opt %s -p graph-simplify | filecheck %s

// Small results are computed.
// CHECK-LABEL: func.func @small
// CHECK-NEXT:    %y = graph.constant [0, 2, 4]
// CHECK-NEXT:    func.return %y
func.func @small() -> tensor<3xi64> {
  %i = graph.iota : tensor<3xi64>
  %y = graph.add %i, %i : tensor<3xi64>
  return %y : tensor<3xi64>
}

// A splat folds at any size, here four terabytes.
// CHECK-LABEL: func.func @splat
// CHECK-NEXT:    %z = graph.constant -0.0 : tensor<524288x524288xf32>
// CHECK-NEXT:    func.return %z
func.func @splat() -> tensor<524288x524288xf32> {
  %zero = graph.constant 0.0 : tensor<274877906944xf32>
  %y = graph.neg %zero : tensor<274877906944xf32>
  %z = graph.reshape %y : tensor<274877906944xf32> -> tensor<524288x524288xf32>
  return %z : tensor<524288x524288xf32>
}

// Work on no elements has a known result.
// CHECK-LABEL: func.func @empty
// CHECK-NEXT:    %product = graph.constant 0.0 : tensor<3x3xf32>
// CHECK-NEXT:    %largest = graph.constant -inf : tensor<3x1xf32>
// CHECK-NEXT:    %none = graph.constant [] : tensor<3x0xf32>
// CHECK-NEXT:    func.return
func.func @empty(%x: tensor<3x0xf32>) -> (tensor<3x3xf32>, tensor<3x1xf32>, tensor<3x0xf32>) {
  %product = graph.matmul %x, %x transpose_rhs : tensor<3x0xf32>, tensor<3x0xf32> -> tensor<3x3xf32>
  %largest = graph.reduce max %x [1] : tensor<3x0xf32> -> tensor<3x1xf32>
  %none = graph.exp %x : tensor<3x0xf32>
  return %product, %largest, %none : tensor<3x3xf32>, tensor<3x1xf32>, tensor<3x0xf32>
}

// A large result stays out of the IR, and a bad index is left for the run to report.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    graph.iota
// CHECK:         %bad = graph.gather
// CHECK-NEXT:    %checked = graph.gather
func.func @unchanged(%x: tensor<2x0xf32>, %i: tensor<1xi64>) -> (tensor<513xi64>, tensor<f32>, tensor<1x0xf32>) {
  %large = graph.iota : tensor<513xi64>
  %table = graph.constant [1.0, 2.0] : tensor<2xf32>
  %two = graph.constant 2 : tensor<i64>
  %bad = graph.gather %table[%two] axis 0 : tensor<2xf32>, tensor<i64> -> tensor<f32>
  %checked = graph.gather %x[%i] axis 0 : tensor<2x0xf32>, tensor<1xi64> -> tensor<1x0xf32>
  return %large, %bad, %checked : tensor<513xi64>, tensor<f32>, tensor<1x0xf32>
}
