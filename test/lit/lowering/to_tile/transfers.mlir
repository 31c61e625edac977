// RUN: abele-opt %s -p lower-to-tile,tile-allocate | filecheck %s

exchange.buffer @b rows 4 : tensor<32x32xf32>

// A load is waited for at its first use, so the matmul before that runs beside it.
// CHECK-LABEL: func.func private @preload
// CHECK:         tile.start_load "exchange.load" %[[W:.+]] from @b
// CHECK-NOT:     tile.wait
// CHECK:         tile.matmul
// CHECK:         tile.wait %[[W]] :
// CHECK-NEXT:    tile.compute_set
func.func private @preload(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %w = exchange.load @b : tensor<32x32xf32>
  %h = graph.matmul %x, %x : tensor<32x32xf32>
  %y = graph.matmul %h, %w : tensor<32x32xf32>
  func.return %y : tensor<32x32xf32>
}

// A store has two compute intervals to finish in, and only then is its memory used again.
// CHECK-LABEL: func.func private @stores
// CHECK:         %[[A:.+]] = tile.alloc at 0
// CHECK:         tile.start_store "exchange.store" %[[A]] to @b :
// CHECK-NOT:     tile.wait
// CHECK:         tile.alloc at 4096
// CHECK:         tile.start_store {{.+}} row 1
// CHECK-NOT:     tile.wait
// CHECK:         tile.alloc at 8192
// CHECK:         tile.wait %[[A]] :
// CHECK-NEXT:    tile.start_store {{.+}} row 2
// CHECK:         tile.alloc at 0
// CHECK:         tile.wait %{{.+}}, %{{.+}} :
// CHECK-NEXT:    func.return
func.func private @stores(%x: tensor<32x32xf32>) {
  %a = graph.matmul %x, %x : tensor<32x32xf32>
  exchange.store %a to @b : tensor<32x32xf32>
  %b = graph.matmul %a, %x : tensor<32x32xf32>
  exchange.store %b to @b row 1 : tensor<32x32xf32>
  %c = graph.matmul %b, %x : tensor<32x32xf32>
  exchange.store %c to @b row 2 : tensor<32x32xf32>
  %d = graph.matmul %c, %x : tensor<32x32xf32>
  exchange.store %d to @b row 3 : tensor<32x32xf32>
  func.return
}
