// DEFINE: %{a} = graph-assign-phases{phases=5},graph-place,graph-serialize-batch{count=4}
// DEFINE: %{b} = graph-differentiate,graph-simplify,graph-order-micro-batches,graph-recompute
// DEFINE: %{c} = graph-mirror-phases{phases=5},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{d} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{e} = graph-locate{weights="remote+io=preload+load_tiles=io+storage_tiles=io" activations="remote+io=preload+load_tiles=io+storage_tiles=io" io_tiles=true}
// DEFINE: %{f} = graph-stream-variables,graph-stream-activations,graph-copy-through-io-tiles
// DEFINE: %{g} = graph-schedule-phases{order="batch"}
// RUN: abele-opt %s -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | %count_transfers | filecheck %s

// Five layers in adjacent phases, recomputed, with all transfers and updates on IO tiles. Only the
// joined outputs of the first two layers wait long enough to be stored. Each line below is a count,
// a phase, an op and a slot.
// CHECK:       1 -1 io_copy copy
// CHECK-NEXT:  1 -1 load load
// CHECK-NEXT:  1  0 io_copy copy
// CHECK-NEXT:  1  0 load load
// CHECK-NEXT:  2  1 io_copy copy
// CHECK-NEXT:  1  1 load load
// CHECK-NEXT:  1  1 store store
// CHECK-NEXT:  2  2 io_copy copy
// CHECK-NEXT:  1  2 load load
// CHECK-NEXT:  1  2 store store
// CHECK-NEXT:  1  3 io_copy copy
// CHECK-NEXT:  1  3 load load
// CHECK-NEXT:  1  4 io_copy copy
// CHECK-NEXT:  1  4 store store
// CHECK-NEXT:  3  5 io_copy copy
// CHECK-NEXT:  2  5 load load
// CHECK-NEXT:  1  5 store store
// CHECK-NEXT:  3  6 io_copy copy
// CHECK-NEXT:  2  6 load load
// CHECK-NEXT:  1  6 store store
// CHECK-NEXT:  2  7 io_copy copy
// CHECK-NEXT:  1  7 load load
// CHECK-NEXT:  1  7 store store
// CHECK-NEXT:  1  8 io_copy copy
// CHECK-NEXT:  1  8 store store
// CHECK-NOT:   {{.}}
!w = tensor<1x100x100xf32>
!a = tensor<8x1x100xf32>
#p0 = #graph.placement<phase = 0, device = 0>
#p1 = #graph.placement<phase = 1, device = 0>
#p2 = #graph.placement<phase = 2, device = 0>
#p3 = #graph.placement<phase = 3, device = 0>
#p4 = #graph.placement<phase = 4, device = 0>
graph.variable trainable @w0 : !w = #graph.bound
graph.variable trainable @w1 : !w = #graph.bound
graph.variable trainable @w2 : !w = #graph.bound
graph.variable trainable @w3 : !w = #graph.bound
graph.variable trainable @w4 : !w = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : !a
  %w0 = graph.read @w0 : !w
  %m0 = graph.matmul %x, %w0 {placement = #p0} : !a, !w -> !a
  %r0 = graph.relu %m0 {placement = #p0} : !a
  %w1 = graph.read @w1 : !w
  %m1 = graph.matmul %r0, %w1 {placement = #p1} : !a, !w -> !a
  %r1 = graph.relu %m1 {placement = #p1} : !a
  %w2 = graph.read @w2 : !w
  %m2 = graph.matmul %r1, %w2 {placement = #p2} : !a, !w -> !a
  %r2 = graph.relu %m2 {placement = #p2} : !a
  %w3 = graph.read @w3 : !w
  %m3 = graph.matmul %r2, %w3 {placement = #p3} : !a, !w -> !a
  %r3 = graph.relu %m3 {placement = #p3} : !a
  %w4 = graph.read @w4 : !w
  %m4 = graph.matmul %r3, %w4 {placement = #p4} : !a, !w -> !a
  %r4 = graph.relu %m4 {placement = #p4} : !a
  %abs = graph.abs %r4 {placement = #p4} : !a
  %loss = graph.reduce mean %abs [0, 1, 2] {placement = #p4} : !a -> tensor<1x1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1x1xf32>
  return
}
