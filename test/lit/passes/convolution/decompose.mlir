// RUN: abele-opt %s -p graph-decompose-conv | filecheck %s

// Truncation and flips are slices, and padding of the result is a concatenation.
// CHECK-LABEL: func.func @views
// CHECK-NEXT:    %[[X:.+]] = graph.slice %x from [0, 0, 1] by [1, 1, 1] : tensor<1x1x5xf32> -> tensor<1x1x4xf32>
// CHECK-NEXT:    %[[W:.+]] = graph.slice %w from [0, 0, 1] by [1, 1, -1]
// CHECK-NEXT:    %[[Y:.+]] = graph.conv %[[X]], %[[W]] window<{}>
// CHECK-NEXT:    %[[ZERO:.+]] = graph.constant 0.0 : tensor<1x1x1xf32>
// CHECK-NEXT:    %y = graph.concat %[[Y]], %[[ZERO]] axis 2
func.func @views(%x: tensor<1x1x5xf32>, %w: tensor<1x1x2xf32>) -> tensor<1x1x4xf32> {
  %y = graph.conv %x, %w window<{truncate = [1, 0], kernel_flip, output_pad = [0, 1]}> : tensor<1x1x5xf32>, tensor<1x1x2xf32> -> tensor<1x1x4xf32>
  return %y : tensor<1x1x4xf32>
}

// In a transposed convolution, even results meet the even taps and odd results the odd ones.
// CHECK-LABEL: func.func @transposed
// CHECK-NEXT:    %[[EVEN:.+]] = graph.slice %w from [0, 0, 0] by [1, 1, 2] : tensor<1x1x3xf32> -> tensor<1x1x2xf32>
// CHECK-NEXT:    graph.conv %x, %[[EVEN]] window<{pad = [1, 1]}>
// CHECK-NEXT:    %[[ODD:.+]] = graph.slice %w from [0, 0, 1] by [1, 1, 1] : tensor<1x1x3xf32> -> tensor<1x1x1xf32>
// CHECK-NEXT:    graph.conv %x, %[[ODD]] window<{pad = [0, 1]}>
// CHECK:         graph.concat {{.*}} -> tensor<1x1x5x2xf32>
// CHECK-NEXT:    graph.reshape {{.*}} -> tensor<1x1x10xf32>
// CHECK-NEXT:    %y = graph.slice {{.*}} -> tensor<1x1x9xf32>
func.func @transposed(%x: tensor<1x1x4xf32>, %w: tensor<1x1x3xf32>) -> tensor<1x1x9xf32> {
  %y = graph.conv %x, %w window<{dilation = 2, pad = [2, 2]}> : tensor<1x1x4xf32>, tensor<1x1x3xf32> -> tensor<1x1x9xf32>
  return %y : tensor<1x1x9xf32>
}

// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %y = graph.conv %x, %w window<{pad = [1, 1], kernel_dilation = 2, stride = 2}>
func.func @unchanged(%x: tensor<1x1x5xf32>, %w: tensor<1x1x2xf32>) -> tensor<1x1x3xf32> {
  %y = graph.conv %x, %w window<{pad = [1, 1], kernel_dilation = 2, stride = 2}> : tensor<1x1x5xf32>, tensor<1x1x2xf32> -> tensor<1x1x3xf32>
  return %y : tensor<1x1x3xf32>
}
