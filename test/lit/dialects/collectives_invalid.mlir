// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{there must be 1 to 65536 replicas, got 0}}
  %y = exchange.all_reduce %x over 0 : tensor<8xf32>
  func.return
}

// -----

func.func @f(%x: tensor<8xf16>) {
  // expected-error @+1 {{only f32, f64 and i64 add up}}
  %y = exchange.all_reduce %x over 2 : tensor<8xf16>
  func.return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{the result must hold float32}}
  %y = exchange.all_gather %x over 2 : tensor<8xf32> -> tensor<16xf64>
  func.return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{the result must have shape [8], got [4]}}
  %y = exchange.all_reduce %x over 2 : tensor<8xf32> -> tensor<4xf32>
  func.return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{a shard of [8] has shape [3], got [2]}}
  %y = exchange.reduce_scatter %x over 3 : tensor<8xf32> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{a shard of [17] has shape [9], got [8]}}
  %y = exchange.all_gather %x over 2 : tensor<8xf32> -> tensor<17xf32>
  func.return
}

// -----

func.func @f(%x: tensor<8x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{a collective carries plain tensors}}
  %y = exchange.all_reduce %x over 2 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{exchange.all_reduce cannot overwrite an operand, got 1}}
  %y = exchange.all_reduce %x over 2 inplace 1 : tensor<8xf32>
  func.return
}

// -----

graph.variable @w : tensor<1xf32> = #graph.bound shard_of<[3], 3>
func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{there are 3 replicas elsewhere, got 2}}
  %y = exchange.all_reduce %x over 2 : tensor<8xf32>
  func.return
}

// -----

// expected-error @+1 {{the type must be that of a #graph.shard<[3, 7], 2>}}
graph.variable @w : tensor<10xf32> = #graph.bound shard_of<[3, 7], 2>

// -----

// expected-error @+1 {{a shard needs a stored value}}
graph.variable @w : tensor<4xf32> = #graph.computed<@f> shard_of<[8], 2>

// -----

func.func @f(%a: memref<8xf32, strided<[2]>>, %b: memref<8xf32>) {
  // expected-error @+1 {{memory must be row-major}}
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32, strided<[2]>>, memref<8xf32>
  func.return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  // expected-error @+1 {{a collective's memories must lie apart}}
  tile.start_all_gather "all" %a into %a over 1 : memref<8xf32>, memref<8xf32>
  tile.join %a, %a : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  // expected-error @+1 {{the block must join this collective}}
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  // expected-error @+1 {{memory in a collective must be joined first}}
  tile.copy "early" %b to %a : memref<8xf32>, memref<8xf32>
  tile.join %a, %b : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  // expected-error @+1 {{a join names the oldest collectives, in order}}
  tile.join %b, %a : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_all_reduce "sum" %a into %b over 2 : memref<8xf32>, memref<8xf32>
  // expected-error @+1 {{there must be a source and a destination for each, got 1}}
  tile.join %a : memref<8xf32>
  func.return
}
