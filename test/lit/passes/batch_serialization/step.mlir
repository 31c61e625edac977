// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'graph-differentiate,graph-simplify,graph-serialize-step{method=loop}' > %t
// RUN: filecheck %s --check-prefixes CHECK,LOOP --input-file %t
// RUN: abele-opt %t --mlir-print-local-scope --split-input-file -p 'graph-add-optimizer,graph-fuse-elementwise,graph-fuse-epilogues,lower-to-tile' | filecheck %s --check-prefix TILE
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-serialize-batch,graph-differentiate,graph-simplify,graph-order-micro-batches | filecheck %s --check-prefixes CHECK,ORDER

// CHECK-LABEL: func.func @main

// One loop holds the forward and the backward work, and carries the loss and the gradient.
// LOOP:       %loss, %d_w = scf.for %micro_batch = {{.*}} iter_args(%{{.+}} = %{{.+}}, %[[SO_FAR:.+]] = %{{.+}})
// LOOP-NEXT:    %[[X:.+]] = graph.dynamic_slice %x
// LOOP-NEXT:    graph.matmul %[[X]], %w
// LOOP:         %[[PART:.+]] = graph.matmul %[[X]], %e transpose_lhs
// LOOP-NEXT:    graph.add %[[SO_FAR]], %[[PART]]
// LOOP-NEXT:    scf.yield
// LOOP:       graph.gradient @w, %d_w

// The slice is a view that moves, and the product adds to the gradient where that lies.
// TILE:       tile.copy "graph.init" %{{.+}} to %[[GRADIENT:[0-9]+]] : {{.*}}, memref<4x3xf32>
// TILE:       tile.repeat 2
// TILE-NOT:     tile.copy
// TILE:         tile.view %x plus %{{.+}} times [8]
// TILE-NOT:     tile.copy
// TILE:         tile.matmul {{.*}}, %[[GRADIENT]] : {{.*}} outs(%[[GRADIENT]] :
// TILE-NOT:     tile.copy
// TILE:       func.return

// The first micro-batch's gradient comes before the second starts, and waits for no loss.
// ORDER:      %[[ZERO:.+]] = graph.init for sum
// ORDER:      %[[FIRST:.+]] = graph.matmul {{.*}} transpose_lhs {{.*}}micro_batch = 0>, backward}
// ORDER-NEXT: %[[SUM:.+]] = graph.add %[[ZERO]], %[[FIRST]]
// ORDER:      graph.matmul %{{.+}}, %w {{.*}}micro_batch = 1>}
// ORDER:      %d_w = graph.add %[[SUM]],
// ORDER:      exchange.host_store "loss"
graph.variable trainable @w : tensor<4x3xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<4x4xf32>
  %w = graph.read @w : tensor<4x3xf32>
  %m = graph.matmul %x, %w : tensor<4x4xf32>, tensor<4x3xf32> -> tensor<4x3xf32>
  %e = graph.exp %m : tensor<4x3xf32>
  %loss = graph.reduce sum %e [0, 1] : tensor<4x3xf32> -> tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}
