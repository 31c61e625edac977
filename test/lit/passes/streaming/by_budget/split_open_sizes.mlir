// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'graph-split-tensors{elements=64}' | filecheck %s

// A static axis that is nearly long enough is cut, and not the open one.
// CHECK-LABEL:   func.func @heads
// CHECK-COUNT-4:   graph.matmul {{.*}} -> tensor<1x?x?xf32, #graph.dims<n[0:10], n[0:10]>>
// CHECK-NOT:       graph.matmul
#n = #graph.dims<n[0:10]>
#nn = #graph.dims<n[0:10], n[0:10]>
func.func @heads() {
  %q = exchange.host_load "q" : tensor<4x?x1xf32, #n>
  %s = graph.matmul %q, %q transpose_rhs
    : tensor<4x?x1xf32, #n>, tensor<4x?x1xf32, #n> -> tensor<4x?x?xf32, #nn>
  exchange.host_store "s", %s : tensor<4x?x?xf32, #nn>
  return
}

// -----

// Without one, an open axis is cut as at its bound. The pieces that it surely fills are static.
// CHECK-LABEL: func.func @rows
// CHECK:         graph.matmul {{.*}} -> tensor<3x?xf32, #graph.dims<n[4:18]>>
// CHECK:         graph.matmul {{.*}} -> tensor<?x?xf32, #graph.dims<min(n[4:18], 6) - 3, n[4:18]>>
// CHECK:         graph.matmul {{.*}} -> tensor<?x?xf32, #graph.dims<n[4:18] - min(n[4:18], 15), n[4:18]>>
// CHECK:         graph.concat {{.*}} -> tensor<?x?xf32, #graph.dims<n[4:18], n[4:18]>>
#n = #graph.dims<n[4:18]>
#nn = #graph.dims<n[4:18], n[4:18]>
func.func @rows() {
  %q = exchange.host_load "q" : tensor<?x2xf32, #n>
  %s = graph.matmul %q, %q transpose_rhs
    : tensor<?x2xf32, #n>, tensor<?x2xf32, #n> -> tensor<?x?xf32, #nn>
  exchange.host_store "s", %s : tensor<?x?xf32, #nn>
  return
}

// -----

// A tensor that is small at its bound stays whole.
// CHECK-LABEL: func.func @small
// CHECK-NEXT:    exchange.host_load
// CHECK-NEXT:    graph.exp
// CHECK-NEXT:    exchange.host_store
#n = #graph.dims<n[0:64]>
func.func @small() {
  %x = exchange.host_load "x" : tensor<?xf32, #n>
  %y = graph.exp %x : tensor<?xf32, #n>
  exchange.host_store "y", %y : tensor<?xf32, #n>
  return
}
