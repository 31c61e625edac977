// RUN: abele-opt %s -p graph-fold-trained-scales | filecheck %s
// RUN: abele-opt %s -p 'graph-fold-trained-scales{parts=8}' | filecheck %s --check-prefix PARTS

graph.variable frozen @frozen : tensor<2x3x1xf32> = #graph.bound

// The scale moves to the kernel and to the mean, though none of them is fixed.
// CHECK-LABEL: func.func @batch_norm
// CHECK:         %[[S:.+]] = graph.reshape %scale : tensor<2x1xf32> -> tensor<2x1x1xf32>
// CHECK-NEXT:    %[[W:.+]] = graph.mul %w, %[[S]]
// CHECK-NEXT:    %[[CONV:.+]] = graph.conv %x, %[[W]]
// CHECK-NEXT:    %[[MEAN:.+]] = graph.mul %mean, %scale
// CHECK-NEXT:    %y = graph.sub %[[CONV]], %[[MEAN]]
// An eighth of the result is smaller than the kernel.
// PARTS-LABEL: func.func @batch_norm
// PARTS:         %y = graph.mul %centered, %scale
func.func @batch_norm(%x: tensor<1x3x16xf32>, %w: tensor<2x3x1xf32>, %mean: tensor<2x1xf32>, %scale: tensor<2x1xf32>) -> tensor<1x2x16xf32> {
  %conv = graph.conv %x, %w window<{}> : tensor<1x3x16xf32>, tensor<2x3x1xf32> -> tensor<1x2x16xf32>
  %centered = graph.sub %conv, %mean : tensor<1x2x16xf32>, tensor<2x1xf32> -> tensor<1x2x16xf32>
  %y = graph.mul %centered, %scale : tensor<1x2x16xf32>, tensor<2x1xf32> -> tensor<1x2x16xf32>
  return %y : tensor<1x2x16xf32>
}

// A frozen kernel would come to need a gradient.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %y = graph.mul %conv, %scale
func.func @unchanged(%x: tensor<1x3x16xf32>, %scale: tensor<2x1xf32>) -> tensor<1x2x16xf32> {
  %w = graph.read @frozen : tensor<2x3x1xf32>
  %conv = graph.conv %x, %w window<{}> : tensor<1x3x16xf32>, tensor<2x3x1xf32> -> tensor<1x2x16xf32>
  %y = graph.mul %conv, %scale : tensor<1x2x16xf32>, tensor<2x1xf32> -> tensor<1x2x16xf32>
  return %y : tensor<1x2x16xf32>
}
