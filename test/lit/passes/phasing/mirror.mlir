// RUN: abele-opt %s --mlir-print-local-scope -p 'graph-mirror-phases{phases=3}' | filecheck %s

// Forward work does not move. The sum follows its later part, and the update goes to the weight's
// device, one phase on.
// CHECK:      %y = graph.mul %x, %w {placement = #graph.placement<phase = 0, device = 0>}
// CHECK-NEXT: %a = graph.exp %y {placement = #graph.placement<phase = 2, device = 0>, backward}
// CHECK-NEXT: %r = graph.mul %x, %w {placement = #graph.placement<phase = 4, device = 0>, recomputed
// CHECK-NEXT: %b = graph.mul %a, %r {placement = #graph.placement<phase = 4, device = 0>, backward}
// CHECK-NEXT: %sum = graph.add %a, %b {placement = #graph.placement<phase = 4, device = 1>, backward}
// CHECK-NEXT: graph.gradient @w, %sum {placement = #graph.placement<phase = 5, device = 0>, backward}
!t = tensor<4xf32>
#first = #graph.placement<phase = 0, device = 0>
#second = #graph.placement<phase = 1, device = 1>
#last = #graph.placement<phase = 2, device = 0>
graph.variable trainable @w : !t = #graph.bound
func.func @main(%x: !t) {
  %w = graph.read @w {placement = #first} : !t
  %y = graph.mul %x, %w {placement = #first} : !t
  %a = graph.exp %y {placement = #last, backward} : !t
  %r = graph.mul %x, %w {placement = #first, recomputed = 0} : !t
  %b = graph.mul %a, %r {placement = #first, backward} : !t
  %sum = graph.add %a, %b {placement = #second, backward} : !t
  graph.gradient @w, %sum {placement = #second, backward} : !t
  return
}
