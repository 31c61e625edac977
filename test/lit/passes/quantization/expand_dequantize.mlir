// RUN: abele-opt %s -p graph-expand-dequantize | filecheck %s

// A scale for each row broadcasts.
// CHECK-LABEL: func.func @per_axis
// CHECK-NEXT:    %[[Q:.+]] = graph.cast %q
// CHECK-NEXT:    %[[Z:.+]] = graph.cast %zero
// CHECK-NEXT:    %[[STEPS:.+]] = graph.sub %[[Q]], %[[Z]]
// CHECK-NEXT:    graph.mul %[[STEPS]], %scale
func.func @per_axis(%q: tensor<4x6xi8>, %scale: tensor<4x1xf32>, %zero: tensor<i8>) -> tensor<4x6xf32> {
  %w = graph.dequantize %q, %scale, %zero : tensor<4x6xi8>, tensor<4x1xf32>, tensor<i8> -> tensor<4x6xf32>
  return %w : tensor<4x6xf32>
}

// Narrow integers are shifted out of their bytes, and whole blocks get an axis of their own.
// CHECK-LABEL: func.func @blocks
// CHECK:         graph.shift_right {{.*}} -> tensor<4x8x2xui8>
// CHECK:         graph.mul {{.*}} : tensor<4x2x8xf32>, tensor<4x2x1xf32>
func.func @blocks(%q: tensor<4x8xui8>, %scale: tensor<4x2xf32>) -> tensor<4x16xf32> {
  %w = graph.dequantize %q, %scale bits 4 block 8 axis 1 : tensor<4x8xui8>, tensor<4x2xf32> -> tensor<4x16xf32>
  return %w : tensor<4x16xf32>
}

// With a last block that is short, each position looks its scale up.
// CHECK-LABEL: func.func @short_block
// CHECK:         graph.gather %scale{{.*}} -> tensor<5x3xf32>
func.func @short_block(%q: tensor<5x3xi8>, %scale: tensor<3x3xf32>) -> tensor<5x3xf32> {
  %w = graph.dequantize %q, %scale block 2 : tensor<5x3xi8>, tensor<3x3xf32> -> tensor<5x3xf32>
  return %w : tensor<5x3xf32>
}

// A product with a quantised matrix has a kernel of its own, and stays.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %y = graph.quantized_matmul %x, %q, %scale
// CHECK-NEXT:    return %y
func.func @unchanged(%x: tensor<2x4xf32>, %q: tensor<4x6xi8>, %scale: tensor<f32>) -> tensor<2x6xf32> {
  %y = graph.quantized_matmul %x, %q, %scale : tensor<2x4xf32>, tensor<4x6xi8>, tensor<f32> -> tensor<2x6xf32>
  return %y : tensor<2x6xf32>
}
