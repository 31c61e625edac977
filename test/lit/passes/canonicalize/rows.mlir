// RUN: abele-opt %s -p graph-recognize | filecheck %s

// CHECK-LABEL: func.func @layer_norm
// CHECK-NEXT:    %y = graph.normalize %x axis 1 epsilon 2.500000e-01 centered :
// CHECK-NEXT:    func.return %y
func.func @layer_norm(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %epsilon = graph.constant 0.25 : tensor<f32>
  %mean = graph.reduce mean %x [1] : tensor<2x4xf32> -> tensor<2x1xf32>
  %d = graph.sub %x, %mean : tensor<2x4xf32>, tensor<2x1xf32> -> tensor<2x4xf32>
  %squares = graph.mul %d, %d : tensor<2x4xf32>
  %variance = graph.reduce mean %squares [1] : tensor<2x4xf32> -> tensor<2x1xf32>
  %padded = graph.add %variance, %epsilon : tensor<2x1xf32>, tensor<f32> -> tensor<2x1xf32>
  %deviation = graph.sqrt %padded : tensor<2x1xf32>
  %y = graph.div %d, %deviation : tensor<2x4xf32>, tensor<2x1xf32> -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// Adjacent axes merge. The mean may be a scaled sum, and the division a reciprocal.
// CHECK-LABEL: func.func @rms_norm
// CHECK-NEXT:    %[[ROW:.+]] = graph.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
// CHECK-NEXT:    %[[Y:.+]] = graph.normalize %[[ROW]] axis 0 epsilon 0.000000e+00 :
// CHECK-NEXT:    %y = graph.reshape %[[Y]]
func.func @rms_norm(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %six = graph.constant 6.0 : tensor<1x1xf32>
  %one = graph.constant 1.0 : tensor<1x1xf32>
  %squares = graph.mul %x, %x : tensor<2x3xf32>
  %sum = graph.reduce sum %squares [0, 1] : tensor<2x3xf32> -> tensor<1x1xf32>
  %mean = graph.div %sum, %six : tensor<1x1xf32>
  %root = graph.sqrt %mean : tensor<1x1xf32>
  %scale = graph.div %one, %root : tensor<1x1xf32>
  %y = graph.mul %scale, %x : tensor<1x1xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// CHECK-LABEL: func.func @softmax
// CHECK-NEXT:    %log = graph.softmax %x axis 0 log :
// CHECK-NEXT:    %spelled = graph.softmax %x axis 0 log :
// CHECK-NEXT:    %safe = graph.softmax %x axis 0 safe :
// CHECK-NEXT:    func.return
func.func @softmax(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %zero = graph.constant 0.0 : tensor<4xf32>
  %max = graph.reduce max %x [0] : tensor<4xf32> -> tensor<1xf32>
  %d = graph.sub %x, %max : tensor<4xf32>, tensor<1xf32> -> tensor<4xf32>
  %exp = graph.exp %d : tensor<4xf32>
  %sum = graph.reduce sum %exp [0] : tensor<4xf32> -> tensor<1xf32>
  %p = graph.div %exp, %sum : tensor<4xf32>, tensor<1xf32> -> tensor<4xf32>
  %log = graph.log %p : tensor<4xf32>
  %log_sum = graph.log %sum : tensor<1xf32>
  %spelled = graph.sub %d, %log_sum : tensor<4xf32>, tensor<1xf32> -> tensor<4xf32>
  %is_nan = graph.compare ne %p, %p : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
  %safe = graph.select %is_nan, %zero, %p : tensor<4xi1>, tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  return %log, %spelled, %safe : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// Dividing by the root of a sum, not of a mean, is another normalisation.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     graph.normalize
func.func @unchanged(%x: tensor<4xf32>) -> tensor<4xf32> {
  %squares = graph.mul %x, %x : tensor<4xf32>
  %sum = graph.reduce sum %squares [0] : tensor<4xf32> -> tensor<1xf32>
  %length = graph.sqrt %sum : tensor<1xf32>
  %y = graph.div %x, %length : tensor<4xf32>, tensor<1xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
