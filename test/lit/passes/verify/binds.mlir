// RUN: abele-opt %s --split-input-file --verify-diagnostics

// A symbol serves the rest of its bind's block: regions, callees and outputs too.
#n = #graph.dims<n[0:8]>
func.func private @positions() -> tensor<?xi64, #n> {
  %i = graph.iota : tensor<?xi64, #n>
  func.return %i : tensor<?xi64, #n>
}
func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  graph.check %count as "the count" in #graph.dims<1, 2 * n[0:8]> : tensor<i64>
  %i = func.call @positions() : () -> tensor<?xi64, #n>
  exchange.host_store "i", %i : tensor<?xi64, #n>
  func.return
}

// -----

func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  // expected-error @+1 {{the size 'n' is used before its bind}}
  %n = graph.sizes #graph.dims<n[0:8]> : tensor<i64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  func.return
}

// -----

// The callee's signature does not show that it uses the symbol.
func.func private @size() -> tensor<i64> {
  %n = graph.sizes #graph.dims<n[0:8]> : tensor<i64>
  func.return %n : tensor<i64>
}
func.func @main() {
  // expected-error @+1 {{the size 'n' is used before its bind}}
  %count = func.call @size() : () -> tensor<i64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  func.return
}

// -----

func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  %true = arith.constant true
  scf.if %true {
    graph.bind %count to "n" in [0, 8] : tensor<i64>
  }
  // expected-error @+1 {{or outside that one's block}}
  %i = graph.iota : tensor<?xi64, #graph.dims<n[0:8]>>
  func.return
}

// -----

func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  // expected-error @+1 {{the size 'n' is bound twice}}
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  func.return
}

// -----

func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  graph.bind %count to "n" in [0, 9] : tensor<i64>
  // expected-error @+1 {{the size 'n' is bound in [0, 9]}}
  %i = graph.iota : tensor<?xi64, #graph.dims<n[0:8]>>
  func.return
}

// -----

func.func @main() {
  %count = exchange.host_load "count" : tensor<i64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  // expected-error @+1 {{the size 'n' is bound, and so no input can have it}}
  %x = exchange.host_load "x" : tensor<?xf32, #graph.dims<n[0:8]>>
  func.return
}

// -----

func.func private @f(%count: tensor<i64>) {
  // expected-error @+1 {{only the entry function may bind a size}}
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  func.return
}
func.func @main() {
  func.return
}

// -----

// Storage is reserved at its capacity, but a view needs the strides of this run.
func.func @main() {
  %count = tile.input "count" : memref<i64>
  %y = tile.output "y" : memref<2x?xi64, #graph.dims<n[1:8]>>
  // expected-error @+1 {{the size 'n' is used before its bind}}
  %column = tile.view %y : memref<2x?xi64, #graph.dims<n[1:8]>> -> memref<2xi64, strided<[?]>, #graph.dims<n[1:8]>>
  tile.bind "b" %count to "n" in [1, 8] : memref<i64>
  func.return
}
