// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<1x2x4x4xf32>, %w: tensor<3x2x3x3xf32>) {
  // expected-error @+1 {{Winograd's tile must be 2 or 4, got 3}}
  %y = graph.conv %x, %w window<{}, {}> winograd 3 : tensor<1x2x4x4xf32>, tensor<3x2x3x3xf32> -> tensor<1x3x2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x4x4xf32>, %w: tensor<3x2x3x3xf32>) {
  // expected-error @+1 {{Winograd's method needs f32, one group, no step, and a 3 x 3 kernel or result}}
  %y = graph.conv %x, %w window<{stride = 2}, {}> winograd 2 : tensor<1x2x4x4xf32>, tensor<3x2x3x3xf32> -> tensor<1x3x1x2xf32>
  return
}

// -----

func.func @f(%w: tensor<3x2x5x5xf32>) {
  // expected-error @+1 {{Winograd's panels hold a 3 x 3 kernel of one group, got [3, 2, 5, 5]}}
  %p = graph.pack %w : tensor<3x2x5x5xf32> -> tensor<3x2x5x5xf32, #graph.panels<[2, 3, 1, 0], 1, winograd 4>>
  return
}

// -----

func.func @f(%w: tensor<3x2x3x3xf16>) {
  // expected-error @+1 {{Winograd's panels hold float32, got float16}}
  %p = graph.pack %w : tensor<3x2x3x3xf16> -> tensor<3x2x3x3xf16, #graph.panels<[2, 3, 1, 0], 1, winograd 4>>
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{Winograd's method takes two axes that only pad}}
    tile.winograd tile 2 window<{}> vertex [1, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{images need four axes, got [3, 4]}}
    tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x1x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{the result must start with the axes [1, 2, 2]}}
    tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x1x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x2xf16>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{inputs need adjacent channels of float32}}
    tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<1x4x4x2xf16>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x1025xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{the input needs 1 to 1024 channels, got 1025}}
    tile.winograd tile 2 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<1x4x4x1025xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{the panels must be row-major, of shape [1, 1, 72, 16]}}
    tile.winograd tile 4 window<{}, {}> vertex [1, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd(%x: memref<1x4x4x2xf32>, %w: memref<1x1x32x16xf32>, %y: memref<1x2x2x3xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{a vertex must take whole panels, got 2 columns}}
    tile.winograd tile 2 window<{}, {}> vertex [1, 2] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>) outs(%y : memref<1x2x2x3xf32>)
  }
  return
}

// -----

func.func @winograd_gradient(%x: memref<1x4x4x2xf32>, %w: memref<1x2x2x3xf32>, %y: memref<1x3x3x3x2xf32>) {
  tile.compute_set "conv" {
    // expected-error @+1 {{the output must hold parts of [3, 3, 2, 3] in float32}}
    tile.winograd_gradient tile 2 window<{}, {}> vertex [1, 2, 3] ins(%x, %w : memref<1x4x4x2xf32>, memref<1x2x2x3xf32>) outs(%y : memref<1x3x3x3x2xf32>)
  }
  return
}
