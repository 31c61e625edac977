// DEFINE: %{a} = graph-assign-phases{phases=17},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=17},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand+load_tiles=io" io_tiles=true}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-copy-through-io-tiles
// DEFINE: %{h} = graph-schedule-phases
// RUN: abele-opt %s -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g},%{h}' \
// RUN:   | %count_transfers | filecheck %s

// Five layers four phases apart, so that nothing stays in memory between them. Each activation
// passes through the IO tiles on both ways. Each line below is a count, a phase, an op and a slot.
// CHECK:       1 -1 load load
// CHECK-NEXT:  8  0 io_copy compute
// CHECK-NEXT:  8  0 store compute
// CHECK-NEXT:  1  3 load load
// CHECK-NEXT:  8  4 io_copy compute
// CHECK-NEXT:  4  4 load compute
// CHECK-NEXT:  4  4 store compute
// CHECK-NEXT:  1  7 load load
// CHECK-NEXT:  8  8 io_copy compute
// CHECK-NEXT:  4  8 load compute
// CHECK-NEXT:  4  8 store compute
// CHECK-NEXT:  1 11 load load
// CHECK-NEXT:  8 12 io_copy compute
// CHECK-NEXT:  4 12 load compute
// CHECK-NEXT:  4 12 store compute
// CHECK-NEXT:  1 15 load load
// CHECK-NEXT:  8 16 io_copy compute
// CHECK-NEXT:  4 16 load compute
// CHECK-NEXT:  4 16 store compute
// CHECK-NEXT:  1 16 store store
// CHECK-NEXT:  1 19 load load
// CHECK-NEXT: 16 20 io_copy compute
// CHECK-NEXT: 12 20 load compute
// CHECK-NEXT:  4 20 store compute
// CHECK-NEXT:  1 20 store store
// CHECK-NEXT:  1 23 load load
// CHECK-NEXT: 16 24 io_copy compute
// CHECK-NEXT: 12 24 load compute
// CHECK-NEXT:  4 24 store compute
// CHECK-NEXT:  1 24 store store
// CHECK-NEXT:  1 27 load load
// CHECK-NEXT: 16 28 io_copy compute
// CHECK-NEXT: 12 28 load compute
// CHECK-NEXT:  4 28 store compute
// CHECK-NEXT:  1 28 store store
// CHECK-NEXT:  1 31 load load
// CHECK-NEXT: 12 32 io_copy compute
// CHECK-NEXT: 12 32 load compute
// CHECK-NEXT:  1 32 store store
// CHECK-NOT:   {{.}}
!w = tensor<1x100x100xf32>
!a = tensor<1x8x100xf32>
#p0 = #graph.placement<phase = 0, device = 0>
#p4 = #graph.placement<phase = 4, device = 0>
#p8 = #graph.placement<phase = 8, device = 0>
#p12 = #graph.placement<phase = 12, device = 0>
#p16 = #graph.placement<phase = 16, device = 0>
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
  %m1 = graph.matmul %r0, %w1 {placement = #p4} : !a, !w -> !a
  %r1 = graph.relu %m1 {placement = #p4} : !a
  %w2 = graph.read @w2 : !w
  %m2 = graph.matmul %r1, %w2 {placement = #p8} : !a, !w -> !a
  %r2 = graph.relu %m2 {placement = #p8} : !a
  %w3 = graph.read @w3 : !w
  %m3 = graph.matmul %r2, %w3 {placement = #p12} : !a, !w -> !a
  %r3 = graph.relu %m3 {placement = #p12} : !a
  %w4 = graph.read @w4 : !w
  %m4 = graph.matmul %r3, %w4 {placement = #p16} : !a, !w -> !a
  %r4 = graph.relu %m4 {placement = #p16} : !a
  %abs = graph.abs %r4 {placement = #p16} : !a
  %loss = graph.reduce mean %abs [0, 1, 2] {placement = #p16} : !a -> tensor<1x1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1x1xf32>
  return
}
