// RUN: abele-opt %s -p graph-fold-dequantize | filecheck %s

!x = tensor<2x256xf32>
!y = tensor<2x128xf32>

// CHECK:     graph.variable frozen @"blocks[128x128]" : tensor<128x128xui8> = #graph.file<"w.data", 64>
// CHECK-NOT: @blocks :
graph.variable frozen @blocks : tensor<128x8x16xui8> = #graph.file<"w.data", 64>
graph.variable frozen @bytes : tensor<128x256xi8> = #graph.bound
graph.variable frozen @halves : tensor<128x256xi16> = #graph.bound
graph.variable frozen @small : tensor<8x256xi8> = #graph.bound

// A transpose becomes a flag, a cast goes, and a known zero point becomes an offset.
// CHECK-LABEL: func.func @through_views
// CHECK-NEXT:    %q = graph.read @bytes
// CHECK-NEXT:    graph.quantized_matmul %x, %q, %scale offset -3 axis 1 transpose_rhs :
// CHECK-NEXT:    return
func.func @through_views(%x: !x, %scale: tensor<128x1xf16>) -> !y {
  %q = graph.read @bytes : tensor<128x256xi8>
  %zero = graph.constant dense<-3> : tensor<i8>
  %w = graph.dequantize %q, %scale, %zero : tensor<128x256xi8>, tensor<128x1xf16>, tensor<i8> -> tensor<128x256xf32>
  %half = graph.cast %w : tensor<128x256xf32> -> tensor<128x256xf16>
  %t = graph.transpose %half [1, 0] : tensor<128x256xf16> -> tensor<256x128xf16>
  %y = graph.matmul %x, %t : !x, tensor<256x128xf16> -> !y
  return %y : !y
}

// An axis that is merged with those after it becomes blocks. The file's bytes are read as a matrix.
// CHECK-LABEL: func.func @through_a_reshape
// CHECK-DAG:     %[[Q:.+]] = graph.read @"blocks[128x128]"
// CHECK-DAG:     %[[SCALE:.+]] = graph.reshape %scale : {{.*}} -> tensor<128x8xf32>
// CHECK:         graph.quantized_matmul %x, %[[Q]], %[[SCALE]] bits 4 signed block 32 axis 1 transpose_rhs :
func.func @through_a_reshape(%x: !x, %scale: tensor<128x8x1xf32>) -> !y {
  %q = graph.read @blocks : tensor<128x8x16xui8>
  %w = graph.dequantize %q, %scale bits 4 signed : tensor<128x8x16xui8>, tensor<128x8x1xf32> -> tensor<128x8x32xf32>
  %m = graph.reshape %w : tensor<128x8x32xf32> -> tensor<128x256xf32>
  %y = graph.matmul %x, %m transpose_rhs : !x, tensor<128x256xf32> -> !y
  return %y : !y
}

// A scale for each output channel moves after the convolution, whose kernel stays bytes.
// CHECK-LABEL: func.func @conv
// CHECK:         %[[SUMS:.+]] = graph.conv %x, %{{.+}} : tensor<1x64x9xf32>, tensor<128x64x4xi8> ->
// CHECK:         graph.mul %[[SUMS]], %{{.+}} : tensor<1x128x6xf32>, tensor<128x1xf32>
func.func @conv(%x: tensor<1x64x9xf32>, %scale: tensor<128x1xf32>) -> tensor<1x128x6xf32> {
  %q = graph.read @bytes : tensor<128x256xi8>
  %w = graph.dequantize %q, %scale : tensor<128x256xi8>, tensor<128x1xf32> -> tensor<128x256xf32>
  %k = graph.reshape %w : tensor<128x256xf32> -> tensor<128x64x4xf32>
  %y = graph.conv %x, %k window<{}> : tensor<1x64x9xf32>, tensor<128x64x4xf32> -> tensor<1x128x6xf32>
  return %y : tensor<1x128x6xf32>
}

// A lookup dequantises only its rows.
// CHECK-LABEL: func.func @lookup
// CHECK:         %[[ROWS:.+]] = graph.gather %q[%i] axis 0
// CHECK-NEXT:    %[[SCALES:.+]] = graph.gather %scale[%i] axis 0
// CHECK-NEXT:    graph.dequantize %[[ROWS]], %[[SCALES]] block 64 axis 2 :
func.func @lookup(%i: tensor<2x3xi64>, %scale: tensor<128x4xf32>) -> tensor<2x3x256xf32> {
  %q = graph.read @bytes : tensor<128x256xi8>
  %w = graph.dequantize %q, %scale block 64 axis 1 : tensor<128x256xi8>, tensor<128x4xf32> -> tensor<128x256xf32>
  %y = graph.gather %w[%i] axis 0 : tensor<128x256xf32>, tensor<2x3xi64> -> tensor<2x3x256xf32>
  return %y : tensor<2x3x256xf32>
}

// No kernel takes 16-bit integers or blocks of 8, and a small weight is better stored as floats.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     graph.quantized_matmul
func.func @unchanged(%x: !x, %one: tensor<f32>, %many: tensor<128x32xf32>) -> (!y, !y, tensor<2x8xf32>) {
  %halves = graph.read @halves : tensor<128x256xi16>
  %a = graph.dequantize %halves, %one : tensor<128x256xi16>, tensor<f32> -> tensor<128x256xf32>
  %ya = graph.matmul %x, %a transpose_rhs : !x, tensor<128x256xf32> -> !y
  %bytes = graph.read @bytes : tensor<128x256xi8>
  %b = graph.dequantize %bytes, %many block 8 axis 1 : tensor<128x256xi8>, tensor<128x32xf32> -> tensor<128x256xf32>
  %yb = graph.matmul %x, %b transpose_rhs : !x, tensor<128x256xf32> -> !y
  %small = graph.read @small : tensor<8x256xi8>
  %c = graph.dequantize %small, %one : tensor<8x256xi8>, tensor<f32> -> tensor<8x256xf32>
  %yc = graph.matmul %x, %c transpose_rhs : !x, tensor<8x256xf32> -> tensor<2x8xf32>
  return %ya, %yb, %yc : !y, !y, tensor<2x8xf32>
}
