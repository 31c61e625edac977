// RUN: abele-opt %s --split-input-file -p 'graph-add-lora{rank=2 alpha=6}' | filecheck %s
// RUN: abele-opt %s --split-input-file -p 'graph-add-lora{rank=2 targets="head" dropout=0.5}' | filecheck %s --check-prefix HEAD

// A bf16 weight stays as it is, and its layer gets a branch in f32. The head gets none.
// CHECK:      graph.variable @up.lora_A.weight : tensor<2x4xf32> = #graph.uniform<{{[0-9]+}}, 0.5> {adapter}
// CHECK-NEXT: graph.variable @up.lora_B.weight : tensor<8x2xf32> = #graph.literal<0.0 : f32> {adapter}
// CHECK-NEXT: func.func @narrow
// CHECK:      %[[LOW:.+]] = graph.matmul %x, %up_lora_A_weight transpose_rhs
// CHECK-NEXT: %[[SCALE:.+]] = graph.constant 3.0
// CHECK-NEXT: %[[SCALED:.+]] = graph.mul %[[LOW]], %[[SCALE]]
// CHECK:      %[[CHANGE:.+]] = graph.matmul %[[SCALED]], %up_lora_B_weight transpose_rhs
// CHECK-NEXT: %[[BASE:.+]] = graph.matmul %x, %wide transpose_rhs
// CHECK-NEXT: %h = graph.add %[[BASE]], %[[CHANGE]]
// CHECK-NEXT: %y = graph.matmul %h, %head

// A target chooses the layers, and dropout is on the branch's input alone.
// HEAD-NOT:  @up.lora_A
// HEAD:      graph.variable @head.lora_A.weight : tensor<2x8xf32>
// HEAD:      graph.random
// HEAD:      %[[KEPT:.+]] = graph.select %{{.+}}, %h,
// HEAD:      graph.matmul %[[KEPT]], %head_lora_A_weight
// HEAD:      graph.matmul %h, %head :
graph.variable @up.weight : tensor<8x4xbf16> = #graph.bound
graph.variable @head.weight : tensor<8x3xf32> = #graph.bound
func.func @narrow() {
  %x = exchange.host_load "x" : tensor<5x4xf32>
  %up = graph.read @up.weight : tensor<8x4xbf16>
  %head = graph.read @head.weight : tensor<8x3xf32>
  %wide = graph.cast %up : tensor<8x4xbf16> -> tensor<8x4xf32>
  %h = graph.matmul %x, %wide transpose_rhs : tensor<5x4xf32>, tensor<8x4xf32> -> tensor<5x8xf32>
  %y = graph.matmul %h, %head : tensor<5x8xf32>, tensor<8x3xf32> -> tensor<5x3xf32>
  exchange.host_store "y", %y : tensor<5x3xf32>
  return
}

// -----

// A quantised weight that is used twice has one pair of factors. The last layer joins a skip
// connection, so it is no head, whatever its name. A product of two activations is no layer.
// CHECK:       graph.variable @block.lora_A.weight : tensor<2x32xf32>
// CHECK-NEXT:  graph.variable @block.lora_B.weight : tensor<32x2xf32>
// CHECK-NEXT:  graph.variable @head.lora_A.weight
// CHECK-LABEL: func.func @shared
// CHECK-COUNT-2: graph.read @block.lora_A.weight
// CHECK:       %mixed = graph.matmul %h, %g transpose_lhs
// CHECK-NEXT:  graph.read @head.lora_A.weight
graph.variable @block.weight.levels : tensor<32x16xui8> = #graph.bound
graph.variable @scales : tensor<32x1xf32> = #graph.bound
graph.variable @head.weight : tensor<32x32xf32> = #graph.bound
func.func @shared() {
  %x = exchange.host_load "x" : tensor<32x32xf32>
  %q = graph.read @block.weight.levels : tensor<32x16xui8>
  %s = graph.read @scales : tensor<32x1xf32>
  %head = graph.read @head.weight : tensor<32x32xf32>
  %g = graph.quantized_matmul %x, %q, %s bits 4 offset 8 block 32 axis 1 transpose_rhs : tensor<32x32xf32>, tensor<32x16xui8>, tensor<32x1xf32> -> tensor<32x32xf32>
  %h = graph.quantized_matmul %g, %q, %s bits 4 offset 8 block 32 axis 1 transpose_rhs : tensor<32x32xf32>, tensor<32x16xui8>, tensor<32x1xf32> -> tensor<32x32xf32>
  %mixed = graph.matmul %h, %g transpose_lhs : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %last = graph.matmul %mixed, %head : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %y = graph.add %last, %h : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  exchange.host_store "y", %y : tensor<32x32xf32>
  return
}
