// RUN: abele-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the grain must be a number of elements, got 0}}
builtin.module attributes {test.it = #tile.mapping<grain = 0>} {}

// -----

// expected-error @+1 {{#tile.mapping needs 'grain'}}
builtin.module attributes {test.it = #tile.mapping<first = 1>} {}

// -----

// expected-error @+1 {{too large a number}}
builtin.module attributes {test.it = #tile.mapping<grain = 1, first = 99999999999999999999>} {}

// -----

// expected-error @+1 {{a share needs a tile, got 0}}
builtin.module attributes {test.it = #tile.share<path = "a", first = 0, count = 0>} {}

// -----

// expected-error @+1 {{a round must be a box of positive extents within [2, 8], got [4, 8]}}
builtin.module attributes {test.it = #tile.split<box = [2, 8], round = [4, 8]>} {}

// -----

// expected-error @+1 {{a round must be a box of positive extents within [0], got [0]}}
builtin.module attributes {test.it = #tile.split<box = [0]>} {}

// -----

// expected-error @+1 {{the chip must be ipu-mk1 or ipu-mk2, got 'host'}}
builtin.module attributes {test.it = #tile.chip<target = "host", tiles_per_ipu = 4, workers = 6>} {}

// -----

// expected-error @+1 {{ipu-mk1 takes from 1 to 1216 tiles for each IPU, got 1472}}
builtin.module attributes {test.it = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 1472, workers = 6>} {}

// -----

// expected-error @+1 {{io_tiles must be 0, or even, at least 32 and below the 64 tiles of a device, got 64}}
builtin.module attributes {test.it = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 64, workers = 6, io_tiles = 64>} {}
