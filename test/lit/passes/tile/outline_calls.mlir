// RUN: abele-opt %s --split-input-file -p tile-outline-calls | filecheck %s

// Steps that are alike share a function. The caller keeps the buffers, and each call its labels.
// CHECK-LABEL: func.func private @move(
// CHECK-SAME:      %[[FROM:.+]]: memref<4xf32>, %[[TO:.+]]: memref<4xf32>) {
// CHECK-NEXT:    tile.copy "first" %[[FROM]] to %[[TO]]
// CHECK-NEXT:    func.return
// CHECK-NEXT:  }
// CHECK-NEXT:  func.func @alike
// CHECK-NEXT:    %h = tile.alloc
// CHECK-NEXT:    tile.call @move(%x, %h) {labels = ["first"]}
// CHECK-NEXT:    tile.call @move(%h, %y) {labels = ["second"]}
// CHECK-NEXT:    func.return
func.func @alike(%x: memref<4xf32>, %y: memref<4xf32>) {
  graph.call_mark begin "move"
  %h = tile.alloc : memref<4xf32>
  tile.copy "first" %x to %h : memref<4xf32>, memref<4xf32>
  graph.call_mark end
  graph.call_mark begin "move"
  tile.copy "second" %h to %y : memref<4xf32>, memref<4xf32>
  graph.call_mark end
  func.return
}

// -----

// Views of one storage come from one argument, so that arguments never overlap.
// CHECK-LABEL: func.func private @shift(
// CHECK-SAME:      %[[ALL:.+]]: memref<4xf32>) {
// CHECK-NEXT:    %[[LOW:.+]] = tile.view %[[ALL]] :
// CHECK-NEXT:    %[[HIGH:.+]] = tile.view %[[ALL]] offset 2 :
// CHECK-NEXT:    tile.copy "shift" %[[LOW]] to %[[HIGH]]
// CHECK-LABEL: func.func @one_storage
// CHECK:         %[[PART:.+]] = tile.view %x offset 4 : memref<8xf32> -> memref<4xf32>
// CHECK-NEXT:    tile.call @shift(%[[PART]])
func.func @one_storage(%x: memref<8xf32>) {
  graph.call_mark begin "shift"
  %low = tile.view %x offset 4 : memref<8xf32> -> memref<2xf32>
  %high = tile.view %x offset 6 : memref<8xf32> -> memref<2xf32>
  tile.copy "shift" %low to %high : memref<2xf32>, memref<2xf32>
  graph.call_mark end
  func.return
}

// -----

// Steps that start a transfer stay where they are, so that it can run on past them.
// CHECK-NOT:   func.func private
// CHECK-LABEL: func.func @transfer(%x: memref<4xf32>, %y: memref<4xf32>) attributes {needs_waits} {
// CHECK-NEXT:    tile.copy "move" %x to %y
// CHECK-NEXT:    tile.start_store "spill" %y to @b
// CHECK-NEXT:    func.return
exchange.buffer @b rows 1 : tensor<4xf32>
func.func @transfer(%x: memref<4xf32>, %y: memref<4xf32>) attributes {needs_waits} {
  graph.call_mark begin "spill"
  tile.copy "move" %x to %y : memref<4xf32>, memref<4xf32>
  tile.start_store "spill" %y to @b : memref<4xf32>
  graph.call_mark end
  func.return
}
