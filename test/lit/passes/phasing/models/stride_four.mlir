// DEFINE: %{a} = graph-assign-phases{phases=17},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=17},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand+load_tiles=io" io_tiles=true}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-copy-through-io-tiles
// DEFINE: %{h} = graph-schedule-phases
// RUN: abele-opt %s --mlir-print-local-scope -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g},%{h}' \
// RUN:   | grep -E 'func[.]|exchange.(load|store|io_copy)|select %loss_is_finite|dynamic_slice %x' \
// RUN:   | filecheck %s

// Five layers four phases apart, so that nothing stays in memory between them. Each activation
// passes through the IO tiles on both ways.
//
// The checks list every transfer in order, and the ops that make those stored values that have no
// name. NEW3 is the updated w3, which stays as it was if the loss is not finite.
// CHECK:      func.func @main

// Layer 0, in phase 0, stores each micro-batch's slice of the input and its output r0. Weights are
// preloaded a phase ahead, straight onto the compute tiles.
// CHECK-NEXT: %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load>
// CHECK-NEXT: %[[X0:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 0
// CHECK-NEXT: %[[X_IO0:.+]] = exchange.io_copy %[[X0]] {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %[[X_IO0]] to @spill.0 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_1 = exchange.io_copy %r0 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r0_1 to @spill.1 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %[[X1:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 1
// CHECK-NEXT: %[[X_IO1:.+]] = exchange.io_copy %[[X1]] {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %[[X_IO1]] to @spill.2 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_3 = exchange.io_copy %r0_2 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r0_3 to @spill.3 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %[[X2:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 2
// CHECK-NEXT: %[[X_IO2:.+]] = exchange.io_copy %[[X2]] {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %[[X_IO2]] to @spill.4 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_5 = exchange.io_copy %r0_4 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r0_5 to @spill.5 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %[[X3:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 3
// CHECK-NEXT: %[[X_IO3:.+]] = exchange.io_copy %[[X3]] {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %[[X_IO3]] to @spill.6 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r0_7 = exchange.io_copy %r0_6 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r0_7 to @spill.7 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute, tiles = io>

// Layer 1, in phase 4, loads r0 and stores r1.
// CHECK-NEXT: %w1 = exchange.load @w1 {placement = #graph.placement<phase = 3, device = 0, slot = load>
// CHECK-NEXT: %r0_8 = exchange.load @spill.1 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_9 = exchange.io_copy %r0_8 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r1_1 = exchange.io_copy %r1 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r1_1 to @spill.8 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_10 = exchange.load @spill.3 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_11 = exchange.io_copy %r0_10 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r1_3 = exchange.io_copy %r1_2 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r1_3 to @spill.9 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_12 = exchange.load @spill.5 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_13 = exchange.io_copy %r0_12 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r1_5 = exchange.io_copy %r1_4 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r1_5 to @spill.10 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_14 = exchange.load @spill.7 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r0_15 = exchange.io_copy %r0_14 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r1_7 = exchange.io_copy %r1_6 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r1_7 to @spill.11 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute, tiles = io>

// Layer 2, in phase 8, loads r1 and stores r2.
// CHECK-NEXT: %w2 = exchange.load @w2 {placement = #graph.placement<phase = 7, device = 0, slot = load>
// CHECK-NEXT: %r1_8 = exchange.load @spill.8 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r1_9 = exchange.io_copy %r1_8 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r2_1 = exchange.io_copy %r2 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r2_1 to @spill.12 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r1_10 = exchange.load @spill.9 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r1_11 = exchange.io_copy %r1_10 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r2_3 = exchange.io_copy %r2_2 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r2_3 to @spill.13 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r1_12 = exchange.load @spill.10 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r1_13 = exchange.io_copy %r1_12 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r2_5 = exchange.io_copy %r2_4 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r2_5 to @spill.14 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r1_14 = exchange.load @spill.11 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r1_15 = exchange.io_copy %r1_14 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r2_7 = exchange.io_copy %r2_6 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r2_7 to @spill.15 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute, tiles = io>

// Layer 3, in phase 12, loads r2 and stores r3.
// CHECK-NEXT: %w3 = exchange.load @w3 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %r2_8 = exchange.load @spill.12 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r2_9 = exchange.io_copy %r2_8 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r3_1 = exchange.io_copy %r3 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r3_1 to @spill.16 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r2_10 = exchange.load @spill.13 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r2_11 = exchange.io_copy %r2_10 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r3_3 = exchange.io_copy %r3_2 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r3_3 to @spill.17 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r2_12 = exchange.load @spill.14 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r2_13 = exchange.io_copy %r2_12 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r3_5 = exchange.io_copy %r3_4 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r3_5 to @spill.18 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r2_14 = exchange.load @spill.15 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r2_15 = exchange.io_copy %r2_14 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r3_7 = exchange.io_copy %r3_6 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %r3_7 to @spill.19 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute, tiles = io>

