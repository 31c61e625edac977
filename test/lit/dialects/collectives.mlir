// RUN: abele-opt %s | abele-opt | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

// CHECK: graph.variable trainable @w : tensor<11xf32> = #graph.file<"/models/m.data", 0> shard_of<[3, 7], 2>
graph.variable trainable @w : tensor<11xf32> = #graph.file<"/models/m.data", 0> shard_of<[3, 7], 2>

// CHECK-LABEL: func.func @tensors
// CHECK-NEXT:    %sum = exchange.all_reduce %x over 2 : tensor<3x7xf32>
// CHECK-NEXT:    %again = exchange.all_reduce %sum over 2 inplace 0 : tensor<3x7xf32>
// CHECK-NEXT:    %part = exchange.reduce_scatter %again over 2 : tensor<3x7xf32> -> tensor<11xf32>
// CHECK-NEXT:    %whole = exchange.all_gather %part over 2 : tensor<11xf32> -> tensor<3x7xf32>
func.func @tensors(%x: tensor<3x7xf32>) -> tensor<3x7xf32> {
  %sum = exchange.all_reduce %x over 2 : tensor<3x7xf32>
  %again = exchange.all_reduce %sum over 2 inplace 0 : tensor<3x7xf32>
  %part = exchange.reduce_scatter %again over 2 : tensor<3x7xf32> -> tensor<11xf32>
  %whole = exchange.all_gather %part over 2 : tensor<11xf32> -> tensor<3x7xf32>
  func.return %whole : tensor<3x7xf32>
}

// CHECK-LABEL: func.func @memory
// CHECK-NEXT:    tile.start_all_reduce "a" %a into %a over 2 : memref<8xf32>, memref<8xf32>
// CHECK-NEXT:    tile.start_reduce_scatter "b" %b into %c over 2 : memref<8xf32>, memref<4xf32>
// CHECK-NEXT:    tile.join %a, %a, %b, %c : memref<8xf32>, memref<8xf32>, memref<8xf32>, memref<4xf32>
// CHECK-NEXT:    tile.start_all_gather "c" %c into %b over 2 : memref<4xf32>, memref<8xf32>
func.func @memory(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<4xf32>) {
  tile.start_all_reduce "a" %a into %a over 2 : memref<8xf32>, memref<8xf32>
  tile.start_reduce_scatter "b" %b into %c over 2 : memref<8xf32>, memref<4xf32>
  tile.join %a, %a, %b, %c : memref<8xf32>, memref<8xf32>, memref<8xf32>, memref<4xf32>
  tile.start_all_gather "c" %c into %b over 2 : memref<4xf32>, memref<8xf32>
  tile.join %c, %b : memref<4xf32>, memref<8xf32>
  func.return
}
