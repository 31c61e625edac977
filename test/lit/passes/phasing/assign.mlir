// RUN: abele-opt %s --mlir-print-local-scope --split-input-file --verify-diagnostics -p 'graph-assign-phases{phases=3 stages=2}' | filecheck %s
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-assign-phases | filecheck %s --check-prefix OFF

// Each phase gets an equal share of the weights, and the two stages take turns. A read goes where
// it is first needed.
// CHECK-LABEL: func.func @shares
// CHECK:         %a = graph.add %x, %u {placement = #graph.placement<phase = 0, device = 0>}
// CHECK-NEXT:    %b = graph.exp %a {placement = #graph.placement<phase = 0, device = 0>}
// CHECK-NEXT:    %v = graph.read @v {placement = #graph.placement<phase = 1>}
// CHECK-NEXT:    %c = graph.add %b, %v {placement = #graph.placement<phase = 1, device = 1>}
// CHECK-NEXT:    %w = graph.read @w {placement = #graph.placement<phase = 2>}
// CHECK-NEXT:    %d = graph.add %c, %w {placement = #graph.placement<phase = 2, device = 0>}
// OFF-NOT: phase =
!t = tensor<4xf32>
graph.variable @u : !t = #graph.bound
graph.variable @v : !t = #graph.bound
graph.variable @w : !t = #graph.bound
func.func @shares(%x: !t) -> !t {
  %u = graph.read @u : !t
  %v = graph.read @v : !t
  %w = graph.read @w : !t
  %a = graph.add %x, %u : !t
  %b = graph.exp %a : !t
  %c = graph.add %b, %v : !t
  %d = graph.add %c, %w : !t
  return %d : !t
}

// -----

// A stated phase stays, unless an operand comes later. A stated device waits for its turn.
// CHECK-LABEL: func.func @stated
// CHECK-NEXT:    %a = graph.exp %x {placement = #graph.placement<phase = 1, device = 1>}
// CHECK-NEXT:    %b = graph.neg %a {placement = #graph.placement<phase = 1, device = 1>}
// CHECK-NEXT:    %c = graph.abs %b {placement = #graph.placement<phase = 2, device = 2>}
!t = tensor<4xf32>
func.func @stated(%x: !t) -> !t {
  %a = graph.exp %x {placement = #graph.placement<phase = 1>} : !t
  %b = graph.neg %a {placement = #graph.placement<phase = 0>} : !t
  %c = graph.abs %b {placement = #graph.placement<device = 2>} : !t
  return %c : !t
}

// -----

// CHECK: graph.exp is in phase 3, but the phases are 0 to 2
func.func @too_late(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x {placement = #graph.placement<phase = 3>} : tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

// CHECK: graph.exp is in phase -1, but the phases are 0 to 2
func.func @negative(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x {placement = #graph.placement<phase = -1>} : tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

// CHECK: graph.exp is in phase 1 on device 2, which differ modulo 2 stages
func.func @wrong_stage(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x {placement = #graph.placement<phase = 1, device = 2>} : tensor<4xf32>
  return %a : tensor<4xf32>
}

// -----

// CHECK: graph.neg runs on device 1, whose next turn is phase 3, but there are 3 phases
func.func @no_turn_left(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x {placement = #graph.placement<phase = 2>} : tensor<4xf32>
  %b = graph.neg %a {placement = #graph.placement<device = 1>} : tensor<4xf32>
  return %b : tensor<4xf32>
}
