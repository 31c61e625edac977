// RUN: abele-opt %s --split-input-file --verify-diagnostics

// Views that leave their source only at the lower end of a range, and only at the upper end.
func.func @f(%a: memref<?xf32, #graph.dims<n[3:8]>>) {
  // expected-error @+1 {{the view must stay within elements [0, n) of its source, got [0, 4)}}
  %v = tile.view %a : memref<?xf32, #graph.dims<n[3:8]>> -> memref<4xf32>
  func.return
}

// -----

#n = #graph.dims<n[0:9]>
func.func @f(%a: memref<8xf32>, %b: memref<?xf32, #n>) {
  // expected-error @+1 {{the view must stay within elements [0, 8) of its source, got [0, n)}}
  %v = tile.view %a : memref<8xf32> -> memref<?xf32, #n>
  func.return
}

// -----

#n = #graph.dims<n[0:5]>
func.func @f(%a: memref<4x2xf32>, %b: memref<?xf32, #n>) {
  tile.repeat #n {
  ^bb0(%i: index):
    // expected-error @+1 {{the view must stay within elements [0, 8) of its source, got [0, 2 * n)}}
    %v = tile.view %a plus %i times [2] : memref<4x2xf32> -> memref<2xf32>
  }
  func.return
}

// -----

// A source that may have no row has no element to rely on, whatever its strides.
func.func @f(%a: memref<?x2xf32, strided<[0, 1]>, #graph.dims<n[0:5]>>) {
  // expected-error @+1 {{the view must stay within elements}}
  %v = tile.view %a : memref<?x2xf32, strided<[0, 1]>, #graph.dims<n[0:5]>> -> memref<2xf32>
  func.return
}

// -----

func.func @f(%a: memref<?xf32, #graph.dims<n[0:5]>>) {
  // expected-error @+1 {{the count must not be negative, got n - 1}}
  tile.repeat #graph.dims<n[0:5] - 1> {
  ^bb0(%i: index):
  }
  func.return
}

// -----

