// RUN: abele-opt %s --split-input-file --parsing-diagnostics | filecheck %s

// An op's types may be written as a functional type. They print in the op's own form.
// CHECK-LABEL: func.func @tensors
// CHECK-NEXT:    graph.matmul %x, %w : tensor<8x16xf32>, tensor<16x4xf32> -> tensor<8x4xf32>
// CHECK-NEXT:    graph.relu %y : tensor<8x4xf32>
// CHECK-NEXT:    graph.constant 1 : tensor<i64>
// CHECK-NEXT:    exchange.load @rows plus (%one : tensor<i64>) : tensor<8x4xf32>
// CHECK-NEXT:    exchange.io_copy %row : tensor<8x4xf32> -> tensor<8x4xf32>
// CHECK-NEXT:    exchange.host_store "z", %z : tensor<8x4xf32>
exchange.buffer @rows rows 2 : tensor<8x4xf32>
func.func @tensors(%x: tensor<8x16xf32>, %w: tensor<16x4xf32>) {
  %y = graph.matmul %x, %w : (tensor<8x16xf32>, tensor<16x4xf32>) -> tensor<8x4xf32>
  %z = graph.relu %y : (tensor<8x4xf32>) -> (tensor<8x4xf32>)
  %one = graph.constant 1 : () -> tensor<i64>
  %row = exchange.load @rows plus (%one : tensor<i64>) : (tensor<i64>) -> tensor<8x4xf32>
  %near = exchange.io_copy %row : (tensor<8x4xf32>) -> tensor<8x4xf32>
  exchange.host_store "z", %z : (tensor<8x4xf32>) -> ()
  return
}

// CHECK-LABEL: func.func @memory
// CHECK-NEXT:    tile.alloc : memref<4xf32>
// CHECK-NEXT:    tile.copy "keep" %x to %t : memref<4xf32>, memref<4xf32>
// CHECK-NEXT:    tile.call @callee(%t) : (memref<4xf32>)
func.func @memory(%x: memref<4xf32>) {
  %t = tile.alloc : () -> memref<4xf32>
  tile.copy "keep" %x to %t : (memref<4xf32>, memref<4xf32>) -> ()
  tile.call @callee(%t) : (memref<4xf32>) -> ()
  return
}
func.func private @callee(%x: memref<4xf32>) {
  return
}

// -----
// CHECK: expected the types of 2 operands and 1 results, got 1 and 1
func.func @too_few(%x: tensor<4xf32>) {
  %y = graph.add %x, %x : (tensor<4xf32>) -> tensor<4xf32>
  return
}