// Layer 4, in phase 16, loads r3, turns round, stores the gradient of r3 and updates w4.
// CHECK-NEXT: %w4 = exchange.load @w4 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %r3_8 = exchange.load @spill.16 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r3_9 = exchange.io_copy %r3_8 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r3_1 = exchange.io_copy %d_r3 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r3_1 to @spill.20 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r3_10 = exchange.load @spill.17 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r3_11 = exchange.io_copy %r3_10 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r3_3 = exchange.io_copy %d_r3_2 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r3_3 to @spill.21 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r3_12 = exchange.load @spill.18 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r3_13 = exchange.io_copy %r3_12 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r3_5 = exchange.io_copy %d_r3_4 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r3_5 to @spill.22 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r3_14 = exchange.load @spill.19 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r3_15 = exchange.io_copy %r3_14 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r3_7 = exchange.io_copy %d_r3_6 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r3_7 to @spill.23 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %[[NEW4:.+]] = graph.select %loss_is_finite, %{{.+}}, %w4 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW4]] to @w4 {placement = #graph.placement<phase = 16, device = 0, slot = store>

// The gradient of layer 3, in phase 20, loads r3 and its gradient, stores the gradient of r2, loads
// r2 and updates w3.
// CHECK-NEXT: %w3_1 = exchange.load @w3 {placement = #graph.placement<phase = 19, device = 0, slot = load>
// CHECK-NEXT: %r3_16 = exchange.load @spill.16 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r3_17 = exchange.io_copy %r3_16 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r3_8 = exchange.load @spill.20 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %d_r3_9 = exchange.io_copy %d_r3_8 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r2_1 = exchange.io_copy %d_r2 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r2_1 to @spill.24 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r2_16 = exchange.load @spill.12 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r2_17 = exchange.io_copy %r2_16 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r3_18 = exchange.load @spill.17 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r3_19 = exchange.io_copy %r3_18 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r3_10 = exchange.load @spill.21 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %d_r3_11 = exchange.io_copy %d_r3_10 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r2_3 = exchange.io_copy %d_r2_2 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r2_3 to @spill.25 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r2_18 = exchange.load @spill.13 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r2_19 = exchange.io_copy %r2_18 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r3_20 = exchange.load @spill.18 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r3_21 = exchange.io_copy %r3_20 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r3_12 = exchange.load @spill.22 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %d_r3_13 = exchange.io_copy %d_r3_12 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r2_5 = exchange.io_copy %d_r2_4 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r2_5 to @spill.26 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r2_20 = exchange.load @spill.14 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r2_21 = exchange.io_copy %r2_20 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r3_22 = exchange.load @spill.19 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r3_23 = exchange.io_copy %r3_22 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r3_14 = exchange.load @spill.23 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %d_r3_15 = exchange.io_copy %d_r3_14 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r2_7 = exchange.io_copy %d_r2_6 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r2_7 to @spill.27 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r2_22 = exchange.load @spill.15 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r2_23 = exchange.io_copy %r2_22 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW3:.+]] = graph.select %loss_is_finite, %{{.+}}, %w3_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW3]] to @w3 {placement = #graph.placement<phase = 20, device = 0, slot = store>

// The gradient of layer 2, in phase 24, loads r2 and its gradient, stores the gradient of r1, loads
// r1 and updates w2.
// CHECK-NEXT: %w2_1 = exchange.load @w2 {placement = #graph.placement<phase = 23, device = 0, slot = load>
// CHECK-NEXT: %r2_24 = exchange.load @spill.12 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r2_25 = exchange.io_copy %r2_24 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r2_8 = exchange.load @spill.24 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %d_r2_9 = exchange.io_copy %d_r2_8 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r1_1 = exchange.io_copy %d_r1 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r1_1 to @spill.28 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r1_16 = exchange.load @spill.8 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r1_17 = exchange.io_copy %r1_16 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r2_26 = exchange.load @spill.13 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r2_27 = exchange.io_copy %r2_26 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r2_10 = exchange.load @spill.25 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %d_r2_11 = exchange.io_copy %d_r2_10 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r1_3 = exchange.io_copy %d_r1_2 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r1_3 to @spill.29 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r1_18 = exchange.load @spill.9 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r1_19 = exchange.io_copy %r1_18 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r2_28 = exchange.load @spill.14 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r2_29 = exchange.io_copy %r2_28 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r2_12 = exchange.load @spill.26 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %d_r2_13 = exchange.io_copy %d_r2_12 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r1_5 = exchange.io_copy %d_r1_4 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r1_5 to @spill.30 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r1_20 = exchange.load @spill.10 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r1_21 = exchange.io_copy %r1_20 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r2_30 = exchange.load @spill.15 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r2_31 = exchange.io_copy %r2_30 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r2_14 = exchange.load @spill.27 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %d_r2_15 = exchange.io_copy %d_r2_14 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r1_7 = exchange.io_copy %d_r1_6 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r1_7 to @spill.31 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r1_22 = exchange.load @spill.11 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r1_23 = exchange.io_copy %r1_22 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW2:.+]] = graph.select %loss_is_finite, %{{.+}}, %w2_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW2]] to @w2 {placement = #graph.placement<phase = 24, device = 0, slot = store>

