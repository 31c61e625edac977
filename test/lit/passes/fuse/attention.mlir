// RUN: abele-opt %s -p graph-fuse-elementwise,graph-fuse-epilogues,graph-fuse-attention | abele-opt | filecheck %s
// RUN: abele-opt %s -p graph-fuse-elementwise,graph-fuse-epilogues,graph-fuse-attention,lower-to-tile | abele-opt | filecheck %s --check-prefix TILE

// The first matmul's epilogue becomes the body, and its flag a view.
// CHECK-LABEL: func.func @masked
// CHECK-NEXT:    %[[KEYS:.+]] = graph.transpose %k [0, 2, 1]
// CHECK-NEXT:    %y = graph.attention %q, %[[KEYS]], %v safe with %mask {name = "y"} : {{.*}} -> tensor<2x4x3xf32> scores {
// CHECK-NEXT:    ^bb0(%[[SCORE:.+]]: f32, %[[MASK:.+]]: f32):
// CHECK-NEXT:      arith.addf %[[SCORE]], %[[MASK]]
// TILE-LABEL: func.func @masked
// TILE-NOT:     tile.alloc
// TILE:         tile.attention safe vertex [2, 4] ins({{.*}} memref<2x8x5xf32, strided<[40, 1, 8]>>, memref<2x5x3xf32>, memref<2x4x5xf32, strided<[0, 0, 1]>>)
func.func @masked(%q: tensor<2x4x8xf32>, %k: tensor<2x5x8xf32>, %v: tensor<2x5x3xf32>, %mask: tensor<5xf32>) -> tensor<2x4x3xf32> {
  %products = graph.matmul %q, %k transpose_rhs : tensor<2x4x8xf32>, tensor<2x5x8xf32> -> tensor<2x4x5xf32>
  %scores = graph.add %products, %mask : tensor<2x4x5xf32>, tensor<5xf32> -> tensor<2x4x5xf32>
  %weights = graph.softmax %scores axis 2 safe : tensor<2x4x5xf32>
  %y = graph.matmul %weights, %v {name = "y"} : tensor<2x4x5xf32>, tensor<2x5x3xf32> -> tensor<2x4x3xf32>
  return %y : tensor<2x4x3xf32>
}

// Two heads of keys and values serve three of queries each, and are not copied for that.
// CHECK-LABEL: func.func @grouped
// CHECK:         graph.attention {{.*}} -> tensor<2x3x4x8xf32>
// TILE-LABEL: func.func @grouped
// TILE-NOT:     tile.copy
// TILE:         tile.attention {{.*}} memref<2x3x5x8xf32, strided<[40, 0, 8, 1]>>
// TILE-NOT:     tile.copy
// TILE:         return
func.func @grouped(%q: tensor<6x4x8xf32>, %k: tensor<2x1x5x8xf32>) -> tensor<4x6x8xf32> {
  %repeated = graph.broadcast %k : tensor<2x1x5x8xf32> -> tensor<2x3x5x8xf32>
  %heads = graph.reshape %repeated : tensor<2x3x5x8xf32> -> tensor<6x5x8xf32>
  %scores = graph.matmul %q, %heads transpose_rhs : tensor<6x4x8xf32>, tensor<6x5x8xf32> -> tensor<6x4x5xf32>
  %weights = graph.softmax %scores axis 2 : tensor<6x4x5xf32>
  %mixed = graph.matmul %weights, %heads : tensor<6x4x5xf32>, tensor<6x5x8xf32> -> tensor<6x4x8xf32>
  %y = graph.transpose %mixed [1, 0, 2] : tensor<6x4x8xf32> -> tensor<4x6x8xf32>
  return %y : tensor<4x6x8xf32>
}

// CHECK-LABEL: func.func @weights_are_needed
// CHECK-NOT:     graph.attention
func.func @weights_are_needed(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %scores = graph.matmul %x, %x : tensor<4x4xf32>
  %weights = graph.softmax %scores axis 1 : tensor<4x4xf32>
  %y = graph.matmul %weights, %x : tensor<4x4xf32>
  return %y, %weights : tensor<4x4xf32>, tensor<4x4xf32>
}

// CHECK-LABEL: func.func @along_queries
// CHECK-NOT:     graph.attention
func.func @along_queries(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %scores = graph.matmul %x, %x : tensor<4x4xf32>
  %weights = graph.softmax %scores axis 0 : tensor<4x4xf32>
  %y = graph.matmul %weights, %x : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// A mask as large as the scores is computed in the body, from what it is made of.
// CHECK-LABEL: func.func @causal
// CHECK-NOT:     tensor<4x4xi1>
// CHECK:         graph.attention %x, %x, %x with %rows, %columns
// CHECK:           arith.cmpi sge
// CHECK:           arith.select
func.func @causal(%x: tensor<4x4xf32>, %rows: tensor<4x1xi64>, %columns: tensor<4xi64>) -> tensor<4x4xf32> {
  %hidden = graph.constant -inf : tensor<f32>
  %seen = graph.compare ge %rows, %columns : tensor<4x1xi64>, tensor<4xi64> -> tensor<4x4xi1>
  %products = graph.matmul %x, %x : tensor<4x4xf32>
  %scores = graph.select %seen, %products, %hidden : tensor<4x4xi1>, tensor<4x4xf32>, tensor<f32> -> tensor<4x4xf32>
  %weights = graph.softmax %scores axis 1 : tensor<4x4xf32>
  %y = graph.matmul %weights, %x : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
