// RUN: abele-opt %s -p 'graph-differentiate,graph-recompute{only-marked=true}' | filecheck %s

// The marked %c is computed again, from %b, which is kept. %a has no mark, and stays too.
// CHECK-LABEL: func.func @main
// CHECK:         %b = graph.exp %a : tensor
// CHECK-NEXT:    %c = graph.exp %b : tensor
// CHECK:         %[[C:.+]] = graph.exp %b {recomputed = 0 : i64}
// CHECK-NEXT:    graph.mul %{{.+}}, %[[C]] {backward}
// CHECK-NEXT:    graph.mul %{{.+}}, %b {backward}
// CHECK-NEXT:    %[[DW:.+]] = graph.mul %{{.+}}, %a {backward}
// CHECK-NEXT:    graph.gradient @w, %[[DW]]
graph.variable trainable @w : tensor<1xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<1xf32>
  %w = graph.read @w : tensor<1xf32>
  %s = graph.add %x, %w : tensor<1xf32>
  %a = graph.exp %s : tensor<1xf32>
  %b = graph.exp %a {keep} : tensor<1xf32>
  %c = graph.exp %b {recompute} : tensor<1xf32>
  // No gradient flows back through this second use of the weight.
  %held = graph.stop_gradient %w : tensor<1xf32>
  %loss = graph.add %c, %held : tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}
