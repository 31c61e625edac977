// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-stream-activations | filecheck %s

// %a is stored once, after its last near use, and loaded for each far one. %b is never loaded, and
// so is not stored.
// CHECK:      exchange.buffer @spill.0 rows 1 : tensor<4xf32> {spill}
// CHECK-NEXT: func.func @phased
// CHECK-NEXT:   %a = graph.exp
// CHECK-NEXT:   %b = graph.neg %a
// CHECK-NEXT:   exchange.store %a to @spill.0 {placement = #graph.placement<phase = 2, slot = store>}
// CHECK-NEXT:   %c = graph.abs %b
// CHECK-NEXT:   %[[A:.+]] = exchange.load @spill.0 {placement = #graph.placement<phase = 4, slot = load>}
// CHECK-NEXT:   %d = graph.add %c, %[[A]]
// CHECK-NEXT:   %[[AGAIN:.+]] = exchange.load @spill.0 {placement = #graph.placement<phase = 8, slot = load>}
// CHECK-NEXT:   %e = graph.add %d, %[[AGAIN]]
!t = tensor<4xf32>
#remote = #graph.location<"remote">
func.func @phased(%x: !t) -> !t {
  %a = graph.exp %x {placement = #graph.placement<phase = 0>, location = #remote} : !t
  %b = graph.neg %a {placement = #graph.placement<phase = 2>, location = #remote} : !t
  %c = graph.abs %b {placement = #graph.placement<phase = 4>} : !t
  %d = graph.add %c, %a {placement = #graph.placement<phase = 5>} : !t
  %e = graph.add %d, %a {placement = #graph.placement<phase = 9>} : !t
  return %e : !t
}

// -----

// Without phases, what lasts from the forward work to the backward work is stored.
// CHECK-LABEL: func.func @unphased
// CHECK:         %b = graph.neg %a
// CHECK-NEXT:    exchange.store %a to @spill.0
// CHECK-NEXT:    %c = graph.abs %b
// CHECK-NEXT:    %[[A:.+]] = exchange.load @spill.0
// CHECK-NEXT:    graph.mul %c, %[[A]]
!t = tensor<4xf32>
func.func @unphased(%x: !t) -> !t {
  %a = graph.exp %x {location = #graph.location<"remote">} : !t
  %b = graph.neg %a : !t
  %c = graph.abs %b {backward} : !t
  %d = graph.mul %c, %a {backward} : !t
  return %d : !t
}
