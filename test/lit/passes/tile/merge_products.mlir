// RUN: abele-opt %s -p tile-merge-products | filecheck %s

// Products of one input become one set, after the views that they need.
// CHECK-LABEL: func.func private @layer
// CHECK:         %v = tile.view
// CHECK-NEXT:    tile.compute_set "v" {
// CHECK-NEXT:      tile.matmul {{.*}} outs(%q :
// CHECK-NEXT:      tile.matmul {{.*}} outs(%k :
// CHECK-NEXT:      tile.matmul {{.*}} outs(%v :
// CHECK-NEXT:    }
// CHECK-NEXT:    tile.copy "keep"
func.func private @layer(%x: memref<1x4xf32>, %w: memref<4x4xf32>, %y: memref<4xf32>) {
  %q = tile.alloc : memref<1x4xf32>
  tile.compute_set "q" {
    tile.matmul vertex [1, 1, 4] ins(%x, %w : memref<1x4xf32>, memref<4x4xf32>) outs(%q : memref<1x4xf32>)
  }
  %k = tile.alloc : memref<1x4xf32>
  tile.compute_set "k" {
    tile.matmul vertex [1, 1, 4] ins(%x, %w : memref<1x4xf32>, memref<4x4xf32>) outs(%k : memref<1x4xf32>)
  }
  %v = tile.view %y : memref<4xf32> -> memref<1x4xf32>
  tile.compute_set "v" {
    tile.matmul vertex [1, 1, 4] ins(%x, %w : memref<1x4xf32>, memref<4x4xf32>) outs(%v : memref<1x4xf32>)
  }
  tile.copy "keep" %q to %k : memref<1x4xf32>, memref<1x4xf32>
  func.return
}

// A call keeps a label for each step that is left.
// CHECK-LABEL: func.func @caller
// CHECK-NEXT:    tile.call @layer{{.*}} {labels = ["v1", "keep1"]}
func.func @caller(%x: memref<1x4xf32>, %w: memref<4x4xf32>, %y: memref<4xf32>) {
  tile.call @layer(%x, %w, %y) {labels = ["q1", "k1", "v1", "keep1"]} : (memref<1x4xf32>, memref<4x4xf32>, memref<4xf32>)
  func.return
}

// The second product reads the first one's result, and the third has another input.
// CHECK-LABEL: func.func @unchanged
// CHECK:         tile.compute_set "first"
// CHECK:         tile.compute_set "second"
// CHECK:         tile.compute_set "third"
func.func @unchanged(%x: memref<4x4xf32>, %w: memref<4x4xf32>, %y: memref<4x4xf32>, %z: memref<4x4xf32>) {
  %t = tile.alloc : memref<4x4xf32>
  tile.compute_set "first" {
    tile.matmul vertex [1, 4, 4] ins(%x, %w : memref<4x4xf32>, memref<4x4xf32>) outs(%t : memref<4x4xf32>)
  }
  tile.compute_set "second" {
    tile.matmul vertex [1, 4, 4] ins(%x, %t : memref<4x4xf32>, memref<4x4xf32>) outs(%y : memref<4x4xf32>)
  }
  tile.compute_set "third" {
    tile.matmul vertex [1, 4, 4] ins(%w, %w : memref<4x4xf32>, memref<4x4xf32>) outs(%z : memref<4x4xf32>)
  }
  func.return
}
