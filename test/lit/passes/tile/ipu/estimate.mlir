// RUN: abele-opt %s --split-input-file --verify-diagnostics -p 'tile-set-chip{target="ipu-mk1" tiles-per-ipu=4},tile-estimate' | filecheck %s

// Tile 3 sends 4,000 bytes at 4 a cycle, and holds them beside its stacks.
// CHECK: abele.estimate = #tile.estimate<compute = 0, exchange = 1000, sync = 64, fullest_tile = 10144>
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 1000, first = 3>} : memref<1000xf32>
  %y = tile.output "y" {mapping = #tile.mapping<grain = 500>} : memref<1000xf32>
  tile.copy "copy" %x to %y : memref<1000xf32>, memref<1000xf32>
  func.return
}

// -----

// CHECK: out of tile memory on ipu-mk1: tile 2 needs 286144 bytes, and 262144 are available (1 of 4 tiles are overfull). It is fullest at 'copy', and most goes to input 'x' (280000 bytes)
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 70000, first = 2>} : memref<70000xf32>
  %y = tile.output "y" {mapping = #tile.mapping<grain = 35000>} : memref<70000xf32>
  tile.copy "copy" %x to %y : memref<70000xf32>, memref<70000xf32>
  func.return
}

// -----

// CHECK: output 'y' is not mapped to tiles; run tile-map first
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 8>} : memref<8xf32>
  %y = tile.output "y" : memref<8xf32>
  tile.copy "copy" %x to %y : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: input 'x' is mapped up to tile 7, and the chip has 4 tiles
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 1>} : memref<8xf32>
  %y = tile.output "y" {mapping = #tile.mapping<grain = 8>} : memref<8xf32>
  tile.copy "copy" %x to %y : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// CHECK: sum: the split must be a box within axis[0] (4), axis[1] (8), got [4]
func.func @main() {
  %x = tile.input "x" {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
  %y = tile.output "y" {mapping = #tile.mapping<grain = 4>} : memref<4xf32>
  tile.compute_set "sum" {
    tile.reduce sum vertex [4] ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) attributes {split = #tile.split<box = [4]>}
  }
  func.return
}
