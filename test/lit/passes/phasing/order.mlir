// RUN: abele-opt %s --mlir-print-local-scope --split-input-file --verify-diagnostics -p 'graph-order-phases{stages=2}' | filecheck %s

// Ops are sorted by phase. A copy to the other stage and an update have slots of their own.
// CHECK-LABEL: func.func @sorted
// CHECK-NEXT:    %a = graph.exp %x {placement = #graph.placement<phase = 0, device = 0, slot = compute>}
// CHECK-NEXT:    %near = exchange.device_copy {{.*}}phase = 0, slot = compute>
// CHECK-NEXT:    %far = exchange.device_copy {{.*}}phase = 0, slot = copy>
// CHECK-NEXT:    %late = graph.neg %x {placement = #graph.placement<phase = 1, slot = compute>}
// CHECK-NEXT:    %new = graph.add %far, %late {{.*}}phase = 1, slot = optimizer>
!t = tensor<4xf32>
func.func @sorted(%x: !t) -> (!t, !t) {
  %late = graph.neg %x {placement = #graph.placement<phase = 1>} : !t
  %a = graph.exp %x {placement = #graph.placement<phase = 0, device = 0>} : !t
  %near = exchange.device_copy %a to 2 {placement = #graph.placement<phase = 0>} : !t
  %far = exchange.device_copy %a to 1 {placement = #graph.placement<phase = 0>} : !t
  %new = graph.add %far, %late {update} : !t
  return %near, %new : !t, !t
}

// -----

// CHECK-LABEL: func.func @no_phases
// CHECK-NEXT:    %a = graph.exp %x : tensor<4xf32>
func.func @no_phases(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x : tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

// CHECK: graph.assign is in phase 1, but the update from accumulated gradients follows all phases
graph.variable @w : tensor<4xf32> = #graph.bound
func.func @phase_in_the_update(%x: tensor<4xf32>, %is_due: i1) {
  %a = graph.exp %x {placement = #graph.placement<phase = 0>} : tensor<4xf32>
  scf.if %is_due {
    graph.assign @w, %a {placement = #graph.placement<phase = 1>} : tensor<4xf32>
  } {update}
  return
}
