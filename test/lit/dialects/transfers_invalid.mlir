// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: a buffer needs a row, got 0
exchange.buffer @b rows 0 : tensor<8xf32>

// -----

// CHECK: a row holds a plain tensor
exchange.buffer @b rows 1 : memref<8xf32>

// -----

// CHECK: a remote variable needs a stored value
graph.variable remote @w : tensor<8xf32> = #graph.computed<@f>

// -----

// CHECK: the row must be one of the 2 of @b, got 2
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  %a = exchange.load @b row 2 : tensor<8xf32>
  func.return
}

// -----

// CHECK: the row must not be negative, got -1
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  %a = exchange.load @b row -1 : tensor<8xf32>
  func.return
}

// -----

// CHECK: the index must be a loop's, or one i32 or i64
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%i: tensor<8xf32>) {
  %a = exchange.load @b plus (%i : tensor<8xf32>) : tensor<8xf32>
  func.return
}

// -----

// CHECK: a row of @b has type tensor<8xf32>, got tensor<9xf32>
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  %a = exchange.load @b : tensor<9xf32>
  func.return
}

// -----

// CHECK: the symbol must be defined, got @b
func.func @f() {
  %a = exchange.load @b : tensor<8xf32>
  func.return
}

// -----

// CHECK: the symbol must be a buffer or a remote variable
graph.variable @w : tensor<8xf32> = #graph.bound
func.func @f() {
  %a = exchange.load @w : tensor<8xf32>
  func.return
}

// -----

// CHECK: a remote variable must be loaded and stored, got graph.read
graph.variable remote @w : tensor<8xf32> = #graph.bound
func.func @f() {
  %a = graph.read @w : tensor<8xf32>
  func.return
}

// -----

// CHECK: a frozen variable is read-only
graph.variable frozen remote @w : tensor<8xf32> = #graph.bound
func.func @f(%a: tensor<8xf32>) {
  exchange.store %a to @w : tensor<8xf32>
  func.return
}

// -----

// CHECK: only transfers merge, got graph.neg
func.func @f(%a: tensor<8xf32>) {
  exchange.multi {
    %b = graph.neg %a : tensor<8xf32>
    exchange.yield
  }
  func.return
}

// -----

// CHECK: no transfer may use another's result
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  exchange.multi {
    %a = exchange.load @b : tensor<8xf32>
    exchange.store %a to @b : tensor<8xf32>
    exchange.yield
  }
  func.return
}

// -----

// CHECK: the body must yield 1 results
func.func @f() {
  %a = exchange.multi -> tensor<8xf32> {
    exchange.yield
  }
  func.return
}

// -----

// CHECK: a copy takes and gives one plain type
func.func @f(%a: tensor<8xf32>) {
  %b = exchange.io_copy %a : tensor<8xf32> -> tensor<8xf16>
  func.return
}

// -----

// CHECK: memory must be row-major
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32, strided<[-1]>>) {
  tile.start_load "l" %a from @b : memref<8xf32, strided<[-1]>>
  func.return
}

// -----

// CHECK: memory in transfer must be waited for, got tile.copy
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_load "l" %a from @b : memref<8xf32>
  tile.copy "read" %a to %b : memref<8xf32>, memref<8xf32>
  tile.wait %a : memref<8xf32>
  func.return
}

// -----

// CHECK: memory in transfer must be waited for, got tile.copy
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_store "s" %a to @b : memref<8xf32>
  tile.copy "write" %b to %a : memref<8xf32>, memref<8xf32>
  tile.wait %a : memref<8xf32>
  func.return
}

// -----

// CHECK: a wait names the oldest transfers, in order
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_load "l" %a from @b : memref<8xf32>
  tile.wait %b : memref<8xf32>
  func.return
}

// -----

// CHECK: the block must wait for this transfer
exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_store "s" %a to @b : memref<8xf32>
  func.return
}

// -----

// CHECK: the part must lie inside tensor<9x8xf32>, got 6:10
graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f() {
  %a = exchange.load @t part 6 : tensor<4x8xf32>
  func.return
}

// -----

// CHECK: a part needs an axis
graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f() {
  %a = exchange.load @t part 0 : tensor<f32>
  func.return
}

// -----

// CHECK: the part must lie inside tensor<9x8xf32>, got -1:3
graph.variable @t : tensor<9x8xf32> = #graph.bound
func.func @f(%a: tensor<4x8xf32>) {
  graph.assign_part @t part -1, %a : tensor<4x8xf32>
  func.return
}

// -----

// CHECK: the indices must be i64
graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi32>) {
  %a = exchange.lookup @t[%i] : tensor<2xi32> -> tensor<2x8xf32>
  func.return
}

// -----

// CHECK: the entries are tensor<2x8xf32>
graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi64>) {
  %a = exchange.lookup @t[%i] : tensor<2xi64> -> tensor<2x9xf32>
  func.return
}

// -----

// CHECK: the symbol must be a remote variable with an axis
graph.variable @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi64>) {
  %a = exchange.lookup @t[%i] : tensor<2xi64> -> tensor<2x8xf32>
  func.return
}
