// RUN: abele-opt %s -p graph-fold-scales | filecheck %s

graph.variable frozen @w : tensor<2x3x1xf32> = #graph.bound
graph.variable @trained : tensor<2x3x1xf32> = #graph.bound

// Batch normalisation leaves one shift, and work on weights that can be done once.
// CHECK-LABEL: func.func @batch_norm
// CHECK:         %[[S:.+]] = graph.reshape %scale : tensor<2x1xf32> -> tensor<2x1x1xf32>
// CHECK-NEXT:    %[[W:.+]] = graph.mul %w, %[[S]]
// CHECK-NEXT:    %[[CONV:.+]] = graph.conv %x, %[[W]]
// CHECK-NEXT:    %[[MEAN:.+]] = graph.mul %mean, %scale
// CHECK-NEXT:    %[[SHIFT:.+]] = graph.sub %[[MEAN]], %bias
// CHECK-NEXT:    %y = graph.sub %[[CONV]], %[[SHIFT]]
func.func @batch_norm(%x: tensor<1x3x4xf32>) -> tensor<1x2x4xf32> {
  %w = graph.read @w : tensor<2x3x1xf32>
  %mean = graph.constant [1.0, 2.0] : tensor<2x1xf32>
  %scale = graph.constant [3.0, 4.0] : tensor<2x1xf32>
  %bias = graph.constant [5.0, 6.0] : tensor<2x1xf32>
  %conv = graph.conv %x, %w window<{}> : tensor<1x3x4xf32>, tensor<2x3x1xf32> -> tensor<1x2x4xf32>
  %centered = graph.sub %conv, %mean : tensor<1x2x4xf32>, tensor<2x1xf32> -> tensor<1x2x4xf32>
  %scaled = graph.mul %scale, %centered : tensor<2x1xf32>, tensor<1x2x4xf32> -> tensor<1x2x4xf32>
  %y = graph.add %scaled, %bias : tensor<1x2x4xf32>, tensor<2x1xf32> -> tensor<1x2x4xf32>
  return %y : tensor<1x2x4xf32>
}

// One kernel is not frozen, and the other's scale varies along the image.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %y = graph.mul %a, %per_channel
// CHECK:         %z = graph.mul %b, %per_place
func.func @unchanged(%x: tensor<1x3x2xf32>) -> (tensor<1x2x2xf32>, tensor<1x2x2xf32>) {
  %per_channel = graph.constant [3.0, 4.0] : tensor<2x1xf32>
  %per_place = graph.constant [3.0, 4.0] : tensor<2xf32>
  %trained = graph.read @trained : tensor<2x3x1xf32>
  %a = graph.conv %x, %trained window<{}> : tensor<1x3x2xf32>, tensor<2x3x1xf32> -> tensor<1x2x2xf32>
  %y = graph.mul %a, %per_channel : tensor<1x2x2xf32>, tensor<2x1xf32> -> tensor<1x2x2xf32>
  %w = graph.read @w : tensor<2x3x1xf32>
  %b = graph.conv %x, %w window<{}> : tensor<1x3x2xf32>, tensor<2x3x1xf32> -> tensor<1x2x2xf32>
  %z = graph.mul %b, %per_place : tensor<1x2x2xf32>, tensor<2xf32> -> tensor<1x2x2xf32>
  return %y, %z : tensor<1x2x2xf32>, tensor<1x2x2xf32>
}