// The gradient of layer 1, in phase 28, loads r1 and its gradient, stores the gradient of r0, loads
// r0 and updates w1.
// CHECK-NEXT: %w1_1 = exchange.load @w1 {placement = #graph.placement<phase = 27, device = 0, slot = load>
// CHECK-NEXT: %r1_24 = exchange.load @spill.8 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r1_25 = exchange.io_copy %r1_24 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r1_8 = exchange.load @spill.28 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %d_r1_9 = exchange.io_copy %d_r1_8 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r0_1 = exchange.io_copy %d_r0 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r0_1 to @spill.32 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_16 = exchange.load @spill.1 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_17 = exchange.io_copy %r0_16 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r1_26 = exchange.load @spill.9 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r1_27 = exchange.io_copy %r1_26 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r1_10 = exchange.load @spill.29 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %d_r1_11 = exchange.io_copy %d_r1_10 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r0_3 = exchange.io_copy %d_r0_2 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r0_3 to @spill.33 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_18 = exchange.load @spill.3 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_19 = exchange.io_copy %r0_18 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r1_28 = exchange.load @spill.10 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r1_29 = exchange.io_copy %r1_28 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r1_12 = exchange.load @spill.30 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %d_r1_13 = exchange.io_copy %d_r1_12 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r0_5 = exchange.io_copy %d_r0_4 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r0_5 to @spill.34 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_20 = exchange.load @spill.5 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_21 = exchange.io_copy %r0_20 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r1_30 = exchange.load @spill.11 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r1_31 = exchange.io_copy %r1_30 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r1_14 = exchange.load @spill.31 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %d_r1_15 = exchange.io_copy %d_r1_14 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r0_7 = exchange.io_copy %d_r0_6 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: exchange.store %d_r0_7 to @spill.35 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r0_22 = exchange.load @spill.7 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r0_23 = exchange.io_copy %r0_22 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW1:.+]] = graph.select %loss_is_finite, %{{.+}}, %w1_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW1]] to @w1 {placement = #graph.placement<phase = 28, device = 0, slot = store>

// The gradient of layer 0, in phase 32, loads r0, its gradient and the input, and updates w0.
// CHECK-NEXT: %w0_1 = exchange.load @w0 {placement = #graph.placement<phase = 31, device = 0, slot = load>
// CHECK-NEXT: %r0_24 = exchange.load @spill.1 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %r0_25 = exchange.io_copy %r0_24 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %d_r0_8 = exchange.load @spill.32 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %d_r0_9 = exchange.io_copy %d_r0_8 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %[[X_IO0:.+]] = exchange.load @spill.0 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute, tiles = io>
// CHECK-NEXT: %{{.+}} = exchange.io_copy %[[X_IO0]] {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r0_26 = exchange.load @spill.3 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %r0_27 = exchange.io_copy %r0_26 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %d_r0_10 = exchange.load @spill.33 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %d_r0_11 = exchange.io_copy %d_r0_10 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %[[X_IO1:.+]] = exchange.load @spill.2 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute, tiles = io>
// CHECK-NEXT: %{{.+}} = exchange.io_copy %[[X_IO1]] {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r0_28 = exchange.load @spill.5 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %r0_29 = exchange.io_copy %r0_28 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %d_r0_12 = exchange.load @spill.34 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %d_r0_13 = exchange.io_copy %d_r0_12 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %[[X_IO2:.+]] = exchange.load @spill.4 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: %{{.+}} = exchange.io_copy %[[X_IO2]] {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r0_30 = exchange.load @spill.7 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %r0_31 = exchange.io_copy %r0_30 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %d_r0_14 = exchange.load @spill.35 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %d_r0_15 = exchange.io_copy %d_r0_14 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[X_IO3:.+]] = exchange.load @spill.6 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute, tiles = io>
// CHECK-NEXT: %{{.+}} = exchange.io_copy %[[X_IO3]] {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW0:.+]] = graph.select %loss_is_finite, %{{.+}}, %w0_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW0]] to @w0 {placement = #graph.placement<phase = 32, device = 0, slot = store>
// CHECK-NEXT: func.return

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
