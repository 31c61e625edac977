// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-stream-variables | filecheck %s

// Phases 0 and 2 share a load. Phase 5 needs another, and makes the view anew.
// CHECK:      graph.variable remote @w : tensor<2x2xf32> = #graph.bound{{$}}
// CHECK:      %[[W:.+]] = exchange.load @w {placement = #graph.placement<phase = -1, slot = load>}
// CHECK-NEXT: %a = graph.add %x, %[[W]]
// CHECK-NEXT: %b = graph.add %a, %[[W]]
// CHECK-NEXT: %[[AGAIN:.+]] = exchange.load @w {placement = #graph.placement<phase = 4, slot = load>}
// CHECK-NEXT: %[[T:.+]] = graph.transpose %[[AGAIN]]
// CHECK-NEXT: %c = graph.add %b, %[[T]]
// CHECK-NEXT: exchange.store %c to @w {placement = #graph.placement<phase = 5, slot = store>}
!t = tensor<2x2xf32>
graph.variable @w : !t = #graph.bound {location = #graph.location<"remote">}
func.func @preloaded(%x: !t) {
  %w = graph.read @w : !t
  %t = graph.transpose %w [1, 0] : !t -> !t
  %a = graph.add %x, %w {placement = #graph.placement<phase = 0>} : !t
  %b = graph.add %a, %w {placement = #graph.placement<phase = 2>} : !t
  %c = graph.add %b, %t {placement = #graph.placement<phase = 5>} : !t
  graph.assign @w, %c {placement = #graph.placement<phase = 5>} : !t
  return
}

// -----

// With no gap each phase would load. But the last reads the old value, so that one stays.
// CHECK-LABEL: func.func @read_after_the_write
// CHECK-NEXT:    exchange.load @w {placement = #graph.placement<phase = 0, slot = compute>}
// CHECK-NEXT:    graph.add
// CHECK-NEXT:    %[[OLD:.+]] = exchange.load @w {placement = #graph.placement<phase = 1, slot = compute>}
// CHECK-NEXT:    exchange.store %a to @w
// CHECK-NEXT:    graph.add %a, %[[OLD]]
!t = tensor<4xf32>
graph.variable @w : !t = #graph.bound {location = #graph.location<"remote+io=on-demand+gap=0">}
func.func @read_after_the_write(%x: !t) -> !t {
  %w = graph.read @w : !t
  %a = graph.add %x, %w {placement = #graph.placement<phase = 0>} : !t
  graph.assign @w, %a {placement = #graph.placement<phase = 1>} : !t
  %b = graph.add %a, %w {placement = #graph.placement<phase = 9>} : !t
  return %b : !t
}

// -----

// CHECK-LABEL: func.func @resident
// CHECK-NEXT:    graph.read @w
graph.variable @w : tensor<4xf32> = #graph.bound
func.func @resident() -> tensor<4xf32> {
  %w = graph.read @w : tensor<4xf32>
  return %w : tensor<4xf32>
}
