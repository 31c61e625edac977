// RUN: abele-opt %s -p graph-simplify | filecheck %s

// The weight is read as it lies: transposed, and narrow.
// CHECK-LABEL: func.func @weight
// CHECK-NEXT:    %y = graph.matmul %x, %w transpose_rhs : tensor<2x3xf32>, tensor<4x3xf16> -> tensor<2x4xf32>
func.func @weight(%x: tensor<2x3xf32>, %w: tensor<4x3xf16>) -> tensor<2x4xf32> {
  %wide = graph.cast %w : tensor<4x3xf16> -> tensor<4x3xf32>
  %t = graph.transpose %wide [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
  %y = graph.matmul %x, %t : tensor<2x3xf32>, tensor<3x4xf32> -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @padding
// CHECK-NEXT:    %y = graph.conv %x, %w window<{pad = [3, 0]}>
func.func @padding(%x: tensor<1x1x4xf32>, %w: tensor<1x1x3xf32>) -> tensor<1x1x5xf32> {
  %zeros = graph.constant 0.0 : tensor<1x1x2xf32>
  %padded = graph.concat %zeros, %x axis 2 : tensor<1x1x2xf32>, tensor<1x1x4xf32> -> tensor<1x1x6xf32>
  %y = graph.conv %padded, %w window<{pad = [1, 0]}> : tensor<1x1x6xf32>, tensor<1x1x3xf32> -> tensor<1x1x5xf32>
  return %y : tensor<1x1x5xf32>
}

// The scales of queries and keys become one, where an epilogue can apply it.
// CHECK-LABEL: func.func @scores
// CHECK-NEXT:    %[[K:.+]] = graph.reshape %k
// CHECK-NEXT:    %[[QK:.+]] = graph.matmul %q, %[[K]]
// CHECK-NEXT:    %[[S:.+]] = graph.constant 0.5625
// CHECK-NEXT:    %y = graph.mul %[[QK]], %[[S]]
func.func @scores(%q: tensor<2x3xf32>, %k: tensor<6xf32>) -> tensor<2x2xf32> {
  %s = graph.constant 0.75 : tensor<f32>
  %qs = graph.mul %q, %s : tensor<2x3xf32>, tensor<f32> -> tensor<2x3xf32>
  %ks = graph.mul %s, %k : tensor<f32>, tensor<6xf32> -> tensor<6xf32>
  %kt = graph.reshape %ks : tensor<6xf32> -> tensor<3x2xf32>
  %y = graph.matmul %qs, %kt : tensor<2x3xf32>, tensor<3x2xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// A scale between two products stays with the first, as in a low-rank branch.
// CHECK-LABEL: func.func @low_rank
// CHECK:         %scaled = graph.mul %low, %s
// CHECK-NEXT:    %y = graph.matmul %scaled, %b
func.func @low_rank(%x: tensor<4x4xf32>, %a: tensor<4x2xf32>, %b: tensor<2x4xf32>) -> tensor<4x4xf32> {
  %s = graph.constant 3.0 : tensor<f32>
  %low = graph.matmul %x, %a : tensor<4x4xf32>, tensor<4x2xf32> -> tensor<4x2xf32>
  %scaled = graph.mul %low, %s : tensor<4x2xf32>, tensor<f32> -> tensor<4x2xf32>
  %y = graph.matmul %scaled, %b : tensor<4x2xf32>, tensor<2x4xf32> -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// In f16 the scale may be what keeps the product finite.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %qs = graph.mul %q, %s
// CHECK-NEXT:    %y = graph.matmul %qs, %k
func.func @unchanged(%q: tensor<2x2xf16>, %k: tensor<2x2xf16>) -> tensor<2x2xf16> {
  %s = graph.constant 0.125 : tensor<f16>
  %qs = graph.mul %q, %s : tensor<2x2xf16>, tensor<f16> -> tensor<2x2xf16>
  %y = graph.matmul %qs, %k : tensor<2x2xf16>
  return %y : tensor<2x2xf16>
}
