// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

// Defaults are left out, and fields print in one order.
// CHECK:      abele.chip = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 64, workers = 6, io_tiles = 32>
// CHECK-SAME: abele.estimate = #tile.estimate<compute = 9, exchange = 5, sync = 64, fullest_tile = 8000>
// CHECK:      {mapping = #tile.mapping<grain = 32, first = 4, device = 1>}
// CHECK-NEXT: {mapping = #tile.mapping<grain = 4>}
// CHECK:      share = #tile.share<path = "fwd/HH", first = 0, count = 20>
// CHECK-SAME: split = #tile.split<box = [2, 8], round = [1, 8], first = 3>
builtin.module attributes {
  abele.chip = #tile.chip<io_tiles = 32, ipus = 1, workers = 6, tiles_per_ipu = 64, target = "ipu-mk1">,
  abele.estimate = #tile.estimate<compute = 9, exchange = 5, sync = 64, fullest_tile = 8000>
} {
  func.func @main() {
    %x = tile.input "x" {mapping = #tile.mapping<grain = 32, first = 4, device = 1>} : memref<4x8xf32>
    %y = tile.output "y" {mapping = #tile.mapping<grain = 4, first = 0>} : memref<4xf32>
    tile.compute_set "sum" {
      tile.reduce sum vertex [4] ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) attributes {
        share = #tile.share<path = "fwd/HH", first = 0, count = 20>,
        split = #tile.split<box = [2, 8], round = [1, 8], first = 3>
      }
    }
    func.return
  }
}
