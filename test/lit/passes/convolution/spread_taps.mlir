// RUN: abele-opt %s -p graph-spread-taps --check-numerics | filecheck %s

// Three taps of three channels become nine channels.
// CHECK-LABEL: func.func @main
// CHECK:         %[[T:.+]] = graph.transpose %w [3, 0, 1, 2]
// CHECK-NEXT:    %[[W:.+]] = graph.reshape %[[T]] : tensor<3x3x32x3xf32> -> tensor<9x32x3x1xf32>
// CHECK-NEXT:    %[[Z:.+]] = graph.conv %x, %[[W]] window<{stride = 2}, {pad = [2, 1]}> {{.*}} -> tensor<1x9x39x43xf32>
// CHECK-NEXT:    graph.slice %[[Z]] from [0, 0, 0, 0]
// CHECK-NEXT:    graph.slice %[[Z]] from [0, 3, 0, 2]
// CHECK-NEXT:    graph.add
// CHECK-NEXT:    graph.slice %[[Z]] from [0, 6, 0, 4]
// CHECK-NEXT:    %y = graph.add
func.func @main() {
  %x = exchange.host_load "x" : tensor<1x32x80x40xf32>
  %w = exchange.host_load "w" : tensor<3x32x3x3xf32>
  %y = graph.conv %x, %w window<{stride = 2}, {pad = [2, 1], kernel_dilation = 2}> : tensor<1x32x80x40xf32>, tensor<3x32x3x3xf32> -> tensor<1x3x39x39xf32>
  exchange.host_store "y", %y : tensor<1x3x39x39xf32>
  return
}

// One has enough channels, and the other would compute the results that its stride skips.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %y = graph.conv %x, %wide
// CHECK-NEXT:    %z = graph.conv %x, %w
func.func @unchanged(%x: tensor<1x64x9000xf32>, %wide: tensor<16x64x3xf32>, %w: tensor<3x64x3xf32>) -> (tensor<1x16x8998xf32>, tensor<1x3x4499xf32>) {
  %y = graph.conv %x, %wide window<{}> : tensor<1x64x9000xf32>, tensor<16x64x3xf32> -> tensor<1x16x8998xf32>
  %z = graph.conv %x, %w window<{stride = 2}> : tensor<1x64x9000xf32>, tensor<3x64x3xf32> -> tensor<1x3x4499xf32>
  return %y, %z : tensor<1x16x8998xf32>, tensor<1x3x4499xf32>
}