func.func @f(%y: memref<?xi64, #graph.dims<n[0:8]>>) {
  tile.compute_set "count" {
    // expected-error @+1 {{a vertex must be a box within [8], got [9]}}
    tile.iota vertex [9] outs(%y : memref<?xi64, #graph.dims<n[0:8]>>)
  }
  func.return
}

// -----

func.func @f(%y: memref<3xi64>) {
  tile.compute_set "sizes" {
    // expected-error @+1 {{the output must be a vector of 2 i64}}
    tile.sizes #graph.dims<1, 2> vertex [] outs(%y : memref<3xi64>)
  }
  func.return
}

// -----

// Rows of up to 5 elements that are 4 apart.
!rows = memref<2x?xf32, strided<[4, 1]>, #graph.dims<n[0:5]>>
func.func @f(%x: !rows, %y: !rows) {
  // expected-error @+1 {{no element may be written twice}}
  tile.copy "rows" %x to %y : !rows, !rows
  func.return
}

// -----

// Columns [0, n) and [4, 8) meet only where n is 5.
!left = memref<3x?xf32, strided<[12, 1]>, #graph.dims<n[0:5]>>
func.func @f(%x: memref<3x12xf32>, %n: memref<?xf32, #graph.dims<n[0:5]>>) {
  %left = tile.view %x : memref<3x12xf32> -> !left
  %right = tile.view %x offset 4 : memref<3x12xf32> -> !left
  // expected-error @+1 {{a copy's views must lie apart}}
  tile.copy "columns" %left to %right : !left, !left
  func.return
}

// -----

// A buffer has room for its upper bound.
!vector = memref<?xf32, #graph.dims<n[0:17]>>
func.func @main() {
  %x = tile.input "x" : !vector
  %a = tile.alloc at 0 : !vector
  %b = tile.alloc at 64 : !vector
  tile.copy "a" %x to %a : !vector, !vector
  // expected-error @+1 {{overlaps}}
  tile.copy "b" %a to %b : !vector, !vector
  func.return
}

// -----

// The last element of the output is written at all sizes but the largest.
#n = #graph.dims<n[0:9]>
!head = memref<?xf32, #graph.dims<min(n[0:9], 8)>>
func.func @main() {
  %x = tile.input "x" : memref<?xf32, #n>
  // expected-error @+1 {{part of %y is returned, but nothing has written it}}
  %y = tile.output "y" : memref<?xf32, #n>
  %from = tile.view %x : memref<?xf32, #n> -> !head
  %to = tile.view %y : memref<?xf32, #n> -> !head
  tile.copy "head" %from to %to : !head, !head
  func.return
}

// -----

// This output is whole only where n is 4 or more.
!head = memref<?xf32, #graph.dims<min(n[0:9], 4)>>
func.func @main() {
  %x = tile.input "x" : memref<?xf32, #graph.dims<n[0:9]>>
  // expected-error @+1 {{%y is returned, but nothing has written it}}
  %y = tile.output "y" : memref<4xf32>
  %from = tile.view %x : memref<?xf32, #graph.dims<n[0:9]>> -> !head
  %to = tile.view %y : memref<4xf32> -> !head
  tile.copy "head" %from to %to : !head, !head
  func.return
}

// -----

// expected-error @+1 {{each ? needs one size from the type's #graph.dims, and it has 2}}
func.func @f(%a: memref<?x2xf32, strided<[?, 1]>, #graph.dims<n[0:8]>>) {
  func.return
}

// -----

func.func @main() {
  // expected-error @+1 {{each ? needs one size from the type's #graph.dims, and it has 1}}
  %x = exchange.host_load "x" : tensor<?x2xf32, #graph.dims<n[0:8], m[0:8]>>
  func.return
}

// -----

func.func @main() {
  // expected-error @+1 {{a constant size takes the place of its ?}}
  %x = exchange.host_load "x" : tensor<?xf32, #graph.dims<n[4:4]>>
  func.return
}

// -----

func.func @main() {
  %x = exchange.host_load "x" : tensor<?xf32, #graph.dims<n[0:8]>>
  // expected-error @+1 {{n has the range [0:8] elsewhere, got [1:8]}}
  %n = graph.sizes #graph.dims<n[1:8]> : tensor<i64>
  func.return
}

// -----

func.func @main() {
  %x = exchange.host_load "x" : tensor<1x1x4xf32>
  // expected-error @+1 {{no input defines n}}
  %y = graph.pool sum %x taps [1] window<{pad = [0, n[0:2]]}>
    : tensor<1x1x4xf32> -> tensor<1x1x?xf32, #graph.dims<n[0:2] + 4>>
  func.return
}

// -----

// A run can solve `past + new` for `past`, but not a quotient for its dividend.
func.func @main() {
  %all = exchange.host_load "all" : tensor<?xf32, #graph.dims<past[0:8] + new[0:8]>>
  %new = exchange.host_load "new" : tensor<?xf32, #graph.dims<new[0:8]>>
  // expected-error @+1 {{no input defines side}}
  %half = exchange.host_load "half" : tensor<?xf32, #graph.dims<side[0:8] floordiv 2>>
  func.return
}

// -----

// expected-error @+1 {{an initializer runs before sizes are known, got n}}
graph.variable @count : tensor<i64> = #graph.computed<@first>
func.func private @first() -> tensor<i64> {
  %n = graph.sizes #graph.dims<n[0:8]> : tensor<i64>
  func.return %n : tensor<i64>
}
func.func @main(%x: tensor<?xf32, #graph.dims<n[0:8]>>) {
  func.return
}

// -----

// expected-error @+1 {{a variable has no open size}}
tile.variable @v : memref<?xf32, #graph.dims<n[0:8]>> = #graph.bound

// -----

func.func @f(%x: tensor<?xf32, #graph.dims<n[0:8]>>) {
  // expected-error @+1 {{a collective carries no open size}}
  %y = exchange.all_reduce %x over 2 : tensor<?xf32, #graph.dims<n[0:8]>>
  func.return
}

// -----

exchange.buffer @rows rows 2 : tensor<8xf32>
func.func @f(%x: tensor<?xf32, #graph.dims<n[0:8]>>) {
  // expected-error @+1 {{a part's first axis has no open size}}
  exchange.store %x to @rows part 0 : tensor<?xf32, #graph.dims<n[0:8]>>
  func.return
}

// -----

// What a verifier cannot decide is an error like any other.
!rows = memref<2x?xf32, #graph.dims<n[0:8]>>
func.func @f(%x: !rows, %y: memref<2x1xi64>) {
  tile.compute_set "largest" {
    // expected-error @+1 {{tile.arg_reduce: it needs to know whether n <= 0; narrow the range of n}}
    tile.arg_reduce max vertex auto ins(%x : !rows) outs(%y : memref<2x1xi64>)
  }
  func.return
}
