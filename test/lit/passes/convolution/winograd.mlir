// RUN: abele-opt %s -p graph-winograd | filecheck %s
// RUN: abele-opt %s -p graph-winograd,graph-pack-weights,lower-to-tile | filecheck %s --check-prefix TILE

graph.variable frozen @w : tensor<64x64x3x3xf32> = #graph.bound
graph.variable frozen @deep : tensor<512x512x3x3xf32> = #graph.bound

// CHECK-LABEL: func.func @large_image
// CHECK:         graph.conv %x, %w window<{pad = [1, 1]}, {pad = [1, 1]}> winograd 4 :
// The kernel is packed, and then multiplied by the square of its transform.
// TILE-LABEL: func.func @large_image
// TILE:         tile.matmul {{.*}} outs({{.*}} : memref<4x36x1024xf32
// TILE:         tile.winograd tile 4 {{.*}} memref<1x4x2304x16xf32>) outs({{.*}} : memref<1x56x56x64xf32
func.func @large_image(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32> {
  %w = graph.read @w : tensor<64x64x3x3xf32>
  %y = graph.conv %x, %w window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<1x64x56x56xf32>, tensor<64x64x3x3xf32> -> tensor<1x64x56x56xf32>
  return %y : tensor<1x64x56x56xf32>
}

// An open size counts as three quarters of its bound. At the bound, this would take a tile of 4.
// CHECK-LABEL: func.func @open_image
// CHECK:         graph.conv {{.*}} winograd 2 :
#sides = #graph.dims<n[1:16], n[1:16]>
func.func @open_image(%x: tensor<1x512x?x?xf32, #sides>) -> tensor<1x512x?x?xf32, #sides> {
  %w = graph.read @deep : tensor<512x512x3x3xf32>
  %y = graph.conv %x, %w window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<1x512x?x?xf32, #sides>, tensor<512x512x3x3xf32> -> tensor<1x512x?x?xf32, #sides>
  return %y : tensor<1x512x?x?xf32, #sides>
}

// Few pixels would not pay for fetching a kernel four times as large, nor for any transform of
// one that is not frozen.
// CHECK-LABEL: func.func @small_image
// CHECK:         %y = graph.conv %x, %w window<{pad = [1, 1]}, {pad = [1, 1]}> winograd 2 :
// CHECK:         %z = graph.conv %y, %fed window<{pad = [1, 1]}, {pad = [1, 1]}> :
func.func @small_image(%x: tensor<1x512x7x7xf32>, %fed: tensor<512x512x3x3xf32>) -> tensor<1x512x7x7xf32> {
  %w = graph.read @deep : tensor<512x512x3x3xf32>
  %y = graph.conv %x, %w window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<1x512x7x7xf32>, tensor<512x512x3x3xf32> -> tensor<1x512x7x7xf32>
  %z = graph.conv %y, %fed window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<1x512x7x7xf32>, tensor<512x512x3x3xf32> -> tensor<1x512x7x7xf32>
  return %z : tensor<1x512x7x7xf32>
}

// In a kernel's gradient it is the result that is 3 x 3. Parts of the batch are summed apart.
// CHECK-LABEL: func.func @gradient
// CHECK:         graph.conv %x, %g window<{pad = [1, 1]}, {pad = [1, 1]}> winograd 4 :
// TILE-LABEL: func.func @gradient
// TILE:         tile.winograd_gradient tile 4 {{.*}} outs({{.*}} : memref<8x3x3x64x64xf32
// TILE:         tile.reduce sum
func.func @gradient(%x: tensor<64x8x56x56xf32>, %g: tensor<64x8x56x56xf32>) -> tensor<64x64x3x3xf32> {
  %y = graph.conv %x, %g window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<64x8x56x56xf32>, tensor<64x8x56x56xf32> -> tensor<64x64x3x3xf32>
  return %y : tensor<64x64x3x3xf32>
}

// A kernel of ones counts, and the transforms would round.
// CHECK-LABEL: func.func @count
// CHECK:         graph.conv %x, %ones window<{}, {}> :
func.func @count(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x54x54xf32> {
  %ones = graph.constant 1.0 : tensor<64x64x3x3xf32>
  %y = graph.conv %x, %ones window<{}, {}> : tensor<1x64x56x56xf32>, tensor<64x64x3x3xf32> -> tensor<1x64x54x54xf32>
  return %y : tensor<1x64x54x54xf32>
}

// A stride, three channels and half precision.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     winograd 2
// CHECK-NOT:     winograd 4
func.func @unchanged(%x: tensor<8x64x56x56xf32>, %rgb: tensor<8x3x56x56xf32>, %stem: tensor<64x3x3x3xf32>, %half: tensor<64x64x3x3xf16>) -> (tensor<8x64x27x27xf32>, tensor<8x64x54x54xf32>, tensor<8x64x54x54xf32>) {
  %w = graph.read @w : tensor<64x64x3x3xf32>
  %a = graph.conv %x, %w window<{stride = 2}, {stride = 2}> : tensor<8x64x56x56xf32>, tensor<64x64x3x3xf32> -> tensor<8x64x27x27xf32>
  %b = graph.conv %rgb, %stem window<{}, {}> : tensor<8x3x56x56xf32>, tensor<64x3x3x3xf32> -> tensor<8x64x54x54xf32>
  %c = graph.conv %x, %half window<{}, {}> : tensor<8x64x56x56xf32>, tensor<64x64x3x3xf16> -> tensor<8x64x54x54xf32>
  return %a, %b, %c : tensor<8x64x27x27xf32>, tensor<8x64x54x54xf32>, tensor<8x64x54x54xf32>
}
