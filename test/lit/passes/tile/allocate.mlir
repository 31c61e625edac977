// RUN: abele-opt %s -p tile-allocate | filecheck %s

// A buffer's memory is used again after its last use, which may be through a view.
// CHECK-LABEL: func.func @reuse
// CHECK-NEXT:    %a = tile.alloc at 0
// CHECK-NEXT:    %b = tile.alloc at 64
// CHECK-NEXT:    %c = tile.alloc at 0
func.func @reuse(%x: memref<4xf32>) {
  %a = tile.alloc : memref<2x2xf32>
  %b = tile.alloc : memref<4xf32>
  %c = tile.alloc : memref<4xf32>
  %flat = tile.view %a : memref<2x2xf32> -> memref<4xf32>
  tile.copy "a" %x to %flat : memref<4xf32>, memref<4xf32>
  tile.copy "b" %flat to %b : memref<4xf32>, memref<4xf32>
  tile.copy "c" %b to %c : memref<4xf32>, memref<4xf32>
  func.return
}

// The next iteration needs %kept again, so nothing in the loop takes its place. A callee's frame
// lies clear of all that is in use during the call.
// CHECK-LABEL: func.func @loop
// CHECK-NEXT:    %kept = tile.alloc at 128
// CHECK:           %own = tile.alloc at 192
// CHECK:           tile.call @reuse(%own) at 0
func.func @loop(%x: memref<4xf32>) {
  %kept = tile.alloc : memref<4xf32>
  tile.copy "in" %x to %kept : memref<4xf32>, memref<4xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    tile.copy "out" %kept to %x : memref<4xf32>, memref<4xf32>
    %own = tile.alloc : memref<4xf32>
    tile.copy "own" %x to %own : memref<4xf32>, memref<4xf32>
    tile.call @reuse(%own) : (memref<4xf32>)
  }
  func.return
}

// A function that is laid out already does not change.
// CHECK-LABEL: func.func @by_hand
// CHECK-NEXT:    %a = tile.alloc at 4096
func.func @by_hand() {
  %a = tile.alloc at 4096 : memref<4xf32>
  func.return
}
