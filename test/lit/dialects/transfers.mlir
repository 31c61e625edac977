// RUN: abele-opt %s | abele-opt | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

// CHECK: exchange.buffer @rows rows 4 : tensor<8xf32>
exchange.buffer @rows rows 4 : tensor<8xf32>
// CHECK: graph.variable frozen remote @w : tensor<8xf32> = #graph.file<"/models/m.data", 3>
graph.variable frozen remote @w : tensor<8xf32> = #graph.file<"/models/m.data", 3>

// CHECK-LABEL: func.func @tensors
// CHECK-NEXT:    %a = exchange.load @w : tensor<8xf32>
// CHECK-NEXT:    %b = exchange.multi -> tensor<8xf32> {
// CHECK-NEXT:      exchange.store %a to @rows row 1 plus (%i : tensor<i64>) : tensor<8xf32>
// CHECK-NEXT:      %landed = exchange.load @rows row 3 : tensor<8xf32>
// CHECK-NEXT:      exchange.yield %landed : tensor<8xf32>
// CHECK-NEXT:    }
// CHECK-NEXT:    %c = exchange.io_copy %b : tensor<8xf32> -> tensor<8xf32>
func.func @tensors(%i: tensor<i64>) {
  %a = exchange.load @w : tensor<8xf32>
  %b = exchange.multi -> tensor<8xf32> {
    exchange.store %a to @rows row 1 plus (%i : tensor<i64>) : tensor<8xf32>
    %landed = exchange.load @rows row 3 : tensor<8xf32>
    exchange.yield %landed : tensor<8xf32>
  }
  %c = exchange.io_copy %b : tensor<8xf32> -> tensor<8xf32>
  func.return
}

// CHECK-LABEL: func.func @memory
// CHECK:           tile.start_store "out" %a to @rows plus (%i : index) : memref<8xf32>
// CHECK-NEXT:      tile.start_load "in" %b from @rows row 2 : memref<8xf32>
// CHECK-NEXT:      tile.wait %a, %b : memref<8xf32>, memref<8xf32>
func.func @memory(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.repeat 4 {
  ^bb0(%i: index):
    tile.start_store "out" %a to @rows plus (%i : index) : memref<8xf32>
    tile.start_load "in" %b from @rows row 2 : memref<8xf32>
    tile.wait %a, %b : memref<8xf32>, memref<8xf32>
  }
  func.return
}

graph.variable remote @table : tensor<100x8xf32> = #graph.bound
graph.variable mutable @resident : tensor<100x8xf32> = #graph.bound

// CHECK-LABEL: func.func @parts
// CHECK-NEXT:    %a = exchange.load @table part 60 : tensor<40x8xf32>
// CHECK-NEXT:    exchange.store %a to @table part 0 : tensor<40x8xf32>
// CHECK-NEXT:    exchange.wait %a : tensor<40x8xf32>
// CHECK-NEXT:    graph.assign_part @resident part 20, %a : tensor<40x8xf32>
// CHECK-NEXT:    %b = exchange.lookup @table[%ids] : tensor<3xi64> -> tensor<3x8xf32>
// CHECK-NEXT:    tile.lookup "rows" %out from @table[%at] : memref<3x8xf32>, memref<3xi64>
func.func @parts(%ids: tensor<3xi64>, %out: memref<3x8xf32>, %at: memref<3xi64>) {
  %a = exchange.load @table part 60 : tensor<40x8xf32>
  exchange.store %a to @table part 0 : tensor<40x8xf32>
  exchange.wait %a : tensor<40x8xf32>
  graph.assign_part @resident part 20, %a : tensor<40x8xf32>
  %b = exchange.lookup @table[%ids] : tensor<3xi64> -> tensor<3x8xf32>
  tile.lookup "rows" %out from @table[%at] : memref<3x8xf32>, memref<3xi64>
  func.return
}
