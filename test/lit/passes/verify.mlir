// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the symbol must be defined, got @w
func.func @f() {
  %w = graph.read @w : tensor<4xf32>
  func.return
}

// -----

// CHECK: the variable has type tensor<2xf32>, got tensor<4xf32>
graph.variable @w : tensor<2xf32> = #graph.bound
func.func @f() {
  %w = graph.read @w : tensor<4xf32>
  func.return
}

// -----

// CHECK: the symbol must be a tile.variable, got func.func
func.func @f() {
  %w = tile.state @f : memref<4xf32>
  func.return
}

// -----

// CHECK: the function must have type (memref<4xf32>) -> ()
func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  tile.call @set(%a) : (memref<4xf32>)
  func.return
}

// -----

// CHECK: an operand is used before it is defined
func.func @f(%a: tensor<4xf32>) {
  %c = graph.neg %b : tensor<4xf32>
  %b = graph.neg %a : tensor<4xf32>
  func.return
}

// -----

// CHECK: input 'x' has type tensor<4xf32> elsewhere
func.func @f() {
  %a = exchange.host_load "x" : tensor<4xf32>
  %b = exchange.host_load "x" : tensor<9xf32>
  func.return
}

// -----

// CHECK: a frozen variable is read-only
graph.variable frozen @w : tensor<4xf32> = #graph.bound
func.func @f(%a: tensor<4xf32>) {
  graph.assign @w, %a : tensor<4xf32>
  func.return
}

// -----

// CHECK: an input is read-only
func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  %x = tile.input "x" : memref<4xf32>
  tile.call @set(%a, %x) : (memref<4xf32>, memref<4xf32>)
  func.return
}

// -----

// CHECK: what a call writes must not be another argument
func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  tile.call @set(%a, %a) : (memref<4xf32>, memref<4xf32>)
  func.return
}

// -----

// CHECK: a copy's views must lie apart
func.func @f(%a: memref<4xf32>) {
  %b = tile.view %a offset 3 : memref<4xf32> -> memref<4xf32, strided<[-1]>>
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32, strided<[-1]>>
  func.return
}

// -----

// CHECK: what one vertex writes no other may use, got an overlap in tile.matmul
func.func @f(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
  tile.compute_set "s" {
    tile.matmul vertex [1, 4, 4] ins(%a, %b : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
  }
  func.return
}

// -----

// CHECK: what one vertex writes no other may use, got an overlap in tile.softmax
func.func @f(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32>) {
  tile.compute_set "s" {
    tile.scan sum vertex [] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
    tile.softmax vertex [] ins(%b : memref<4xf32>) outs(%c : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: what one vertex writes no other may use, got an overlap in tile.scan
func.func @f() {
  %a = tile.alloc at 0 : memref<4xf32>
  %b = tile.alloc at 0 : memref<4xf32>
  tile.compute_set "s" {
    tile.scan sum vertex [] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: an initializer only reads variables
graph.variable @w : tensor<4xf32> = #graph.computed<@f>
func.func private @f() -> tensor<4xf32> {
  %x = exchange.host_load "x" : tensor<4xf32>
  func.return %x : tensor<4xf32>
}

// -----

// CHECK: recursion is not supported: @f -> @f
func.func @f() {
  tile.call @f() : ()
  func.return
}

// -----

// CHECK: variables need distinct names, got 'a' twice
tile.variable @a : memref<4000xf32> = #graph.bound
tile.variable @"%61" : memref<4xf32> = #graph.bound
