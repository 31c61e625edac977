// RUN: abele-opt %s --mlir-print-local-scope -p 'graph-serialize-batch{method=loop}' | filecheck %s

// The rows of all sequences are cut at an open stride, and joined on an axis of whole examples.
// CHECK-LABEL: func.func @main
// CHECK:         scf.for
// CHECK:           graph.dynamic_slice %x
// CHECK:           graph.matmul {{.*}} -> tensor<?x5xf32, #graph.dims<2 * n[0:8]>>
// CHECK:           graph.dynamic_update {{.*}}tensor<4x?x5xf32, #graph.dims<n[0:8]>>
// CHECK:         graph.reshape {{.*}} -> tensor<?x5xf32, #graph.dims<4 * n[0:8]>>
#n = #graph.dims<n[0:8]>
#rows = #graph.dims<4 * n[0:8]>
graph.variable frozen @w : tensor<3x5xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<4x?x3xf32, #n>
  %w = graph.read @w : tensor<3x5xf32>
  %rows = graph.reshape %x : tensor<4x?x3xf32, #n> -> tensor<?x3xf32, #rows>
  %y = graph.matmul %rows, %w : tensor<?x3xf32, #rows>, tensor<3x5xf32> -> tensor<?x5xf32, #rows>
  exchange.host_store "y", %y : tensor<?x5xf32, #rows>
  return
}
