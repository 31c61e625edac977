// RUN: python -c "import numpy as np; w = np.ones((3, 4096), 'f'); w[1, -1] = 0.1; w[2, -1] = np.nan; w.tofile('%t.data')"
// RUN: sed 's|DATA|%t.data|' %s | abele-opt -p graph-find-exact-weights,graph-narrow-weights | filecheck %s

!rows = tensor<2x64xf32>
!square = tensor<64x64xf32>

// The last element of the second needs more bits, and that of the third is a NaN.
// CHECK:      @exact : {{.*}} {fits_bf16}
// CHECK-NOT:  fits_bf16
graph.variable frozen @exact : !square = #graph.file<"DATA", 0>
graph.variable frozen @inexact : !square = #graph.file<"DATA", 16384>
graph.variable frozen @nan : !square = #graph.file<"DATA", 32768>
graph.variable frozen @added : !square = #graph.file<"DATA", 0>
graph.variable frozen remote @streamed : !square = #graph.file<"DATA", 0>
graph.variable trainable @trained : !square = #graph.file<"DATA", 0>

// A product widens the weight in registers, and a gather only the rows that it takes.
// CHECK-LABEL: func.func @tied
// CHECK:         %[[W:.+]] = graph.cast %w : tensor<64x64xf32> -> tensor<64x64xbf16>
// CHECK-NEXT:    %[[ROWS:.+]] = graph.gather %[[W]]
// CHECK-NEXT:    %[[X:.+]] = graph.cast %[[ROWS]] : tensor<2x64xbf16> -> tensor<2x64xf32>
// CHECK-NEXT:    %turned = graph.transpose %[[W]]
// CHECK-NEXT:    graph.matmul %[[X]], %turned : tensor<2x64xf32>, tensor<64x64xbf16> -> tensor<2x64xf32>
func.func @tied(%ids: tensor<2xi64>) -> !rows {
  %w = graph.read @exact : !square
  %x = graph.gather %w[%ids] axis 0 : !square, tensor<2xi64> -> !rows
  %turned = graph.transpose %w [1, 0] : !square -> !square
  %y = graph.matmul %x, %turned : !rows, !square -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @scales
// CHECK:         graph.quantized_matmul {{.*}} tensor<64x2048xi8>, tensor<64x64xbf16> -> tensor<2x64xf32>
func.func @scales(%x: tensor<2x2048xf32>, %q: tensor<64x2048xi8>) -> !rows {
  %scale = graph.read @exact : !square
  %y = graph.quantized_matmul %x, %q, %scale block 32 axis 1 transpose_rhs
    : tensor<2x2048xf32>, tensor<64x2048xi8>, !square -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     bf16
func.func @unchanged(%x: !square) -> !square {
  %inexact = graph.read @inexact : !square
  %nan = graph.read @nan : !square
  %added = graph.read @added : !square
  %streamed = exchange.load @streamed : !square
  %trained = graph.read @trained : !square
  %a = graph.matmul %x, %inexact : !square, !square -> !square
  %b = graph.matmul %a, %nan : !square, !square -> !square
  %c = graph.matmul %b, %added : !square, !square -> !square
  %d = graph.matmul %c, %streamed : !square, !square -> !square
  %e = graph.matmul %d, %trained : !square, !square -> !square
  %y = graph.add %e, %added : !square, !square -> !square
  return %y : !square
}
