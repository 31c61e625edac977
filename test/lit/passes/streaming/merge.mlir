// RUN: abele-opt %s --mlir-print-local-scope -p graph-merge-exchanges | filecheck %s

// A phase's end does not part two transfers, and the constant steps aside.
// CHECK:      %one = graph.constant
// CHECK-NEXT: %[[A:.+]] = exchange.multi attributes {placement = #graph.placement<phase = 1>}
// CHECK-NEXT:   exchange.store %x to @b
// CHECK-NEXT:   exchange.load @b row 1
// CHECK-NEXT:   exchange.yield
// CHECK-NEXT: }
// These stay single: one needs a member's result, one is a micro-batch's, and one follows work.
// CHECK-NEXT: exchange.store %[[A]] to @b
// CHECK-NEXT: %c = exchange.load @b
// CHECK-NEXT: %d = graph.add %c, %one
// CHECK-NEXT: exchange.store %x to @b
// CHECK-NEXT: return
!t = tensor<4xf32>
exchange.buffer @b rows 2 : !t
func.func @main(%x: !t) -> !t {
  exchange.store %x to @b {placement = #graph.placement<phase = 0>} : !t
  %one = graph.constant 1.0 : !t
  %a = exchange.load @b row 1 {placement = #graph.placement<phase = 1>} : !t
  exchange.store %a to @b : !t
  %c = exchange.load @b {placement = #graph.placement<micro_batch = 0>} : !t
  %d = graph.add %c, %one : !t
  exchange.store %x to @b {placement = #graph.placement<micro_batch = 0>} : !t
  return %d : !t
}

// Nothing changes: each load may find what the store before it writes, and a micro-batch's transfer
// stays ahead of what opens the next phase.
// CHECK-LABEL: @apart
// CHECK-NOT:   exchange.multi
func.func private @apart(%x: !t, %row: tensor<i64>) -> (!t, !t, !t, !t) {
  exchange.store %x to @b row 1 : !t
  %same = exchange.load @b row 1 : !t
  exchange.store %same to @b plus (%row : tensor<i64>) : !t
  %fixed = exchange.load @b : !t
  exchange.store %fixed to @b : !t
  %any = exchange.load @b plus (%row : tensor<i64>) : !t
  exchange.store %x to @b {placement = #graph.placement<phase = 0, micro_batch = 1>} : !t
  %opening = graph.constant 1.0 {placement = #graph.placement<phase = 4>} : !t
  %next = exchange.load @b row 1 {placement = #graph.placement<phase = 4, micro_batch = 0>} : !t
  return %same, %fixed, %any, %next : !t, !t, !t, !t
}
