// DEFINE: %{a} = graph-assign-phases{phases=9},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=9},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand"}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | %count_transfers | filecheck %s

// Five layers two phases apart. An output stays in memory for the next layer, and each
// micro-batch's is stored on demand after that. Each line below is a count, a phase, an op and a
// slot.
// CHECK:       1 -1 load load
// CHECK-NEXT:  4  0 store compute
// CHECK-NEXT:  1  1 load load
// CHECK-NEXT:  4  2 store compute
// CHECK-NEXT:  1  3 load load
// CHECK-NEXT:  4  4 store compute
// CHECK-NEXT:  1  5 load load
// CHECK-NEXT:  4  6 store compute
// CHECK-NEXT:  1  7 load load
// CHECK-NEXT:  1  8 store store
// CHECK-NEXT:  1  9 load load
// CHECK-NEXT:  4 10 load compute
// CHECK-NEXT:  1 10 store store
// CHECK-NEXT:  1 11 load load
// CHECK-NEXT:  4 12 load compute
// CHECK-NEXT:  1 12 store store
// CHECK-NEXT:  1 13 load load
// CHECK-NEXT:  4 14 load compute
// CHECK-NEXT:  1 14 store store
// CHECK-NEXT:  1 15 load load
// CHECK-NEXT:  4 16 load compute
// CHECK-NEXT:  1 16 store store
// CHECK-NOT:   {{.}}
!w = tensor<1x100x100xf32>
!a = tensor<1x8x100xf32>
#p0 = #graph.placement<phase = 0, device = 0>
#p2 = #graph.placement<phase = 2, device = 0>
#p4 = #graph.placement<phase = 4, device = 0>
#p6 = #graph.placement<phase = 6, device = 0>
#p8 = #graph.placement<phase = 8, device = 0>
graph.variable trainable @w0 : !w = #graph.bound
graph.variable trainable @w1 : !w = #graph.bound
graph.variable trainable @w2 : !w = #graph.bound
graph.variable trainable @w3 : !w = #graph.bound
graph.variable trainable @w4 : !w = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<8x100xf32>
  %w0 = graph.read @w0 : !w
  %m0 = graph.matmul %x, %w0 {placement = #p0} : tensor<8x100xf32>, !w -> !a
  %r0 = graph.relu %m0 {placement = #p0} : !a
  %w1 = graph.read @w1 : !w
  %m1 = graph.matmul %r0, %w1 {placement = #p2} : !a, !w -> !a
  %r1 = graph.relu %m1 {placement = #p2} : !a
  %w2 = graph.read @w2 : !w
  %m2 = graph.matmul %r1, %w2 {placement = #p4} : !a, !w -> !a
  %r2 = graph.relu %m2 {placement = #p4} : !a
  %w3 = graph.read @w3 : !w
  %m3 = graph.matmul %r2, %w3 {placement = #p6} : !a, !w -> !a
  %r3 = graph.relu %m3 {placement = #p6} : !a
  %w4 = graph.read @w4 : !w
  %m4 = graph.matmul %r3, %w4 {placement = #p8} : !a, !w -> !a
  %r4 = graph.relu %m4 {placement = #p8} : !a
  %abs = graph.abs %r4 {placement = #p8} : !a
  %loss = graph.reduce mean %abs [0, 1, 2] {placement = #p8} : !a -> tensor<1x1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1x1xf32>
  return
}
