// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'tile-set-chip{tiles-per-ipu=4},tile-map' | filecheck %s

// Storage is spread evenly, small variables take turns, and what no step uses is not on the chip.
// CHECK:      @a {{.*}} {mapping = #tile.mapping<grain = 32>}
// CHECK-NEXT: @b {{.*}} {mapping = #tile.mapping<grain = 32, first = 1>}
// CHECK-NEXT: @unused : memref<8xf32> = #graph.bound{{$}}
// CHECK:      tile.input "x" {mapping = #tile.mapping<grain = 1024, device = 1>}
// CHECK-NEXT: tile.output "y" {mapping = #tile.mapping<grain = 1024, device = 1>}
// CHECK:      tile.softmax {{.*}} {split = #tile.split<box = [{{16, 64|32, 32|64, 16}}]>}
tile.variable @a : memref<8xf32> = #graph.bound
tile.variable @b : memref<8xf32> = #graph.bound
tile.variable @unused : memref<8xf32> = #graph.bound
func.func @main() {
  %x = tile.input "x" : memref<64x64xf32>
  %y = tile.output "y" : memref<64x64xf32>
  %a = tile.state @a : memref<8xf32>
  %b = tile.state @b : memref<8xf32>
  tile.copy "assign" %a to %b : memref<8xf32>, memref<8xf32>
  tile.compute_set "softmax" attributes {placement = #graph.placement<device = 1>} {
    tile.softmax vertex [64] ins(%x : memref<64x64xf32>) outs(%y : memref<64x64xf32>)
  }
  func.return
}

// -----

// What is mapped already does not change.
// CHECK:      tile.input "x" {mapping = #tile.mapping<grain = 4096, first = 3>}
// CHECK-NEXT: tile.output "y" {mapping = #tile.mapping<grain = 2048>}
// CHECK:      {split = #tile.split<box = [64, 64], first = 2>}
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 4096, first = 3>} : memref<64x64xf32>
  %y = tile.output "y" {mapping = #tile.mapping<grain = 2048>} : memref<64x64xf32>
  tile.compute_set "softmax" {
    tile.softmax vertex [64] ins(%x : memref<64x64xf32>) outs(%y : memref<64x64xf32>) attributes {split = #tile.split<box = [64, 64], first = 2>}
  }
  func.return
}
