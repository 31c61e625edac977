// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-place | filecheck %s

// An op takes the place of its nearest placed neighbour, and a producer wins over a user.
// CHECK-LABEL: func.func @between
// CHECK-NEXT:    %a = graph.neg %x {placement = #graph.placement<phase = 3, device = 1>}
// CHECK-NEXT:    %b = graph.exp %a {placement = #graph.placement<phase = 3, device = 1>}
// CHECK-NEXT:    %c = graph.abs %b {placement = #graph.placement<phase = 3, device = 1>}
// CHECK-NEXT:    %d = graph.sin %c {placement = #graph.placement<phase = 3, device = 0>}
func.func @between(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = graph.neg %x : tensor<2xf32>
  %b = graph.exp %a {placement = #graph.placement<phase = 3, device = 1>} : tensor<2xf32>
  %c = graph.abs %b : tensor<2xf32>
  %d = graph.sin %c {placement = #graph.placement<device = 0>} : tensor<2xf32>
  return %d : tensor<2xf32>
}

// -----

// A variable lives on the lowest device that uses it.
// CHECK-LABEL: func.func @shared
// CHECK-NEXT:    graph.read @w {placement = #graph.placement<device = 1>}
graph.variable @w : tensor<2xf32> = #graph.bound
func.func @shared() -> tensor<2xf32> {
  %w = graph.read @w : tensor<2xf32>
  %a = graph.exp %w {placement = #graph.placement<device = 2>} : tensor<2xf32>
  %b = graph.add %a, %w {placement = #graph.placement<device = 1>} : tensor<2xf32>
  return %b : tensor<2xf32>
}

// -----

// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     placement
func.func @unchanged(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = graph.neg %x : tensor<2xf32>
  return %a : tensor<2xf32>
}
