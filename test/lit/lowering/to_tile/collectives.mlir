// RUN: abele-opt %s -p graph-inplace,lower-to-tile,tile-allocate | filecheck %s

// A sum is taken in place, and joined at its first use, so the matmul before that runs beside it.
// CHECK-LABEL: func.func private @beside
// CHECK:         tile.start_all_reduce "exchange.all_reduce" %[[G:.+]] into %[[G]] over 2
// CHECK-NOT:     tile.join
// CHECK:         tile.matmul
// CHECK:         tile.join %[[G]], %[[G]] :
// CHECK-NEXT:    tile.compute_set
func.func private @beside(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %g = graph.matmul %x, %x : tensor<32x32xf32>
  %sum = exchange.all_reduce %g over 2 : tensor<32x32xf32>
  %h = graph.matmul %x, %x : tensor<32x32xf32>
  %y = graph.matmul %h, %sum : tensor<32x32xf32>
  func.return %y : tensor<32x32xf32>
}

graph.variable @w : tensor<3x7xf32> = #graph.bound

// A gather lands straight in its variable, and is joined at the end.
// CHECK-LABEL: func.func private @into_a_variable
// CHECK:         %[[W:.+]] = tile.state @w
// CHECK-NEXT:    tile.start_all_gather "exchange.all_gather" %shard into %[[W]] over 2
// CHECK-NEXT:    tile.join %shard, %[[W]] :
// CHECK-NEXT:    func.return
func.func private @into_a_variable(%shard: tensor<11xf32>) {
  %whole = exchange.all_gather %shard over 2 : tensor<11xf32> -> tensor<3x7xf32>
  graph.assign @w, %whole : tensor<3x7xf32>
  func.return
}

// A source that is not row-major is copied first.
// CHECK-LABEL: func.func private @transposed
// CHECK:         tile.copy "exchange.reduce_scatter" %{{.+}} to %[[COPY:.+]] :
// CHECK-NEXT:    tile.start_reduce_scatter "exchange.reduce_scatter" %[[COPY]] into
func.func private @transposed(%x: tensor<7x3xf32>) -> tensor<11xf32> {
  %t = graph.transpose %x [1, 0] : tensor<7x3xf32> -> tensor<3x7xf32>
  %part = exchange.reduce_scatter %t over 2 : tensor<3x7xf32> -> tensor<11xf32>
  func.return %part : tensor<11xf32>
}
