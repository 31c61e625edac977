// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4x3xf32>) {
  // expected-error @+1 {{the shapes must be [M, D], [D, S] and [S, E], with S > 0}}
  %y = graph.attention %x, %x, %x : tensor<4x3xf32>
  return
}

// -----

func.func @f(%x: tensor<1025x1025xf32>) {
  // expected-error @+1 {{D and E must be at most 1024, got 1025}}
  %y = graph.attention %x, %x, %x : tensor<1025x1025xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf64>) {
  // expected-error @+1 {{attention takes f32, f16 and bf16}}
  %y = graph.attention %x, %x, %x : tensor<4x4xf64>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{only a body takes extra operands}}
  %y = graph.attention %x, %x, %x with %x : tensor<4x4xf32>
  return
}

// -----

func.func @f(%a: memref<2x4x4xf32>, %b: memref<4x4xf32>, %c: memref<2x4x4xf32>) {
  tile.compute_set "y" {
    // expected-error @+1 {{operands must have the same leading axes}}
    tile.attention vertex [1, 4] ins(%a, %b, %a : memref<2x4x4xf32>, memref<4x4xf32>, memref<2x4x4xf32>) outs(%c : memref<2x4x4xf32>)
  }
  return
}

// -----

func.func @f(%a: memref<4x4xf32>, %c: memref<4x3xf32>) {
  tile.compute_set "y" {
    // expected-error @+1 {{the output must have shape [4, 4]}}
    tile.attention vertex [1, 4] ins(%a, %a, %a : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>) outs(%c : memref<4x3xf32>)
  }
  return
}
