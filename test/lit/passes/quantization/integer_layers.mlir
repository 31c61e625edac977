// RUN: abele-opt %s -p graph-integer-layers | filecheck %s

// The bytes are multiplied, and the input's zero point times the columns' sums is taken out.
// CHECK-LABEL: func.func @matmul
// CHECK:         %[[SUMS:.+]] = graph.matmul %x, %w : {{.*}} -> tensor<2x3xi32>
// CHECK:         %[[COLUMNS:.+]] = graph.matmul %{{.+}}, %w : tensor<1x8xui8>
// CHECK:         %[[SHIFT:.+]] = graph.mul %{{.+}}, %[[COLUMNS]]
// CHECK:         graph.sub %[[SUMS]], %[[SHIFT]]
// CHECK-NOT:     graph.dequantize
func.func @matmul(%x: tensor<2x8xui8>, %w: tensor<8x3xi8>, %s: tensor<f32>, %p: tensor<ui8>, %t: tensor<1x3xf32>) -> tensor<2x3xf32> {
  %a = graph.dequantize %x, %s, %p : tensor<2x8xui8>, tensor<f32>, tensor<ui8> -> tensor<2x8xf32>
  %b = graph.dequantize %w, %t : tensor<8x3xi8>, tensor<1x3xf32> -> tensor<8x3xf32>
  %y = graph.matmul %a, %b : tensor<2x8xf32>, tensor<8x3xf32> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// All three scales become one factor, and a zero point of 0 leaves the padding to the kernel.
// CHECK-LABEL: func.func @requantized
// CHECK:         graph.conv %x, %w window<{pad = [1, 1]}> : {{.*}} -> tensor<1x4x8xi32>
// CHECK:         graph.constant 0.125
// CHECK-NEXT:    graph.mul
// CHECK-NEXT:    graph.relu
// CHECK-NEXT:    graph.quantize
func.func @requantized(%x: tensor<1x2x8xui8>, %w: tensor<4x2x3xi8>) -> tensor<1x4x8xui8> {
  %s = graph.constant 0.5 : tensor<f32>
  %u = graph.constant 2.0 : tensor<f32>
  %p = graph.constant 0 : tensor<ui8>
  %a = graph.dequantize %x, %s, %p : tensor<1x2x8xui8>, tensor<f32>, tensor<ui8> -> tensor<1x2x8xf32>
  %b = graph.dequantize %w, %s : tensor<4x2x3xi8>, tensor<f32> -> tensor<4x2x3xf32>
  %y = graph.conv %a, %b window<{pad = [1, 1]}> : tensor<1x2x8xf32>, tensor<4x2x3xf32> -> tensor<1x4x8xf32>
  %r = graph.relu %y : tensor<1x4x8xf32>
  %steps = graph.div %r, %u : tensor<1x4x8xf32>, tensor<f32> -> tensor<1x4x8xf32>
  %q = graph.quantize %steps, %p : tensor<1x4x8xf32>, tensor<ui8> -> tensor<1x4x8xui8>
  return %q : tensor<1x4x8xui8>
}

// A max pool between equal conversions works on the bytes.
// CHECK-LABEL: func.func @pool
// CHECK-NEXT:    %[[Y:.+]] = graph.pool max %x
// CHECK-NEXT:    return %[[Y]]
func.func @pool(%x: tensor<1x2x8xui8>) -> tensor<1x2x4xui8> {
  %s = graph.constant 0.3 : tensor<f32>
  %p = graph.constant 7 : tensor<ui8>
  %a = graph.dequantize %x, %s, %p : tensor<1x2x8xui8>, tensor<f32>, tensor<ui8> -> tensor<1x2x8xf32>
  %y = graph.pool max %a taps [2] window<{stride = 2}> : tensor<1x2x8xf32> -> tensor<1x2x4xf32>
  %steps = graph.div %y, %s : tensor<1x2x4xf32>, tensor<f32> -> tensor<1x2x4xf32>
  %q = graph.quantize %steps, %p : tensor<1x2x4xf32>, tensor<ui8> -> tensor<1x2x4xui8>
  return %q : tensor<1x2x4xui8>
}

// Activations that the file leaves as floats are not rounded.
// CHECK-LABEL: func.func @weights_only
// CHECK-NEXT:    %b = graph.dequantize %w, %t
// CHECK-NEXT:    %y = graph.matmul %x, %b
func.func @weights_only(%x: tensor<2x8xf32>, %w: tensor<8x3xi8>, %t: tensor<f32>) -> tensor<2x3xf32> {
  %b = graph.dequantize %w, %t : tensor<8x3xi8>, tensor<f32> -> tensor<8x3xf32>
  %y = graph.matmul %x, %b : tensor<2x8xf32>, tensor<8x3xf32> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// A term that is quantised only for a sum is clamped and rounded, and never becomes bytes.
// CHECK-LABEL: func.func @residual
// CHECK:         graph.constant -100.0
// CHECK:         graph.constant 155.0
// CHECK-NOT:     graph.quantize
// CHECK:         graph.round
// CHECK:         graph.add
// CHECK-NEXT:    graph.quantize
func.func @residual(%x: tensor<8xf32>, %skip: tensor<8xui8>) -> tensor<8xui8> {
  %s = graph.constant 0.5 : tensor<f32>
  %u = graph.constant 4.0 : tensor<f32>
  %p = graph.constant 100 : tensor<ui8>
  %bytes = graph.quantize %x, %p : tensor<8xf32>, tensor<ui8> -> tensor<8xui8>
  %a = graph.dequantize %bytes, %s, %p : tensor<8xui8>, tensor<f32>, tensor<ui8> -> tensor<8xf32>
  %b = graph.dequantize %skip, %s : tensor<8xui8>, tensor<f32> -> tensor<8xf32>
  %y = graph.add %a, %b : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  %steps = graph.div %y, %u : tensor<8xf32>, tensor<f32> -> tensor<8xf32>
  %q = graph.quantize %steps, %p : tensor<8xf32>, tensor<ui8> -> tensor<8xui8>
  return %q : tensor<8xui8>
}
