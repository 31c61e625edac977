// RUN: abele-opt %s --split-input-file --verify-diagnostics

graph.variable @k : tensor<2x4x8x16xf32> = #graph.bound
func.func @f(%new: tensor<3x2x8xf32>, %places: tensor<3xi64>) {
  // expected-error @+1 {{the cached values must have shape [2, 1, 16, 16], got [2, 4, 8, 16]}}
  graph.append @k, %new at %places : tensor<3x2x8xf32>, tensor<3xi64>
  return
}

// -----

graph.variable @k : tensor<2x4x8x16xf32> = #graph.bound
func.func @f(%new: tensor<3x2x8xf32>, %places: tensor<2xi64>) {
  // expected-error @+1 {{each of the 3 tokens needs an index in i64}}
  graph.append keys @k, %new at %places : tensor<3x2x8xf32>, tensor<2xi64>
  return
}

// -----

func.func @f(%q: tensor<3x2x4x8xf32>, %k: tensor<2x4x8x16xf32>, %v: tensor<2x1x32x16xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{keys and values must have one capacity, got [64, 32]}}
  %y = graph.cached_attention %q, %k, %v at %i, %i
    : tensor<3x2x4x8xf32>, tensor<2x4x8x16xf32>, tensor<2x1x32x16xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3x2x4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<3x2x4x8xf32>, %k: tensor<2x4x8x16xf32>, %v: tensor<2x1x64x16xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{a window holds at least one key}}
  %y = graph.cached_attention %q, %k, %v at %i, %i window 0
    : tensor<3x2x4x8xf32>, tensor<2x4x8x16xf32>, tensor<2x1x64x16xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3x2x4x8xf32>
  return
}

// -----

func.func @f(%q: memref<1x2x4x8xf32>, %k: memref<2x16x8x16xf32>, %v: memref<2x1x256x16xf32>, %i: memref<1xi64>,
             %partials: memref<1x2x4x1x3x16xf32>, %counts: memref<1x2xi64>) {
  tile.compute_set "" {
    // expected-error @+1 {{partial results need [1, 2, 4, 2, 3, 16] of float32}}
    tile.cached_attention parts 2 vertex [1, 1, 1]
      ins(%q, %k, %v, %i, %i : memref<1x2x4x8xf32>, memref<2x16x8x16xf32>, memref<2x1x256x16xf32>, memref<1xi64>, memref<1xi64>)
      outs(%partials, %counts : memref<1x2x4x1x3x16xf32>, memref<1x2xi64>)
  }
  return
}
