// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: there must be 1 to 65536 replicas, got 0
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_reduce %x over 0 : tensor<8xf32>
  func.return
}

// -----

// CHECK: only f32, f64 and i64 add up
func.func @f(%x: tensor<8xf16>) {
  %y = exchange.all_reduce %x over 2 : tensor<8xf16>
  func.return
}

// -----

// CHECK: the result must hold float32
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_gather %x over 2 : tensor<8xf32> -> tensor<16xf64>
  func.return
}

// -----

// CHECK: the result must have shape [8], got [4]
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_reduce %x over 2 : tensor<8xf32> -> tensor<4xf32>
  func.return
}

// -----

// CHECK: a shard of [8] has shape [3], got [2]
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.reduce_scatter %x over 3 : tensor<8xf32> -> tensor<2xf32>
  func.return
}

// -----

// CHECK: a shard of [17] has shape [9], got [8]
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_gather %x over 2 : tensor<8xf32> -> tensor<17xf32>
  func.return
}

// -----

// CHECK: a collective carries plain tensors
func.func @f(%x: tensor<8x8xf32, #graph.panels<[0, 1], 1>>) {
  %y = exchange.all_reduce %x over 2 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

// CHECK: exchange.all_reduce cannot overwrite an operand, got 1
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_reduce %x over 2 inplace 1 : tensor<8xf32>
  func.return
}

// -----

// CHECK: there are 3 replicas elsewhere, got 2
graph.variable @w : tensor<1xf32> = #graph.bound shard_of<[3], 3>
func.func @f(%x: tensor<8xf32>) {
  %y = exchange.all_reduce %x over 2 : tensor<8xf32>
  func.return
}

// -----

// CHECK: the type must be that of a #graph.shard<[3, 7], 2>
graph.variable @w : tensor<10xf32> = #graph.bound shard_of<[3, 7], 2>

// -----

// CHECK: a shard needs a stored value
graph.variable @w : tensor<4xf32> = #graph.computed<@f> shard_of<[8], 2>

// -----

// CHECK: memory must be row-major
func.func @f(%a: memref<8xf32, strided<[2]>>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32, strided<[2]>>, memref<8xf32>
  func.return
}

// -----

// CHECK: a collective's memories must lie apart
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_gather "all" %a into %a over 1 : memref<8xf32>, memref<8xf32>
  tile.join %a, %a : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: the block must join this collective
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: memory in a collective must be joined first
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  tile.copy "early" %b to %a : memref<8xf32>, memref<8xf32>
  tile.join %a, %b : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: a join names the oldest collectives, in order
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  tile.join %b, %a : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: there must be a source and a destination for each, got 1
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  tile.join %a : memref<8xf32>
  func.return
}
