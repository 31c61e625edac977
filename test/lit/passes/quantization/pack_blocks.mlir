// RUN: abele-opt %s -p graph-pack-weights,graph-hoist-invariants | filecheck %s
// RUN: abele-opt %s -p graph-pack-weights,graph-hoist-invariants,lower-to-tile | abele-opt | filecheck %s --check-prefix TILE

// A lookup, a product and its gradient read one packed copy of a tied matrix.
// CHECK:       graph.variable frozen @[[PACKED:q.pack_blocks.[0-9a-f]+]] : tensor<40x64xf32, #graph.blocks<1, 4, 32, 8, f16>>
// CHECK-NOT:   graph.variable frozen @q.pack_blocks
// CHECK-LABEL: func.func @main
// CHECK:         %[[TABLE:.+]] = graph.read @[[PACKED]]
// CHECK-NEXT:    %x = graph.gather_blocks %[[TABLE]][%i]
// CHECK-NEXT:    %[[HEAD:.+]] = graph.read @[[PACKED]]
// CHECK-NEXT:    %y = graph.quantized_matmul %x, %[[HEAD]] transpose_rhs rounds :
// CHECK-NEXT:    %[[AGAIN:.+]] = graph.read @[[PACKED]]
// CHECK-NEXT:    %g = graph.quantized_matmul %y, %[[AGAIN]] :

// A matrix with an operand that may change stays as it lies, and each vertex packs its part.
// CHECK:         %z = graph.quantized_matmul %g, %q, %changing bits 4

// In memory it is 3 panels of 2 blocks: 256 bytes of integers and 16 scales each.
// TILE: tile.variable frozen @q.pack_blocks{{.*}} : memref<3x2x288xui8>
// TILE: tile.gather_blocks [40, 64] blocks<1, 4, 32, 8, f16> vertex
// TILE: tile.quantized_matmul [40, 64] blocks<1, 4, 32, 8, f16> transpose_rhs rounds vertex
// TILE: tile.quantized_matmul [40, 64] blocks<1, 4, 32, 8, f16> vertex
// TILE: tile.quantized_matmul [40, 64] blocks<1, 4, 32, 8, f16> factors 2 bits 4 offset 8 block 32 axis 1
// TILE: tile.pack_blocks [40, 64]

!q = tensor<40x32xui8>
!scale = tensor<40x2xf16>

graph.variable frozen @q : !q = #graph.bound
graph.variable frozen @scale : !scale = #graph.bound

func.func @main(%i: tensor<3xi64>, %changing: !scale) -> tensor<3x40xf32> {
  %q = graph.read @q : !q
  %scale = graph.read @scale : !scale
  %rows = graph.gather %q[%i] axis 0 : !q, tensor<3xi64> -> tensor<3x32xui8>
  %scales = graph.gather %scale[%i] axis 0 : !scale, tensor<3xi64> -> tensor<3x2xf16>
  %x = graph.dequantize %rows, %scales bits 4 offset 8 block 32 axis 1 : tensor<3x32xui8>, tensor<3x2xf16> -> tensor<3x64xf32>
  %y = graph.quantized_matmul %x, %q, %scale bits 4 offset 8 block 32 axis 1 transpose_rhs rounds : tensor<3x64xf32>, !q, !scale -> tensor<3x40xf32>
  %g = graph.quantized_matmul %y, %q, %scale bits 4 offset 8 block 32 axis 1 : tensor<3x40xf32>, !q, !scale -> tensor<3x64xf32>
  %z = graph.quantized_matmul %g, %q, %changing bits 4 offset 8 block 32 axis 1 transpose_rhs : tensor<3x64xf32>, !q, !scale -> tensor<3x40xf32>
  return %z : tensor<3x40xf32>
}
