// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'tile-set-chip{target="ipu-mk1" io-tiles=32},lower-to-tile' | filecheck %s

// With a chip, steps keep their device and tile set, and no other part of their placement.
// CHECK: abele.chip = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 1216, workers = 6, io_tiles = 32>
// CHECK: tile.compute_set {{.*}} attributes {placement = #graph.placement<device = 1, tiles = io>} {
func.func @placed(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %y = graph.softmax %x axis 1 {placement = #graph.placement<phase = 3, device = 1, tiles = io>} : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

// A mapping for another chip is dropped.
// CHECK: tile.input "other" : memref<4xf32>
builtin.module attributes {abele.chip = #tile.chip<target = "ipu-mk2", tiles_per_ipu = 1472, workers = 6>} {
  func.func @main() {
    %x = tile.input "other" {mapping = #tile.mapping<grain = 4, first = 1400>} : memref<4xf32>
    func.return
  }
}

// -----

// One for the same chip stays.
// CHECK: tile.input "same" {mapping = #tile.mapping<grain = 4, first = 7>}
builtin.module attributes {abele.chip = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 1216, workers = 6, io_tiles = 32>} {
  func.func @main() {
    %x = tile.input "same" {mapping = #tile.mapping<grain = 4, first = 7>} : memref<4xf32>
    func.return
  }
}
