// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{the symbol must be defined, got @w}}
  %w = graph.read @w : tensor<4xf32>
  func.return
}

// -----

graph.variable @w : tensor<2xf32> = #graph.bound
func.func @f() {
  // expected-error @+1 {{the variable has type tensor<2xf32>, got tensor<4xf32>}}
  %w = graph.read @w : tensor<4xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the symbol must be a tile.variable, got func.func}}
  %w = tile.state @f : memref<4xf32>
  func.return
}

// -----

func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{the function must have type (memref<4xf32>) -> ()}}
  tile.call @set(%a) : (memref<4xf32>)
  func.return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{an operand is used before it is defined}}
  %c = graph.neg %b : tensor<4xf32>
  %b = graph.neg %a : tensor<4xf32>
  func.return
}

// -----

func.func @f() {
  %a = exchange.host_load "x" : tensor<4xf32>
  // expected-error @+1 {{input 'x' has type tensor<4xf32> elsewhere}}
  %b = exchange.host_load "x" : tensor<9xf32>
  func.return
}

// -----

graph.variable frozen @w : tensor<4xf32> = #graph.bound
func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{a frozen variable is read-only}}
  graph.assign @w, %a : tensor<4xf32>
  func.return
}

// -----

func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  %x = tile.input "x" : memref<4xf32>
  // expected-error @+1 {{an input is read-only}}
  tile.call @set(%a, %x) : (memref<4xf32>, memref<4xf32>)
  func.return
}

// -----

func.func private @set(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32>
  func.return
}
func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{what a call writes must not be another argument}}
  tile.call @set(%a, %a) : (memref<4xf32>, memref<4xf32>)
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  %b = tile.view %a offset 3 : memref<4xf32> -> memref<4xf32, strided<[-1]>>
  // expected-error @+1 {{a copy's views must lie apart}}
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32, strided<[-1]>>
  func.return
}

// -----

func.func @f(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
  // expected-error @+1 {{what one vertex writes no other may use, got an overlap in tile.matmul}}
  tile.compute_set "s" {
    tile.matmul vertex [1, 4, 4] ins(%a, %b : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32>) {
  // expected-error @+1 {{what one vertex writes no other may use, got an overlap in tile.softmax}}
  tile.compute_set "s" {
    tile.scan sum vertex [] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
    tile.softmax vertex [] ins(%b : memref<4xf32>) outs(%c : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f() {
  %a = tile.alloc at 0 : memref<4xf32>
  %b = tile.alloc at 0 : memref<4xf32>
  // expected-error @+1 {{what one vertex writes no other may use, got an overlap in tile.scan}}
  tile.compute_set "s" {
    tile.scan sum vertex [] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

// expected-error @+1 {{an initializer only reads variables}}
graph.variable @w : tensor<4xf32> = #graph.computed<@f>
func.func private @f() -> tensor<4xf32> {
  %x = exchange.host_load "x" : tensor<4xf32>
  func.return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{recursion is not supported: @f -> @f}}
func.func @f() {
  tile.call @f() : ()
  func.return
}

// -----

tile.variable @a : memref<4000xf32> = #graph.bound
// expected-error @+1 {{variables need distinct names, got 'a' twice}}
tile.variable @"%61" : memref<4xf32> = #graph.bound
