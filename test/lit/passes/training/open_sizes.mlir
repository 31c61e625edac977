// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-weigh-loss,graph-differentiate | filecheck %s

// A mean over an open count weighs by that count, and its gradient never divides by 0.
// CHECK-LABEL: func.func @mean
// CHECK:         %[[COUNT:.+]] = graph.sizes #graph.dims<4 * n[0:8]>
// CHECK-NEXT:    %[[WEIGHT:.+]] = graph.cast %[[COUNT]]
// CHECK-NEXT:    exchange.host_store "loss.weight", %[[WEIGHT]]
// CHECK:         graph.sizes #graph.dims<max(4 * n[0:8], 1)>
// CHECK:         graph.gradient @w
#n = #graph.dims<n[0:8]>
graph.variable trainable @w : tensor<4xf32> = #graph.bound
func.func @mean() {
  %x = exchange.host_load "x" : tensor<?x4xf32, #n>
  %w = graph.read @w : tensor<4xf32>
  %y = graph.mul %x, %w : tensor<?x4xf32, #n>, tensor<4xf32> -> tensor<?x4xf32, #n>
  %loss = graph.reduce mean %y [0, 1] : tensor<?x4xf32, #n> -> tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}

// -----

// The gradient of a table's first rows is padded to the table's static shape.
// CHECK-LABEL: func.func @positions
// CHECK:         %[[WHOLE:.+]] = graph.concat {{.*}}#graph.dims<8 - n[0:8]>> -> tensor<8xf32>
// CHECK-NEXT:    graph.gradient @w, %[[WHOLE]]
#n = #graph.dims<n[0:8]>
graph.variable trainable @w : tensor<8xf32> = #graph.bound
func.func @positions() {
  %x = exchange.host_load "x" : tensor<?xf32, #n>
  %w = graph.read @w : tensor<8xf32>
  %first = graph.slice %w from [0] by [1] : tensor<8xf32> -> tensor<?xf32, #n>
  %y = graph.mul %x, %first : tensor<?xf32, #n>
  %loss = graph.reduce sum %y [0] : tensor<?xf32, #n> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}
