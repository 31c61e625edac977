// RUN: abele-opt %s -p tile-insert-waits | filecheck %s

exchange.buffer @b rows 2 : tensor<4xf32>

// Each load is waited for just before its first use, and the function loses its mark.
// CHECK-LABEL: func.func private @loads({{.+}}) {
// CHECK-NEXT:    tile.start_load "a" %a from @b
// CHECK-NEXT:    tile.start_load "b" %b from @b row 1
// CHECK-NEXT:    tile.copy "beside" %x to %y
// CHECK-NEXT:    tile.wait %a :
// CHECK-NEXT:    tile.copy "use a" %a to %y
// CHECK-NEXT:    tile.wait %b :
// CHECK-NEXT:    func.return
func.func private @loads(%a: memref<4xf32>, %b: memref<4xf32>, %x: memref<4xf32>, %y: memref<4xf32>) attributes {needs_waits} {
  tile.start_load "a" %a from @b : memref<4xf32>
  tile.start_load "b" %b from @b row 1 : memref<4xf32>
  tile.copy "beside" %x to %y : memref<4xf32>, memref<4xf32>
  tile.copy "use a" %a to %y : memref<4xf32>, memref<4xf32>
  func.return
}

// Memory that is being stored may be read, but not written.
// CHECK-LABEL: func.func private @store
// CHECK-NEXT:    tile.start_store "x" %x to @b
// CHECK-NEXT:    tile.copy "read" %x to %y
// CHECK-NEXT:    tile.wait %x :
// CHECK-NEXT:    tile.copy "write" %y to %x
// CHECK-NEXT:    func.return
func.func private @store(%x: memref<4xf32>, %y: memref<4xf32>) attributes {needs_waits} {
  tile.start_store "x" %x to @b : memref<4xf32>
  tile.copy "read" %x to %y : memref<4xf32>, memref<4xf32>
  tile.copy "write" %y to %x : memref<4xf32>, memref<4xf32>
  func.return
}

// A wait that is given stays in its place, and takes in the transfers that are older.
// CHECK-LABEL: func.func private @given
// CHECK:         tile.start_store "y" %y
// CHECK-NEXT:    tile.wait %x, %y :
// CHECK-NEXT:    tile.copy "after"
// CHECK-NEXT:    func.return
func.func private @given(%x: memref<4xf32>, %y: memref<4xf32>, %z: memref<4xf32>) attributes {needs_waits} {
  tile.start_store "x" %x to @b : memref<4xf32>
  tile.start_store "y" %y to @b row 1 : memref<4xf32>
  tile.wait %y : memref<4xf32>
  tile.copy "after" %x to %z : memref<4xf32>, memref<4xf32>
  func.return
}

// Collectives have a queue of their own: the load outlasts the join of a younger one.
// CHECK-LABEL: func.func private @two_queues
// CHECK-NEXT:    tile.start_load "a" %a
// CHECK-NEXT:    tile.start_all_reduce "sum" %x into %x
// CHECK-NEXT:    tile.join %x, %x :
// CHECK-NEXT:    tile.copy "use the sum"
// CHECK-NEXT:    tile.wait %a :
// CHECK-NEXT:    func.return
func.func private @two_queues(%a: memref<4xf32>, %x: memref<4xf32>, %y: memref<4xf32>) attributes {needs_waits} {
  tile.start_load "a" %a from @b : memref<4xf32>
  tile.start_all_reduce "sum" %x into %x over 2 : memref<4xf32>, memref<4xf32>
  tile.copy "use the sum" %x to %y : memref<4xf32>, memref<4xf32>
  func.return
}

// Each trip of a loop waits for what it starts.
// CHECK-LABEL: func.func private @loop
// CHECK:           tile.start_store "x" %x to @b
// CHECK-NEXT:      tile.wait %x :
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return
func.func private @loop(%x: memref<4xf32>) attributes {needs_waits} {
  tile.repeat 2 {
  ^body(%i: index):
    tile.start_store "x" %x to @b : memref<4xf32>
  }
  func.return
}

// A function without the mark has its waits, and is left alone.
// CHECK-LABEL: func.func private @unchanged
// CHECK-NEXT:    tile.start_load "a" %a
// CHECK-NEXT:    tile.wait %a :
// CHECK-NEXT:    tile.copy "later" %x to %y
// CHECK-NEXT:    func.return
func.func private @unchanged(%a: memref<4xf32>, %x: memref<4xf32>, %y: memref<4xf32>) {
  tile.start_load "a" %a from @b : memref<4xf32>
  tile.wait %a : memref<4xf32>
  tile.copy "later" %x to %y : memref<4xf32>, memref<4xf32>
  func.return
}
