// RUN: abele-opt %s -p graph-round-to-bf16 | filecheck %s
// RUN: abele-opt %s -p 'graph-round-to-bf16{winograd=true}' | filecheck %s --check-prefix WINOGRAD
// RUN: abele-opt %s -p graph-round-to-bf16,graph-fold-scales,graph-hoist-invariants,graph-fuse-elementwise,graph-fuse-epilogues,graph-fuse-attention | filecheck %s --check-prefix FUSED

!rows = tensor<4x16xf32>
!square = tensor<16x16xf32>
!image = tensor<1x64x32x32xf32>
!kernel = tensor<64x64x3x3xf32>

graph.variable frozen @w : !square = #graph.bound
graph.variable trainable @trained : !square = #graph.bound
graph.variable frozen @kernel : !kernel = #graph.bound
graph.variable frozen @scale : tensor<64x1x1xf32> = #graph.bound
graph.variable frozen @ones : !square = #graph.literal<1.0 : f32>
graph.variable mutable @cache : !square = #graph.bound

// One copy serves two products and the residual sum. A floor and the result get all the bits.
// CHECK-LABEL: func.func @once
// CHECK:         %h = graph.tanh %x
// CHECK-NEXT:    %[[H:.+]] = graph.cast %h : tensor<4x16xf32> -> tensor<4x16xbf16>
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %[[W:.+]] = graph.cast %w
// CHECK-NEXT:    %a = graph.matmul %[[H]], %[[W]] : tensor<4x16xbf16>, tensor<16x16xbf16> -> tensor<4x16xf32>
// CHECK-NEXT:    %b = graph.matmul %[[H]], %[[W]] transpose_rhs
// CHECK-NEXT:    %[[WIDE:.+]] = graph.cast %[[H]]
// CHECK-NEXT:    %sum = graph.add %a, %[[WIDE]]
// CHECK-NEXT:    %floor = graph.floor %h
// CHECK-NEXT:    return %sum, %b, %floor, %h
func.func @once(%x: !rows) -> (!rows, !rows, !rows, !rows) {
  %h = graph.tanh %x : !rows
  %w = graph.read @w : !square
  %a = graph.matmul %h, %w : !rows, !square -> !rows
  %b = graph.matmul %h, %w transpose_rhs : !rows, !square -> !rows
  %sum = graph.add %a, %h : !rows, !rows -> !rows
  %floor = graph.floor %h : !rows
  return %sum, %b, %floor, %h : !rows, !rows, !rows, !rows
}

// Rounding goes below views and concatenations. The gradients read the forward copy, and sum in f32.
// CHECK-LABEL: func.func @gradients
// CHECK:         %[[H:.+]] = graph.cast %h :
// CHECK-NEXT:    %[[FLAT:.+]] = graph.reshape %[[H]] : tensor<2x2x16xbf16> -> tensor<4x16xbf16>
// CHECK:         %y = graph.matmul %[[FLAT]],
// CHECK:         %[[G:.+]] = graph.concat {{.*}} -> tensor<4x16xbf16>
// CHECK-NEXT:    %dw = graph.matmul %[[FLAT]], %[[G]] transpose_lhs {backward} : {{.*}} -> tensor<16x16xf32>
// CHECK-NEXT:    %db = graph.reduce sum %[[G]] [0] {backward} : tensor<4x16xbf16> -> tensor<1x16xf32>
func.func @gradients(%x: tensor<2x2x16xf32>, %half: tensor<4x8xf32>) -> (!rows, !square, tensor<1x16xf32>) {
  %h = graph.relu %x : tensor<2x2x16xf32>
  %flat = graph.reshape %h : tensor<2x2x16xf32> -> !rows
  %w = graph.read @trained : !square
  %y = graph.matmul %flat, %w : !rows, !square -> !rows
  %g = graph.concat %half, %half axis 1 {backward} : tensor<4x8xf32>, tensor<4x8xf32> -> !rows
  %dw = graph.matmul %flat, %g transpose_lhs {backward} : !rows, !rows -> !square
  %db = graph.reduce sum %g [0] {backward} : !rows -> tensor<1x16xf32>
  return %y, %dw, %db : !rows, !square, tensor<1x16xf32>
}

