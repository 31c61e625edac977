// RUN: abele-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a buffer needs a row, got 0}}
exchange.buffer @b rows 0 : tensor<8xf32>

// -----

// expected-error @+1 {{a row holds a plain tensor}}
exchange.buffer @b rows 1 : memref<8xf32>

// -----

// expected-error @+1 {{a remote variable needs a stored value}}
graph.variable remote @w : tensor<8xf32> = #graph.computed<@f>

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  // expected-error @+1 {{the row must be one of the 2 of @b, got 2}}
  %a = exchange.load @b row 2 : tensor<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  // expected-error @+1 {{the row must not be negative, got -1}}
  %a = exchange.load @b row -1 : tensor<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%i: tensor<8xf32>) {
  // expected-error @+1 {{the index must be a loop's, or one i32 or i64}}
  %a = exchange.load @b plus (%i : tensor<8xf32>) : tensor<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  // expected-error @+1 {{a row of @b has type tensor<8xf32>, got tensor<9xf32>}}
  %a = exchange.load @b : tensor<9xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the symbol must be defined, got @b}}
  %a = exchange.load @b : tensor<8xf32>
  func.return
}

// -----

graph.variable @w : tensor<8xf32> = #graph.bound
func.func @f() {
  // expected-error @+1 {{the symbol must be a buffer or a remote variable}}
  %a = exchange.load @w : tensor<8xf32>
  func.return
}

// -----

graph.variable remote @w : tensor<8xf32> = #graph.bound
func.func @f() {
  // expected-error @+1 {{a remote variable must be loaded and stored, got graph.read}}
  %a = graph.read @w : tensor<8xf32>
  func.return
}

// -----

graph.variable frozen remote @w : tensor<8xf32> = #graph.bound
func.func @f(%a: tensor<8xf32>) {
  // expected-error @+1 {{a frozen variable is read-only}}
  exchange.store %a to @w : tensor<8xf32>
  func.return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // expected-error @+1 {{only transfers merge, got graph.neg}}
  exchange.multi {
    %b = graph.neg %a : tensor<8xf32>
    exchange.yield
  }
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f() {
  // expected-error @+1 {{no transfer may use another's result}}
  exchange.multi {
    %a = exchange.load @b : tensor<8xf32>
    exchange.store %a to @b : tensor<8xf32>
    exchange.yield
  }
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the body must yield 1 results}}
  %a = exchange.multi -> tensor<8xf32> {
    exchange.yield
  }
  func.return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // expected-error @+1 {{a copy takes and gives one plain type}}
  %b = exchange.io_copy %a : tensor<8xf32> -> tensor<8xf16>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32, strided<[-1]>>) {
  // expected-error @+1 {{memory must be row-major}}
  tile.start_load "l" %a from @b : memref<8xf32, strided<[-1]>>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_load "l" %a from @b : memref<8xf32>
  // expected-error @+1 {{memory in transfer must be waited for, got tile.copy}}
  tile.copy "read" %a to %b : memref<8xf32>, memref<8xf32>
  tile.wait %a : memref<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_store "s" %a to @b : memref<8xf32>
  // expected-error @+1 {{memory in transfer must be waited for, got tile.copy}}
  tile.copy "write" %b to %a : memref<8xf32>, memref<8xf32>
  tile.wait %a : memref<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  tile.start_load "l" %a from @b : memref<8xf32>
  // expected-error @+1 {{a wait names the oldest transfers, in order}}
  tile.wait %b : memref<8xf32>
  func.return
}

// -----

exchange.buffer @b rows 2 : tensor<8xf32>
func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  // expected-error @+1 {{the block must wait for this transfer}}
  tile.start_store "s" %a to @b : memref<8xf32>
  func.return
}

// -----

graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f() {
  // expected-error @+1 {{the part must lie inside tensor<9x8xf32>, got 6:10}}
  %a = exchange.load @t part 6 : tensor<4x8xf32>
  func.return
}

// -----

graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f() {
  // expected-error @+1 {{a part needs an axis}}
  %a = exchange.load @t part 0 : tensor<f32>
  func.return
}

// -----

graph.variable @t : tensor<9x8xf32> = #graph.bound
func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @+1 {{the part must lie inside tensor<9x8xf32>, got -1:3}}
  graph.assign_part @t part -1, %a : tensor<4x8xf32>
  func.return
}

// -----

graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi32>) {
  // expected-error @+1 {{the indices must be i64}}
  %a = exchange.lookup @t[%i] : tensor<2xi32> -> tensor<2x8xf32>
  func.return
}

// -----

graph.variable remote @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi64>) {
  // expected-error @+1 {{the entries are tensor<2x8xf32>}}
  %a = exchange.lookup @t[%i] : tensor<2xi64> -> tensor<2x9xf32>
  func.return
}

// -----

graph.variable @t : tensor<9x8xf32> = #graph.bound
func.func @f(%i: tensor<2xi64>) {
  // expected-error @+1 {{the symbol must be a remote variable with an axis}}
  %a = exchange.lookup @t[%i] : tensor<2xi64> -> tensor<2x8xf32>
  func.return
}

// -----

exchange.buffer @b rows 1 : tensor<8xf32>
func.func @f(%s: tensor<3x2xi32>) {
  // expected-error @+1 {{spans must be i64, got tensor<3x2xi32>}}
  %a = exchange.load @b spans (%s : tensor<3x2xi32>) : tensor<8xf32>
  return
}

// -----

exchange.buffer @b rows 1 : tensor<8xf32>
func.func @f(%s: tensor<3x2xi64>) {
  // expected-error @+1 {{spans count in the whole row, and in no part, got 4}}
  %a = exchange.load @b spans (%s : tensor<3x2xi64>) part 4 : tensor<4xf32>
  return
}
