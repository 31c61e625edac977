// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the shapes must be [M, D], [D, S] and [S, E], with S > 0
func.func @f(%x: tensor<4x3xf32>) {
  %y = graph.attention %x, %x, %x : tensor<4x3xf32>
  return
}

// -----

// CHECK: D and E must be at most 1024, got 1025
func.func @f(%x: tensor<1025x1025xf32>) {
  %y = graph.attention %x, %x, %x : tensor<1025x1025xf32>
  return
}

// -----

// CHECK: attention takes f32, f16 and bf16
func.func @f(%x: tensor<4x4xf64>) {
  %y = graph.attention %x, %x, %x : tensor<4x4xf64>
  return
}

// -----

// CHECK: only a body takes extra operands
func.func @f(%x: tensor<4x4xf32>) {
  %y = graph.attention %x, %x, %x with %x : tensor<4x4xf32>
  return
}

// -----

// CHECK: operands must have the same leading axes
func.func @f(%a: memref<2x4x4xf32>, %b: memref<4x4xf32>, %c: memref<2x4x4xf32>) {
  tile.compute_set "y" {
    tile.attention vertex [1, 4] ins(%a, %b, %a : memref<2x4x4xf32>, memref<4x4xf32>, memref<2x4x4xf32>) outs(%c : memref<2x4x4xf32>)
  }
  return
}

// -----

// CHECK: the output must have shape [4, 4]
func.func @f(%a: memref<4x4xf32>, %c: memref<4x3xf32>) {
  tile.compute_set "y" {
    tile.attention vertex [1, 4] ins(%a, %a, %a : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>) outs(%c : memref<4x3xf32>)
  }
  return
}
