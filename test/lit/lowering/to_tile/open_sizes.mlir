// RUN: abele-opt %s --split-input-file -p lower-to-tile,tile-allocate | abele-opt --split-input-file | filecheck %s
// RUN: abele-opt %s --split-input-file -p lower-to-tile,tile-allocate --print-op-generic | abele-opt --split-input-file | filecheck %s

// Each part of a concatenation is computed in the output, though the second reads the first and
// their rows interleave.
// CHECK-LABEL: func.func @main
// CHECK-NOT:     tile.alloc
// CHECK:         tile.map vertex auto
// CHECK:         tile.view {{.+}} offset #{{.+}} -> memref<?x?xf32, strided<[?, 1]>
// CHECK:         tile.softmax vertex auto
// CHECK-NOT:     tile.copy
// CHECK:         func.return
!half = tensor<?x?xf32, #graph.dims<m[0:8], n[0:64]>>
!whole = tensor<?x?xf32, #graph.dims<m[0:8], 2 * n[0:64]>>
func.func @main(%x: !half) -> !whole {
  %left = graph.exp %x : !half
  %right = graph.softmax %left axis 1 : !half
  %y = graph.concat %left, %right axis 1 : !half, !half -> !whole
  return %y : !whole
}

// -----

// Splitting an axis and transposing are views, and scratch has room for the upper bound.
// CHECK-LABEL: func.func @main
// CHECK:         tile.alloc at 832 : memref<?x8xf32
// CHECK:         tile.alloc at 0 : memref<2x?x?xf32
// CHECK:         tile.view {{.+}} -> memref<2x?x4xf32, strided<[4, 8, 1]>
// CHECK:         tile.matmul vertex auto
// CHECK-NOT:     tile.copy
// CHECK:         func.return
#n = #graph.dims<n[0:10]>
!scores = tensor<2x?x?xf32, #graph.dims<n[0:10], n[0:10]>>
func.func @main(%x: tensor<?x8xf32, #n>) -> tensor<2x?x4xf32, #n> {
  %e = graph.exp %x : tensor<?x8xf32, #n>
  %split = graph.reshape %e : tensor<?x8xf32, #n> -> tensor<?x2x4xf32, #n>
  %heads = graph.transpose %split [1, 0, 2] : tensor<?x2x4xf32, #n> -> tensor<2x?x4xf32, #n>
  %s = graph.matmul %heads, %heads transpose_rhs : tensor<2x?x4xf32, #n>, tensor<2x?x4xf32, #n> -> !scores
  %y = graph.matmul %s, %heads : !scores, tensor<2x?x4xf32, #n> -> tensor<2x?x4xf32, #n>
  return %y : tensor<2x?x4xf32, #n>
}

// -----

// Calls on open sizes share a function. Its two views of the argument have no span where there is
// no row, so it takes all of the storage.
// CHECK-LABEL: func.func private @halves(
// CHECK-SAME:      memref<?x8xf32,
// CHECK-LABEL: func.func @main
// CHECK-COUNT-2: tile.call @halves(
#n = #graph.dims<n[0:10]>
!rows = tensor<?x8xf32, #n>
!some = tensor<?x2xf32, #n>
func.func private @halves(%x: !rows) -> !some {
  %a = graph.slice %x from [0, 1] by [1, 1] : !rows -> !some
  %b = graph.slice %x from [0, 4] by [1, 1] : !rows -> !some
  %y = graph.add %a, %b : !some
  return %y : !some
}
func.func @main(%x: !rows, %z: !rows) -> (!some, !some) {
  %a = func.call @halves(%x) : (!rows) -> !some
  %b = func.call @halves(%z) : (!rows) -> !some
  return %a, %b : !some, !some
}

// -----

// A transfer names memory of the real size, and a loop's step over open rows is open.
// CHECK-LABEL: func.func @main
// CHECK:         tile.repeat 2
// CHECK:           tile.view {{.+}} plus %{{.+}} times #
// CHECK:           tile.start_store {{.+}} to @rows plus {{.+}} : memref<1x?xf32,
// CHECK:         tile.start_load {{.+}} from @rows row 1 : memref<1x?xf32,
#n = #graph.dims<n[0:10]>
!row = tensor<1x?xf32, #n>
exchange.buffer @rows rows 2 : !row
func.func @main(%x: tensor<2x?xf32, #n>) -> !row {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  scf.for %i = %zero to %two step %one {
    %row = graph.dynamic_slice %x axis 0 at %i : tensor<2x?xf32, #n>, index -> !row
    exchange.store %row to @rows plus (%i : index) : !row
  }
  %y = exchange.load @rows row 1 : !row
  return %y : !row
}
