// RUN: abele-opt %s -p lower-to-tile --check-numerics | filecheck %s

// The pool writes channels-last, and the copy that doubles its pixels keeps them so.
// CHECK: tile.copy {{.*}} memref<1x4x2x2xf32, strided<[0, 1, 4, 0]>>, memref<1x4x2x2xf32, strided<[0, 1, 8, 4]>>
func.func @main() {
  %x = exchange.host_load "x" : tensor<1x4x4xf32>
  %half = graph.pool max %x taps [2] window<{stride = 2}> : tensor<1x4x4xf32> -> tensor<1x4x2xf32>
  %pixels = graph.reshape %half : tensor<1x4x2xf32> -> tensor<1x4x2x1xf32>
  %pairs = graph.broadcast %pixels : tensor<1x4x2x1xf32> -> tensor<1x4x2x2xf32>
  %whole = graph.reshape %pairs : tensor<1x4x2x2xf32> -> tensor<1x4x4xf32>
  %y = graph.pool sum %whole taps [3] window<{}> : tensor<1x4x4xf32> -> tensor<1x4x2xf32>
  exchange.host_store "y", %y : tensor<1x4x2xf32>
  return
}
