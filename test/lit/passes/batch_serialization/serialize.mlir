// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-serialize-batch | filecheck %s --check-prefixes CHECK,DYNAMIC
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'graph-serialize-batch{method="unroll-static"}' | filecheck %s --check-prefixes CHECK,STATIC
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'graph-serialize-batch{method=loop}' | filecheck %s --check-prefixes CHECK,LOOP
// RUN: not abele-opt %s --split-input-file -p 'graph-serialize-batch{count=6}' 2>&1 | filecheck %s --check-prefix ERROR

// ERROR: input 'x' has a batch of 5, which cannot make 6 micro-batches

// Five rows become three and two. Rows are put side by side, and maxima combine by their maximum.
// CHECK-LABEL: func.func @rows
// DYNAMIC:      %[[ALL:.+]] = graph.init : tensor<5x4xf32>
// DYNAMIC:      graph.dynamic_slice %x axis 0 at %micro_batch times 3 {{.*}} -> tensor<3x4xf32>
// DYNAMIC:      graph.dynamic_update %e into %[[ALL]] axis 0 at %micro_batch times 3
// DYNAMIC:      graph.dynamic_slice %x axis 0 at %micro_batch_1 times 2 plus 1 {{.*}} -> tensor<2x4xf32>
// DYNAMIC:      %[[TOPS:.+]] = graph.concat %top, %top_1 axis 0
// DYNAMIC-NEXT: graph.reduce max %[[TOPS]] [0]

// STATIC:       graph.slice %x from [0, 0] {{.*}}micro_batch = 0{{.*}} -> tensor<3x4xf32>
// STATIC:       graph.slice %x from [3, 0] {{.*}}micro_batch = 1{{.*}} -> tensor<2x4xf32>
// STATIC:       graph.concat %e, %e_1 axis 0

// LOOP:         graph.init for max : tensor<1x4xf32>
// LOOP:         scf.for %micro_batch =
// LOOP-NEXT:      graph.dynamic_slice %x axis 0 at %micro_batch times 3
// LOOP:           graph.max %{{.+}}, %top
// LOOP:         scf.for %micro_batch_1 =
// LOOP-NEXT:      graph.dynamic_slice %x axis 0 at %micro_batch_1 times 2 plus 1
func.func @rows() {
  %x = exchange.host_load "x" : tensor<5x4xf32>
  %e = graph.exp %x : tensor<5x4xf32>
  %top = graph.reduce max %e [0] : tensor<5x4xf32> -> tensor<1x4xf32>
  exchange.host_store "e", %e : tensor<5x4xf32>
  exchange.host_store "top", %top : tensor<1x4xf32>
  return
}

// -----

// A softmax along the batch needs all of it, and does not change.
// CHECK-LABEL: func.func @whole
// CHECK-NEXT:    %x = exchange.host_load
// CHECK-NEXT:    %p = graph.softmax %x
// CHECK-NEXT:    exchange.host_store "p", %p
func.func @whole() {
  %x = exchange.host_load "x" : tensor<6x4xf32>
  %p = graph.softmax %x axis 0 : tensor<6x4xf32>
  exchange.host_store "p", %p : tensor<6x4xf32>
  return
}