// Each kernel stores bf16 itself, so no cast is left between them, and attention still fuses.
// FUSED-LABEL: func.func @attention
// FUSED:         %[[Q:.+]] = graph.matmul {{.*}}tensor<16x16xbf16> epilogue
// FUSED-NOT:     graph.fused
// FUSED:         %[[MIXED:.+]] = graph.attention %[[Q]], %[[Q]], %[[Q]] : {{.*}}tensor<16x16xbf16>{{$}}
// FUSED-NEXT:    graph.matmul %[[MIXED]], {{.*}} -> tensor<16x16xf32>
func.func @attention(%x: !square) -> !square {
  %w = graph.read @w : !square
  %q = graph.matmul %x, %w : !square, !square -> !square
  %scores = graph.matmul %q, %q : !square, !square -> !square
  %shares = graph.softmax %scores axis 1 : !square
  %mixed = graph.matmul %shares, %q : !square, !square -> !square
  %y = graph.matmul %mixed, %w : !square, !square -> !square
  return %y : !square
}

// Winograd's method takes a quarter of the products, which beats half the time for each.
// CHECK-LABEL:    func.func @conv
// CHECK:            graph.conv {{.*}} tensor<1x64x32x32xbf16>, tensor<64x64x3x3xbf16> -> tensor<1x64x32x32xf32>
// WINOGRAD-LABEL: func.func @conv
// WINOGRAD-NOT:     bf16
// WINOGRAD:         return
func.func @conv(%x: !image) -> !image {
  %kernel = graph.read @kernel : !kernel
  %scale = graph.read @scale : tensor<64x1x1xf32>
  %y = graph.conv %x, %kernel window<{pad = [1, 1]}, {pad = [1, 1]}> : !image, !kernel -> !image
  %z = graph.mul %y, %scale : !image, tensor<64x1x1xf32> -> !image
  return %z : !image
}

// A scale still folds into the kernel, which is rounded after it, and once for all runs.
// FUSED-LABEL: func.func private @kernel.cast
// FUSED:         arith.mulf
// FUSED-NEXT:    arith.truncf

// Integers, f64, short sums, few columns, counts, positions, angles and a cache.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     bf16
func.func @unchanged(%x: !rows, %n: tensor<16x16xi32>, %d: tensor<16x16xf64>)
    -> (tensor<16x16xi32>, tensor<16x16xf64>, !square, tensor<4x4xf32>, !rows, !square, !rows, !rows) {
  %w = graph.read @w : !square
  %integers = graph.matmul %n, %n : tensor<16x16xi32>, tensor<16x16xi32> -> tensor<16x16xi32>
  %doubles = graph.matmul %d, %d : tensor<16x16xf64>, tensor<16x16xf64> -> tensor<16x16xf64>
  %short = graph.matmul %x, %x transpose_lhs : !rows, !rows -> !square
  %few = graph.matmul %x, %x transpose_rhs : !rows, !rows -> tensor<4x4xf32>
  %ones = graph.read @ones : !square
  %counts = graph.matmul %x, %ones : !rows, !square -> !rows
  %positions = graph.cast %n : tensor<16x16xi32> -> !square
  %placed = graph.matmul %positions, %w : !square, !square -> !square
  %angles = graph.matmul %x, %w : !rows, !square -> !rows
  %sines = graph.sin %angles : !rows
  %keys = graph.read @cache : !square
  %scores = graph.matmul %x, %keys : !rows, !square -> !rows
  return %integers, %doubles, %short, %few, %counts, %placed, %sines, %scores
    : tensor<16x16xi32>, tensor<16x16xf64>, !square, tensor<4x4xf32>, !rows, !square, !rows, !rows
}
