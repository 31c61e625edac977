// DEFINE: %{a} = graph-assign-phases{phases=5},graph-place,graph-serialize-batch{count=4}
// DEFINE: %{b} = graph-differentiate,graph-simplify,graph-order-micro-batches,graph-recompute
// DEFINE: %{c} = graph-mirror-phases{phases=5},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{d} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{e} = graph-locate{weights="remote+io=preload+load_tiles=io+storage_tiles=io" activations="remote+io=preload+load_tiles=io+storage_tiles=io" io_tiles=true}
// DEFINE: %{f} = graph-stream-variables,graph-stream-activations,graph-copy-through-io-tiles
// DEFINE: %{g} = graph-schedule-phases{order="batch"}
// RUN: abele-opt %s --mlir-print-local-scope -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | grep -E 'func[.]|exchange.(load|store|io_copy)|select %loss_is_finite' \
// RUN:   | filecheck %s

// Five layers in adjacent phases, recomputed, with all transfers and updates on IO tiles. Only the
// joined outputs of the first two layers wait long enough to be stored.
//
// The checks list every transfer in order, and the ops that make those stored values that have no
// name. NEW3 is the updated w3, which stays as it was if the loss is not finite.
// CHECK:      func.func @main

// Phase -1 only preloads w0. Each weight lands on the IO tiles and is copied from there.
// CHECK-NEXT: %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %w0_1 = exchange.io_copy %w0 {placement = #graph.placement<phase = -1, device = 0, slot = copy>

// Phase 0 preloads w1.
// CHECK-NEXT: %w1 = exchange.load @w1 {placement = #graph.placement<phase = 0, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %w1_1 = exchange.io_copy %w1 {placement = #graph.placement<phase = 0, device = 0, slot = copy>

// Phase 1 reads the joined r0 for the last time before phase 7, and stores it. In each phase the
// loads come first, then the copies, then the stores.
// CHECK-NEXT: %w2 = exchange.load @w2 {placement = #graph.placement<phase = 1, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %r0_5 = exchange.io_copy %r0_4 {placement = #graph.placement<phase = 1, device = 0, micro_batch = 3, slot = copy, tiles = io>
// CHECK-NEXT: %w2_1 = exchange.io_copy %w2 {placement = #graph.placement<phase = 1, device = 0, slot = copy>
// CHECK-NEXT: exchange.store %r0_5 to @spill.0 {placement = #graph.placement<phase = 1, device = 0, micro_batch = 3, slot = store, tiles = io>

// Phase 2 does the same with r1, which is next read in phase 6.
// CHECK-NEXT: %w3 = exchange.load @w3 {placement = #graph.placement<phase = 2, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %r1_5 = exchange.io_copy %r1_4 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = copy, tiles = io>
// CHECK-NEXT: %w3_1 = exchange.io_copy %w3 {placement = #graph.placement<phase = 2, device = 0, slot = copy>
// CHECK-NEXT: exchange.store %r1_5 to @spill.1 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = store, tiles = io>

// Phase 3 preloads w4. r2 stays in memory, as phase 5 reads it.
// CHECK-NEXT: %w4 = exchange.load @w4 {placement = #graph.placement<phase = 3, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %w4_1 = exchange.io_copy %w4 {placement = #graph.placement<phase = 3, device = 0, slot = copy>

// Phase 4 updates w4 on the IO tiles, so its gradient is copied and its new value is not. w3 has
// stayed in memory for phase 5.
// CHECK-NEXT: %d_w4_1 = exchange.io_copy %d_w4 {placement = #graph.placement<phase = 4, device = 0, slot = copy, tiles = io>
// CHECK-NEXT: %[[NEW4:.+]] = graph.select %loss_is_finite, %{{.+}}, %w4 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW4]] to @w4 {placement = #graph.placement<phase = 4, device = 0, slot = store, tiles = io>

// Phase 5 updates w3, and preloads the input and the weight of layer 2.
// CHECK-NEXT: %r1_6 = exchange.load @spill.1 {placement = #graph.placement<phase = 5, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %w2_2 = exchange.load @w2 {placement = #graph.placement<phase = 5, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %d_w3_1 = exchange.io_copy %d_w3 {placement = #graph.placement<phase = 5, device = 0, slot = copy, tiles = io>
// CHECK-NEXT: %r1_7 = exchange.io_copy %r1_6 {placement = #graph.placement<phase = 5, device = 0, slot = copy>
// CHECK-NEXT: %w2_3 = exchange.io_copy %w2_2 {placement = #graph.placement<phase = 5, device = 0, slot = copy>
// CHECK-NEXT: %[[NEW3:.+]] = graph.select %loss_is_finite, %{{.+}}, %w3 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW3]] to @w3 {placement = #graph.placement<phase = 5, device = 0, slot = store, tiles = io>

// Phase 6 updates w2, and preloads the input and the weight of layer 1.
// CHECK-NEXT: %r0_6 = exchange.load @spill.0 {placement = #graph.placement<phase = 6, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %w1_2 = exchange.load @w1 {placement = #graph.placement<phase = 6, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %d_w2_1 = exchange.io_copy %d_w2 {placement = #graph.placement<phase = 6, device = 0, slot = copy, tiles = io>
// CHECK-NEXT: %r0_7 = exchange.io_copy %r0_6 {placement = #graph.placement<phase = 6, device = 0, slot = copy>
// CHECK-NEXT: %w1_3 = exchange.io_copy %w1_2 {placement = #graph.placement<phase = 6, device = 0, slot = copy>
// CHECK-NEXT: %[[NEW2:.+]] = graph.select %loss_is_finite, %{{.+}}, %w2_2 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW2]] to @w2 {placement = #graph.placement<phase = 6, device = 0, slot = store, tiles = io>

// Phase 7 updates w1, and preloads w0. The input of layer 0 comes from the host.
// CHECK-NEXT: %w0_2 = exchange.load @w0 {placement = #graph.placement<phase = 7, device = 0, slot = load, tiles = io>
// CHECK-NEXT: %d_w1_1 = exchange.io_copy %d_w1 {placement = #graph.placement<phase = 7, device = 0, slot = copy, tiles = io>
// CHECK-NEXT: %w0_3 = exchange.io_copy %w0_2 {placement = #graph.placement<phase = 7, device = 0, slot = copy>
// CHECK-NEXT: %[[NEW1:.+]] = graph.select %loss_is_finite, %{{.+}}, %w1_2 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW1]] to @w1 {placement = #graph.placement<phase = 7, device = 0, slot = store, tiles = io>

// Phase 8 updates w0.
// CHECK-NEXT: %d_w0_1 = exchange.io_copy %d_w0 {placement = #graph.placement<phase = 8, device = 0, slot = copy, tiles = io>
// CHECK-NEXT: %[[NEW0:.+]] = graph.select %loss_is_finite, %{{.+}}, %w0_2 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW0]] to @w0 {placement = #graph.placement<phase = 8, device = 0, slot = store, tiles = io>
// CHECK-NEXT: func.return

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
