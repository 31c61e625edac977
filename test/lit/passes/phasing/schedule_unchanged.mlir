// RUN: abele-opt %s -p graph-schedule-phases | filecheck %s
// RUN: abele-opt %s -p 'graph-schedule-phases{order=batch}' | filecheck %s
// RUN: abele-opt %s -p 'graph-schedule-phases{order="batch-clustered-io"}' | filecheck %s

// Ops of one slot keep their order, and %late stays behind the later phase that it depends on.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %b = graph.neg %x
// CHECK-NEXT:    %a = graph.exp %x
// CHECK-NEXT:    %sum = graph.add %a, %b
// CHECK-NEXT:    %late = graph.tanh %sum
// CHECK-NEXT:    return %late
!t = tensor<4xf32>
#first = #graph.placement<phase = 0, slot = compute>
func.func @unchanged(%x: !t) -> !t {
  %b = graph.neg %x {placement = #first} : !t
  %a = graph.exp %x {placement = #first} : !t
  %sum = graph.add %a, %b {placement = #graph.placement<phase = 1, slot = compute>} : !t
  %late = graph.tanh %sum {placement = #first} : !t
  return %late : !t
}
