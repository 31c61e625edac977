// RUN: abele-opt %s -p 'tile-set-chip{tiles-per-ipu=8},tile-plan-multi-conv{groups=fwd reserved-tiles=2 back-off=0.0}' | filecheck %s
// RUN: abele-opt %s -p 'tile-set-chip{tiles-per-ipu=8},tile-plan-multi-conv{groups=fwd plan-type=serial}' | filecheck %s --check-prefix=SERIAL
// RUN: abele-opt %s -p 'tile-set-chip{tiles-per-ipu=4 ipus=2},tile-plan-multi-conv{groups=fwd}' 2>&1 | filecheck %s --check-prefixes=IPUS,SERIAL

// IPUS: abele-opt: warning: {{.*}}multi_conv.mlir:{{[0-9:]+}} a parallel plan cannot span several IPUs; planning serially

// The paths share a compute set on disjoint tiles. What the second needs stays before it, and
// what needs the first moves behind it.
// CHECK-LABEL: func.func @paths
// CHECK-NEXT:    tile.copy "prepare"
// CHECK-NEXT:    tile.compute_set "fwd" {
// CHECK-NEXT:      tile.matmul {{.*}} #tile.share<path = "fwd/small", first = 6, count = 2>
// CHECK-NEXT:      tile.matmul {{.*}} #tile.share<path = "fwd/large", first = 0, count = 6>
// CHECK-NEXT:    }
// CHECK-NEXT:    tile.copy "finish"

// SERIAL-LABEL: func.func @paths
// SERIAL-NEXT:    tile.compute_set "fwd/small" {
// SERIAL-NEXT:      #tile.share<path = "fwd/small", first = 0, count = 8>
// SERIAL:         tile.compute_set "fwd/large" {
// SERIAL-NEXT:      #tile.share<path = "fwd/large", first = 0, count = 8>
!small = memref<96x16xf32>
!large = memref<576x16xf32>
!weight = memref<16x16xf32>
func.func @paths(%a: !small, %b: !small, %c: !small, %x: !large, %y: !large, %z: !large, %w: !weight) {
  tile.compute_set "fwd/small" {
    tile.matmul vertex [1, 96, 16] ins(%a, %w : !small, !weight) outs(%b : !small)
  }
  tile.copy "finish" %b to %c : !small, !small
  tile.copy "prepare" %x to %y : !large, !large
  tile.compute_set "fwd/large" {
    tile.matmul vertex [1, 576, 16] ins(%y, %w : !large, !weight) outs(%z : !large)
  }
  func.return
}

// A path that reads another's result keeps its own step, and other labels are left alone.
// CHECK-LABEL: func.func @chain
// CHECK-NEXT:    tile.compute_set "fwd/first" {
// CHECK:         tile.compute_set "fwd/second" {
// CHECK:         tile.compute_set "bwd/other" {
// CHECK-NOT:       share
func.func @chain(%a: !small, %b: !small, %c: !small, %d: !small, %w: !weight) {
  tile.compute_set "fwd/first" {
    tile.matmul vertex [1, 96, 16] ins(%a, %w : !small, !weight) outs(%b : !small)
  }
  tile.compute_set "fwd/second" {
    tile.matmul vertex [1, 96, 16] ins(%b, %w : !small, !weight) outs(%c : !small)
  }
  tile.compute_set "bwd/other" {
    tile.matmul vertex [1, 96, 16] ins(%a, %w : !small, !weight) outs(%d : !small)
  }
  func.return
}
