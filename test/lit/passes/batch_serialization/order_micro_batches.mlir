// RUN: abele-opt %s --split-input-file -p graph-order-micro-batches | filecheck %s --check-prefixes CHECK,ISOMORPHIC
// RUN: abele-opt %s --split-input-file -p 'graph-order-micro-batches{schedule=scheduler}' | filecheck %s --check-prefixes CHECK,SCHEDULER

// The first micro-batch's backward work moves before the second's forward work. What waits for
// the last micro-batch follows all of it, or under `scheduler` only the op that it reads.
// CHECK-LABEL:     func.func @main(%x0
// CHECK-NEXT:        %a0 = graph.exp %x0
// CHECK-NEXT:        %b0 = graph.neg %a0
// CHECK-NEXT:        %c0 = graph.tanh %b0
// CHECK-NEXT:        %a1 = graph.exp %x1
// CHECK-NEXT:        %b1 = graph.neg %a1
// SCHEDULER-NEXT:    %sum = graph.add %b0, %b1
// CHECK-NEXT:        %c1 = graph.tanh %b1
// ISOMORPHIC-NEXT:   %sum = graph.add %b0, %b1
// CHECK-NEXT:        func.return
!t = tensor<4xf32>
#first = #graph.placement<micro_batch = 0>
#second = #graph.placement<micro_batch = 1>
func.func @main(%x0: !t, %x1: !t) -> (!t, !t, !t) {
  %a0 = graph.exp %x0 {placement = #first} : !t
  %a1 = graph.exp %x1 {placement = #second} : !t
  %b0 = graph.neg %a0 {placement = #first, backward} : !t
  %b1 = graph.neg %a1 {placement = #second, backward} : !t
  %sum = graph.add %b0, %b1 {backward} : !t
  %c0 = graph.tanh %b0 {placement = #first, backward} : !t
  %c1 = graph.tanh %b1 {placement = #second, backward} : !t
  return %sum, %c0, %c1 : !t, !t, !t
}

// -----

// Micro-batches take turns within each phase, so work in two phases does not change.
// CHECK-LABEL: func.func @main(%y0
// CHECK-NEXT:    %a0 = graph.exp %y0
// CHECK-NEXT:    %a1 = graph.exp %y1
// CHECK-NEXT:    %b0 = graph.neg %a0
// CHECK-NEXT:    %b1 = graph.neg %a1
// CHECK-NEXT:    func.return
!t = tensor<4xf32>
func.func @main(%y0: !t, %y1: !t) -> (!t, !t) {
  %a0 = graph.exp %y0 {placement = #graph.placement<phase = 0, micro_batch = 0>} : !t
  %a1 = graph.exp %y1 {placement = #graph.placement<phase = 0, micro_batch = 1>} : !t
  %b0 = graph.neg %a0 {placement = #graph.placement<phase = 1, micro_batch = 0>} : !t
  %b1 = graph.neg %a1 {placement = #graph.placement<phase = 1, micro_batch = 1>} : !t
  return %b0, %b1 : !t, !t
}
