// RUN: abele-opt %s -p graph-merge-exchanges | filecheck %s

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
