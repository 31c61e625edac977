// RUN: abele-opt %s --split-input-file -p graph-differentiate,graph-recompute,graph-simplify | filecheck %s

// Gradients read four activations, so there are two segments. %b crosses the cut and is kept, as is
// the last segment. %a is computed again where it is needed, and CSE leaves the copy alone.
// CHECK-LABEL: func.func @chain
// CHECK:         graph.mul %{{.+}}, %d {backward}
// CHECK-NEXT:    graph.mul %{{.+}}, %c {backward}
// CHECK-NEXT:    %[[DB:.+]] = graph.mul %{{.+}}, %b {backward}
// CHECK-NEXT:    %[[S:.+]] = graph.add %x, %w {recomputed = 0 : i64}
// CHECK-NEXT:    %[[A:.+]] = graph.exp %[[S]] {recomputed = 0 : i64}
// CHECK-NEXT:    %[[DW:.+]] = graph.mul %[[DB]], %[[A]] {backward}
// CHECK-NEXT:    graph.gradient @w, %[[DW]]
graph.variable trainable @w : tensor<4xf32> = #graph.bound
func.func @chain() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %w = graph.read @w : tensor<4xf32>
  %s = graph.add %x, %w : tensor<4xf32>
  %a = graph.exp %s : tensor<4xf32>
  %b = graph.exp %a : tensor<4xf32>
  %c = graph.exp %b : tensor<4xf32>
  %d = graph.exp %c : tensor<4xf32>
  %e = graph.neg %d : tensor<4xf32>
  %loss = graph.reduce sum %e [0] : tensor<4xf32> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// One activation makes one segment, which is the last.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     recomputed
graph.variable trainable @w : tensor<1xf32> = #graph.bound
func.func @unchanged() {
  %x = exchange.host_load "x" : tensor<1xf32>
  %w = graph.read @w : tensor<1xf32>
  %s = graph.add %x, %w : tensor<1xf32>
  %loss = graph.tanh %s : tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}
