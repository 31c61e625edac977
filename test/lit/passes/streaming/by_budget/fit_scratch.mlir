// RUN: abele-opt %s -p 'graph-fit-scratch{bytes=49152}' | filecheck %s
// RUN: abele-opt %s -p 'graph-fit-scratch{bytes=1000000 window=65536}' | filecheck %s --check-prefix ROOMY

// Three tensors fit. The weight is loaded twice, and the first product waits on disk.
// CHECK:       exchange.buffer @spill.0 rows 1 : tensor<64x64xf32> {spill}
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %[[W:.+]] = exchange.load @w
// CHECK-NEXT:    %a = graph.matmul %x, %[[W]]
// CHECK-NEXT:    exchange.store %a to @spill.0
// CHECK-NEXT:    %b = graph.matmul %a, %a
// CHECK-NEXT:    exchange.wait %a
// CHECK-NEXT:    %[[V:.+]] = exchange.load @v
// CHECK-NEXT:    %c = graph.matmul %b, %[[V]]
// CHECK-NEXT:    %[[W:.+]] = exchange.load @w
// CHECK-NEXT:    %d = graph.matmul %c, %[[W]]
// CHECK-NEXT:    %[[A:.+]] = exchange.load @spill.0
// CHECK-NEXT:    %e = graph.matmul %d, %[[A]]

// With room, nothing spills, each weight is loaded once, and early.
// ROOMY-NOT:   spill
// ROOMY-LABEL: func.func @main
// ROOMY-NEXT:    exchange.load @w
// ROOMY-NEXT:    exchange.load @v
// ROOMY-NOT:     exchange.
graph.variable frozen remote @w : tensor<64x64xf32> = #graph.bound
graph.variable frozen remote @v : tensor<64x64xf32> = #graph.bound
func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %w = exchange.load @w : tensor<64x64xf32>
  %a = graph.matmul %x, %w : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %b = graph.matmul %a, %a : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %v = exchange.load @v : tensor<64x64xf32>
  %c = graph.matmul %b, %v : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %again = exchange.load @w : tensor<64x64xf32>
  %d = graph.matmul %c, %again : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  %e = graph.matmul %d, %a : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  func.return %e : tensor<64x64xf32>
}
