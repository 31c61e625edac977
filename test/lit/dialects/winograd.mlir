// RUN: abele-opt %s | abele-opt | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

// CHECK: graph.pack %w : tensor<3x2x3x3xf32> -> tensor<3x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1, winograd 2>>
// CHECK: graph.conv %x, %p window<{}, {}> winograd 2 :
func.func @packed(%x: tensor<1x2x4x4xf32>, %w: tensor<3x2x3x3xf32>) {
  %p = graph.pack %w : tensor<3x2x3x3xf32> -> tensor<3x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1, winograd 2>>
  %y = graph.conv %x, %p window<{}, {}> winograd 2 : tensor<1x2x4x4xf32>, tensor<3x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1, winograd 2>> -> tensor<1x3x2x2xf32>
  return
}

// CHECK: tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w :
func.func @winograd(%x: memref<1x4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// CHECK: tile.winograd_gradient tile 2 window<{}, {}> vertex [1, 2, 3] ins(%x, %w :
func.func @winograd_gradient(%x: memref<1x4x4x2xf32>, %w: memref<1x2x2x3xf32>, %y: memref<1x3x3x2x3xf32>) {
  tile.compute_set "conv" {
    tile.winograd_gradient tile 2 window<{}, {}> vertex [1, 2, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x2x2x3xf32>) outs(%y : memref<1x3x3x2x3xf32>)
  }
  return
}
