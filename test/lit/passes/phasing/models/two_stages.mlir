// DEFINE: %{a} = graph-assign-phases{phases=10 stages=2},graph-place,graph-differentiate
// DEFINE: %{b} = graph-simplify,graph-mirror-phases{phases=10},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{c} = graph-copy-between-devices,graph-order-phases{stages=2}
// DEFINE: %{d} = graph-locate{weights="remote" activations="remote"},graph-stream-variables
// DEFINE: %{e} = graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s --mlir-print-local-scope -p '%{a},%{b},%{c},%{d},%{e}' \
// RUN:   | grep -E 'func[.]|exchange.(load|store|io_copy|device_copy)|select %loss_is_finite' \
// RUN:   | filecheck %s

// Two lanes that swap after each layer, on two stages of two devices. What a layer reads is a copy
// from another device, so that and its output are both saved.
//
// The checks list every transfer in order, and the ops that make those stored values that have no
// name. NEW3 is the updated w3, which stays as it was if the loss is not finite.
// CHECK:      func.func @main

// Phase -1 only preloads w0 and w1.
// CHECK-NEXT: %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load>
// CHECK-NEXT: %w1 = exchange.load @w1 {placement = #graph.placement<phase = -1, device = 2, slot = load>

// Phase 0 preloads w2 to w5, sends r0 and r1 to the other stage, and stores its layers' inputs and
// outputs.
// CHECK-NEXT: %right_1 = exchange.device_copy %right to 2 {placement = #graph.placement<phase = 0, slot = compute>
// CHECK-NEXT: %w2 = exchange.load @w2 {placement = #graph.placement<phase = 0, device = 1, slot = load>
// CHECK-NEXT: %w3 = exchange.load @w3 {placement = #graph.placement<phase = 0, device = 3, slot = load>
// CHECK-NEXT: %w4 = exchange.load @w4 {placement = #graph.placement<phase = 0, device = 1, slot = load>
// CHECK-NEXT: %w5 = exchange.load @w5 {placement = #graph.placement<phase = 0, device = 3, slot = load>
// CHECK-NEXT: %r0_1 = exchange.device_copy %r0 to 3 {placement = #graph.placement<phase = 0, slot = copy>
// CHECK-NEXT: %r1_1 = exchange.device_copy %r1 to 1 {placement = #graph.placement<phase = 0, slot = copy>
// CHECK-NEXT: exchange.store %left to @spill.0 {placement = #graph.placement<phase = 0, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r0 to @spill.2 {placement = #graph.placement<phase = 0, device = 0, slot = store>
// CHECK-NEXT: exchange.store %right_1 to @spill.1 {placement = #graph.placement<phase = 0, device = 2, slot = store>
// CHECK-NEXT: exchange.store %r1 to @spill.4 {placement = #graph.placement<phase = 0, device = 2, slot = store>

// Phase 1 runs w2 to w5. The copies between its own two layers are compute, and those to the other
// stage have a slot after the loads.
// CHECK-NEXT: %r2_1 = exchange.device_copy %r2 to 3 {placement = #graph.placement<phase = 1, slot = compute>
// CHECK-NEXT: %r3_1 = exchange.device_copy %r3 to 1 {placement = #graph.placement<phase = 1, slot = compute>
// CHECK-NEXT: %w6 = exchange.load @w6 {placement = #graph.placement<phase = 1, device = 0, slot = load>
// CHECK-NEXT: %w7 = exchange.load @w7 {placement = #graph.placement<phase = 1, device = 2, slot = load>
// CHECK-NEXT: %r4_1 = exchange.device_copy %r4 to 2 {placement = #graph.placement<phase = 1, slot = copy>
// CHECK-NEXT: %r5_1 = exchange.device_copy %r5 to 0 {placement = #graph.placement<phase = 1, slot = copy>
// CHECK-NEXT: exchange.store %r1_1 to @spill.5 {placement = #graph.placement<phase = 1, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r2 to @spill.6 {placement = #graph.placement<phase = 1, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r0_1 to @spill.3 {placement = #graph.placement<phase = 1, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r3 to @spill.8 {placement = #graph.placement<phase = 1, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r3_1 to @spill.9 {placement = #graph.placement<phase = 1, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r4 to @spill.10 {placement = #graph.placement<phase = 1, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r2_1 to @spill.7 {placement = #graph.placement<phase = 1, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r5 to @spill.12 {placement = #graph.placement<phase = 1, device = 3, slot = store>

// Phase 2 preloads w8 to w11, and stores the inputs and outputs of w6 and w7.
// CHECK-NEXT: %w8 = exchange.load @w8 {placement = #graph.placement<phase = 2, device = 1, slot = load>
// CHECK-NEXT: %w9 = exchange.load @w9 {placement = #graph.placement<phase = 2, device = 3, slot = load>
// CHECK-NEXT: %w10 = exchange.load @w10 {placement = #graph.placement<phase = 2, device = 1, slot = load>
// CHECK-NEXT: %w11 = exchange.load @w11 {placement = #graph.placement<phase = 2, device = 3, slot = load>
// CHECK-NEXT: %r6_1 = exchange.device_copy %r6 to 3 {placement = #graph.placement<phase = 2, slot = copy>
// CHECK-NEXT: %r7_1 = exchange.device_copy %r7 to 1 {placement = #graph.placement<phase = 2, slot = copy>
// CHECK-NEXT: exchange.store %r5_1 to @spill.13 {placement = #graph.placement<phase = 2, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r6 to @spill.14 {placement = #graph.placement<phase = 2, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r4_1 to @spill.11 {placement = #graph.placement<phase = 2, device = 2, slot = store>
// CHECK-NEXT: exchange.store %r7 to @spill.16 {placement = #graph.placement<phase = 2, device = 2, slot = store>

// Phase 3 preloads w12 and w13, and stores the inputs and outputs of w8 to w11.
// CHECK-NEXT: %r8_1 = exchange.device_copy %r8 to 3 {placement = #graph.placement<phase = 3, slot = compute>
// CHECK-NEXT: %r9_1 = exchange.device_copy %r9 to 1 {placement = #graph.placement<phase = 3, slot = compute>
// CHECK-NEXT: %w12 = exchange.load @w12 {placement = #graph.placement<phase = 3, device = 0, slot = load>
// CHECK-NEXT: %w13 = exchange.load @w13 {placement = #graph.placement<phase = 3, device = 2, slot = load>
// CHECK-NEXT: %r10_1 = exchange.device_copy %r10 to 2 {placement = #graph.placement<phase = 3, slot = copy>
// CHECK-NEXT: %r11_1 = exchange.device_copy %r11 to 0 {placement = #graph.placement<phase = 3, slot = copy>
// CHECK-NEXT: exchange.store %r7_1 to @spill.17 {placement = #graph.placement<phase = 3, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r8 to @spill.18 {placement = #graph.placement<phase = 3, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r6_1 to @spill.15 {placement = #graph.placement<phase = 3, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r9 to @spill.20 {placement = #graph.placement<phase = 3, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r9_1 to @spill.21 {placement = #graph.placement<phase = 3, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r10 to @spill.22 {placement = #graph.placement<phase = 3, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r8_1 to @spill.19 {placement = #graph.placement<phase = 3, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r11 to @spill.24 {placement = #graph.placement<phase = 3, device = 3, slot = store>

// Phase 4 preloads w14 to w17, and stores the inputs and outputs of w12 and w13.
// CHECK-NEXT: %w14 = exchange.load @w14 {placement = #graph.placement<phase = 4, device = 1, slot = load>
// CHECK-NEXT: %w15 = exchange.load @w15 {placement = #graph.placement<phase = 4, device = 3, slot = load>
// CHECK-NEXT: %w16 = exchange.load @w16 {placement = #graph.placement<phase = 4, device = 1, slot = load>
// CHECK-NEXT: %w17 = exchange.load @w17 {placement = #graph.placement<phase = 4, device = 3, slot = load>
// CHECK-NEXT: %r12_1 = exchange.device_copy %r12 to 3 {placement = #graph.placement<phase = 4, slot = copy>
// CHECK-NEXT: %r13_1 = exchange.device_copy %r13 to 1 {placement = #graph.placement<phase = 4, slot = copy>
// CHECK-NEXT: exchange.store %r11_1 to @spill.25 {placement = #graph.placement<phase = 4, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r12 to @spill.26 {placement = #graph.placement<phase = 4, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r10_1 to @spill.23 {placement = #graph.placement<phase = 4, device = 2, slot = store>
// CHECK-NEXT: exchange.store %r13 to @spill.28 {placement = #graph.placement<phase = 4, device = 2, slot = store>

// Phase 5 preloads w18 and w19, and stores the inputs and outputs of w14 to w17.
// CHECK-NEXT: %r14_1 = exchange.device_copy %r14 to 3 {placement = #graph.placement<phase = 5, slot = compute>
// CHECK-NEXT: %r15_1 = exchange.device_copy %r15 to 1 {placement = #graph.placement<phase = 5, slot = compute>
// CHECK-NEXT: %w18 = exchange.load @w18 {placement = #graph.placement<phase = 5, device = 0, slot = load>
// CHECK-NEXT: %w19 = exchange.load @w19 {placement = #graph.placement<phase = 5, device = 2, slot = load>
// CHECK-NEXT: %r16_1 = exchange.device_copy %r16 to 2 {placement = #graph.placement<phase = 5, slot = copy>
// CHECK-NEXT: %r17_1 = exchange.device_copy %r17 to 0 {placement = #graph.placement<phase = 5, slot = copy>
// CHECK-NEXT: exchange.store %r13_1 to @spill.29 {placement = #graph.placement<phase = 5, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r14 to @spill.30 {placement = #graph.placement<phase = 5, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r12_1 to @spill.27 {placement = #graph.placement<phase = 5, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r15 to @spill.32 {placement = #graph.placement<phase = 5, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r15_1 to @spill.33 {placement = #graph.placement<phase = 5, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r16 to @spill.34 {placement = #graph.placement<phase = 5, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r14_1 to @spill.31 {placement = #graph.placement<phase = 5, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r17 to @spill.36 {placement = #graph.placement<phase = 5, device = 3, slot = store>

// Phase 6 preloads w20 to w23, and stores the inputs and outputs of w18 and w19.
// CHECK-NEXT: %w20 = exchange.load @w20 {placement = #graph.placement<phase = 6, device = 1, slot = load>
// CHECK-NEXT: %w21 = exchange.load @w21 {placement = #graph.placement<phase = 6, device = 3, slot = load>
// CHECK-NEXT: %w22 = exchange.load @w22 {placement = #graph.placement<phase = 6, device = 1, slot = load>
// CHECK-NEXT: %w23 = exchange.load @w23 {placement = #graph.placement<phase = 6, device = 3, slot = load>
// CHECK-NEXT: %r18_1 = exchange.device_copy %r18 to 3 {placement = #graph.placement<phase = 6, slot = copy>
// CHECK-NEXT: %r19_1 = exchange.device_copy %r19 to 1 {placement = #graph.placement<phase = 6, slot = copy>
// CHECK-NEXT: exchange.store %r17_1 to @spill.37 {placement = #graph.placement<phase = 6, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r18 to @spill.38 {placement = #graph.placement<phase = 6, device = 0, slot = store>
// CHECK-NEXT: exchange.store %r16_1 to @spill.35 {placement = #graph.placement<phase = 6, device = 2, slot = store>
// CHECK-NEXT: exchange.store %r19 to @spill.40 {placement = #graph.placement<phase = 6, device = 2, slot = store>

// Phase 7 preloads w24 and w25, and stores the inputs and outputs of w20 to w23.
// CHECK-NEXT: %r20_1 = exchange.device_copy %r20 to 3 {placement = #graph.placement<phase = 7, slot = compute>
// CHECK-NEXT: %r21_1 = exchange.device_copy %r21 to 1 {placement = #graph.placement<phase = 7, slot = compute>
// CHECK-NEXT: %w24 = exchange.load @w24 {placement = #graph.placement<phase = 7, device = 0, slot = load>
// CHECK-NEXT: %w25 = exchange.load @w25 {placement = #graph.placement<phase = 7, device = 2, slot = load>
// CHECK-NEXT: %r22_1 = exchange.device_copy %r22 to 2 {placement = #graph.placement<phase = 7, slot = copy>
// CHECK-NEXT: %r23_1 = exchange.device_copy %r23 to 0 {placement = #graph.placement<phase = 7, slot = copy>
// CHECK-NEXT: exchange.store %r19_1 to @spill.41 {placement = #graph.placement<phase = 7, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r20 to @spill.42 {placement = #graph.placement<phase = 7, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r18_1 to @spill.39 {placement = #graph.placement<phase = 7, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r21 to @spill.44 {placement = #graph.placement<phase = 7, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r21_1 to @spill.45 {placement = #graph.placement<phase = 7, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r22 to @spill.46 {placement = #graph.placement<phase = 7, device = 1, slot = store>
// CHECK-NEXT: exchange.store %r20_1 to @spill.43 {placement = #graph.placement<phase = 7, device = 3, slot = store>
// CHECK-NEXT: exchange.store %r23 to @spill.47 {placement = #graph.placement<phase = 7, device = 3, slot = store>

// Phase 8 preloads w26 to w29. Its own weights and activations stay in memory for phase 10.
// CHECK-NEXT: %w26 = exchange.load @w26 {placement = #graph.placement<phase = 8, device = 1, slot = load>
// CHECK-NEXT: %w27 = exchange.load @w27 {placement = #graph.placement<phase = 8, device = 3, slot = load>
// CHECK-NEXT: %w28 = exchange.load @w28 {placement = #graph.placement<phase = 8, device = 1, slot = load>
// CHECK-NEXT: %w29 = exchange.load @w29 {placement = #graph.placement<phase = 8, device = 3, slot = load>
// CHECK-NEXT: %r24_1 = exchange.device_copy %r24 to 3 {placement = #graph.placement<phase = 8, slot = copy>
// CHECK-NEXT: %r25_1 = exchange.device_copy %r25 to 1 {placement = #graph.placement<phase = 8, slot = copy>

// Phase 9 runs w26 to w29 both ways and updates them.
// CHECK-NEXT: %r26_1 = exchange.device_copy %r26 to 3 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %r27_1 = exchange.device_copy %r27 to 1 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %r28_1 = exchange.device_copy %r28 to 3 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %d_sum_1 = exchange.device_copy %d_sum to 1 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %d_r26_1 = exchange.device_copy %d_r26 to 1 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %d_r27_1 = exchange.device_copy %d_r27 to 3 {placement = #graph.placement<phase = 9, slot = compute>
// CHECK-NEXT: %d_r24_1 = exchange.device_copy %d_r24 to 0 {placement = #graph.placement<phase = 9, slot = copy>
// CHECK-NEXT: %d_r25_1 = exchange.device_copy %d_r25 to 2 {placement = #graph.placement<phase = 9, slot = copy>
// CHECK-NEXT: %[[NEW28:.+]] = graph.select %loss_is_finite, %{{.+}}, %w28 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW28]] to @w28 {placement = #graph.placement<phase = 9, device = 1, slot = store>
// CHECK-NEXT: %[[NEW29:.+]] = graph.select %loss_is_finite, %{{.+}}, %w29 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW29]] to @w29 {placement = #graph.placement<phase = 9, device = 3, slot = store>
// CHECK-NEXT: %[[NEW26:.+]] = graph.select %loss_is_finite, %{{.+}}, %w26 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW26]] to @w26 {placement = #graph.placement<phase = 9, device = 1, slot = store>
// CHECK-NEXT: %[[NEW27:.+]] = graph.select %loss_is_finite, %{{.+}}, %w27 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW27]] to @w27 {placement = #graph.placement<phase = 9, device = 3, slot = store>

// Phase 10 preloads w20 to w23 with what phase 7 stored, and updates w24 and w25.
// CHECK-NEXT: %r23_2 = exchange.load @spill.47 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %w23_1 = exchange.load @w23 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %r20_2 = exchange.load @spill.43 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %r22_2 = exchange.load @spill.46 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %w22_1 = exchange.load @w22 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %r21_2 = exchange.load @spill.45 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %r21_3 = exchange.load @spill.44 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %w21_1 = exchange.load @w21 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %r18_2 = exchange.load @spill.39 {placement = #graph.placement<phase = 10, device = 3, slot = load>
// CHECK-NEXT: %r20_3 = exchange.load @spill.42 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %w20_1 = exchange.load @w20 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %r19_2 = exchange.load @spill.41 {placement = #graph.placement<phase = 10, device = 1, slot = load>
// CHECK-NEXT: %d_r22_1 = exchange.device_copy %d_r22 to 1 {placement = #graph.placement<phase = 10, slot = copy>
// CHECK-NEXT: %d_r23_1 = exchange.device_copy %d_r23 to 3 {placement = #graph.placement<phase = 10, slot = copy>
// CHECK-NEXT: %[[NEW24:.+]] = graph.select %loss_is_finite, %{{.+}}, %w24 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW24]] to @w24 {placement = #graph.placement<phase = 10, device = 0, slot = store>
// CHECK-NEXT: %[[NEW25:.+]] = graph.select %loss_is_finite, %{{.+}}, %w25 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW25]] to @w25 {placement = #graph.placement<phase = 10, device = 2, slot = store>

// Phase 11 preloads w18 and w19 with what phase 6 stored, and updates w20 to w23.
// CHECK-NEXT: %d_r20_1 = exchange.device_copy %d_r20 to 1 {placement = #graph.placement<phase = 11, slot = compute>
// CHECK-NEXT: %d_r21_1 = exchange.device_copy %d_r21 to 3 {placement = #graph.placement<phase = 11, slot = compute>
// CHECK-NEXT: %r19_3 = exchange.load @spill.40 {placement = #graph.placement<phase = 11, device = 2, slot = load>
// CHECK-NEXT: %w19_1 = exchange.load @w19 {placement = #graph.placement<phase = 11, device = 2, slot = load>
// CHECK-NEXT: %r16_2 = exchange.load @spill.35 {placement = #graph.placement<phase = 11, device = 2, slot = load>
// CHECK-NEXT: %r18_3 = exchange.load @spill.38 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %w18_1 = exchange.load @w18 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %r17_2 = exchange.load @spill.37 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %d_r18_1 = exchange.device_copy %d_r18 to 0 {placement = #graph.placement<phase = 11, slot = copy>
// CHECK-NEXT: %d_r19_1 = exchange.device_copy %d_r19 to 2 {placement = #graph.placement<phase = 11, slot = copy>
// CHECK-NEXT: %[[NEW22:.+]] = graph.select %loss_is_finite, %{{.+}}, %w22_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW22]] to @w22 {placement = #graph.placement<phase = 11, device = 1, slot = store>
// CHECK-NEXT: %[[NEW23:.+]] = graph.select %loss_is_finite, %{{.+}}, %w23_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW23]] to @w23 {placement = #graph.placement<phase = 11, device = 3, slot = store>
// CHECK-NEXT: %[[NEW20:.+]] = graph.select %loss_is_finite, %{{.+}}, %w20_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW20]] to @w20 {placement = #graph.placement<phase = 11, device = 1, slot = store>
// CHECK-NEXT: %[[NEW21:.+]] = graph.select %loss_is_finite, %{{.+}}, %w21_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW21]] to @w21 {placement = #graph.placement<phase = 11, device = 3, slot = store>

// Phase 12 preloads w14 to w17 with what phase 5 stored, and updates w18 and w19.
// CHECK-NEXT: %r17_3 = exchange.load @spill.36 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %w17_1 = exchange.load @w17 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %r14_2 = exchange.load @spill.31 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %r16_3 = exchange.load @spill.34 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %w16_1 = exchange.load @w16 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %r15_2 = exchange.load @spill.33 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %r15_3 = exchange.load @spill.32 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %w15_1 = exchange.load @w15 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %r12_2 = exchange.load @spill.27 {placement = #graph.placement<phase = 12, device = 3, slot = load>
// CHECK-NEXT: %r14_3 = exchange.load @spill.30 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %w14_1 = exchange.load @w14 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %r13_2 = exchange.load @spill.29 {placement = #graph.placement<phase = 12, device = 1, slot = load>
// CHECK-NEXT: %d_r16_1 = exchange.device_copy %d_r16 to 1 {placement = #graph.placement<phase = 12, slot = copy>
// CHECK-NEXT: %d_r17_1 = exchange.device_copy %d_r17 to 3 {placement = #graph.placement<phase = 12, slot = copy>
// CHECK-NEXT: %[[NEW18:.+]] = graph.select %loss_is_finite, %{{.+}}, %w18_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW18]] to @w18 {placement = #graph.placement<phase = 12, device = 0, slot = store>
// CHECK-NEXT: %[[NEW19:.+]] = graph.select %loss_is_finite, %{{.+}}, %w19_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW19]] to @w19 {placement = #graph.placement<phase = 12, device = 2, slot = store>

// Phase 13 preloads w12 and w13 with what phase 4 stored, and updates w14 to w17.
// CHECK-NEXT: %d_r14_1 = exchange.device_copy %d_r14 to 1 {placement = #graph.placement<phase = 13, slot = compute>
// CHECK-NEXT: %d_r15_1 = exchange.device_copy %d_r15 to 3 {placement = #graph.placement<phase = 13, slot = compute>
// CHECK-NEXT: %r13_3 = exchange.load @spill.28 {placement = #graph.placement<phase = 13, device = 2, slot = load>
// CHECK-NEXT: %w13_1 = exchange.load @w13 {placement = #graph.placement<phase = 13, device = 2, slot = load>
// CHECK-NEXT: %r10_2 = exchange.load @spill.23 {placement = #graph.placement<phase = 13, device = 2, slot = load>
// CHECK-NEXT: %r12_3 = exchange.load @spill.26 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %w12_1 = exchange.load @w12 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %r11_2 = exchange.load @spill.25 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %d_r12_1 = exchange.device_copy %d_r12 to 0 {placement = #graph.placement<phase = 13, slot = copy>
// CHECK-NEXT: %d_r13_1 = exchange.device_copy %d_r13 to 2 {placement = #graph.placement<phase = 13, slot = copy>
// CHECK-NEXT: %[[NEW16:.+]] = graph.select %loss_is_finite, %{{.+}}, %w16_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW16]] to @w16 {placement = #graph.placement<phase = 13, device = 1, slot = store>
// CHECK-NEXT: %[[NEW17:.+]] = graph.select %loss_is_finite, %{{.+}}, %w17_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW17]] to @w17 {placement = #graph.placement<phase = 13, device = 3, slot = store>
// CHECK-NEXT: %[[NEW14:.+]] = graph.select %loss_is_finite, %{{.+}}, %w14_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW14]] to @w14 {placement = #graph.placement<phase = 13, device = 1, slot = store>
// CHECK-NEXT: %[[NEW15:.+]] = graph.select %loss_is_finite, %{{.+}}, %w15_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW15]] to @w15 {placement = #graph.placement<phase = 13, device = 3, slot = store>

// Phase 14 preloads w8 to w11 with what phase 3 stored, and updates w12 and w13.
// CHECK-NEXT: %r11_3 = exchange.load @spill.24 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %w11_1 = exchange.load @w11 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %r8_2 = exchange.load @spill.19 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %r10_3 = exchange.load @spill.22 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %w10_1 = exchange.load @w10 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %r9_2 = exchange.load @spill.21 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %r9_3 = exchange.load @spill.20 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %w9_1 = exchange.load @w9 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %r6_2 = exchange.load @spill.15 {placement = #graph.placement<phase = 14, device = 3, slot = load>
// CHECK-NEXT: %r8_3 = exchange.load @spill.18 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %w8_1 = exchange.load @w8 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %r7_2 = exchange.load @spill.17 {placement = #graph.placement<phase = 14, device = 1, slot = load>
// CHECK-NEXT: %d_r10_1 = exchange.device_copy %d_r10 to 1 {placement = #graph.placement<phase = 14, slot = copy>
// CHECK-NEXT: %d_r11_1 = exchange.device_copy %d_r11 to 3 {placement = #graph.placement<phase = 14, slot = copy>
// CHECK-NEXT: %[[NEW12:.+]] = graph.select %loss_is_finite, %{{.+}}, %w12_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW12]] to @w12 {placement = #graph.placement<phase = 14, device = 0, slot = store>
// CHECK-NEXT: %[[NEW13:.+]] = graph.select %loss_is_finite, %{{.+}}, %w13_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW13]] to @w13 {placement = #graph.placement<phase = 14, device = 2, slot = store>

// Phase 15 preloads w6 and w7 with what phase 2 stored, and updates w8 to w11.
// CHECK-NEXT: %d_r8_1 = exchange.device_copy %d_r8 to 1 {placement = #graph.placement<phase = 15, slot = compute>
// CHECK-NEXT: %d_r9_1 = exchange.device_copy %d_r9 to 3 {placement = #graph.placement<phase = 15, slot = compute>
// CHECK-NEXT: %r7_3 = exchange.load @spill.16 {placement = #graph.placement<phase = 15, device = 2, slot = load>
// CHECK-NEXT: %w7_1 = exchange.load @w7 {placement = #graph.placement<phase = 15, device = 2, slot = load>
// CHECK-NEXT: %r4_2 = exchange.load @spill.11 {placement = #graph.placement<phase = 15, device = 2, slot = load>
// CHECK-NEXT: %r6_3 = exchange.load @spill.14 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %w6_1 = exchange.load @w6 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %r5_2 = exchange.load @spill.13 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %d_r6_1 = exchange.device_copy %d_r6 to 0 {placement = #graph.placement<phase = 15, slot = copy>
// CHECK-NEXT: %d_r7_1 = exchange.device_copy %d_r7 to 2 {placement = #graph.placement<phase = 15, slot = copy>
// CHECK-NEXT: %[[NEW10:.+]] = graph.select %loss_is_finite, %{{.+}}, %w10_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW10]] to @w10 {placement = #graph.placement<phase = 15, device = 1, slot = store>
// CHECK-NEXT: %[[NEW11:.+]] = graph.select %loss_is_finite, %{{.+}}, %w11_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW11]] to @w11 {placement = #graph.placement<phase = 15, device = 3, slot = store>
// CHECK-NEXT: %[[NEW8:.+]] = graph.select %loss_is_finite, %{{.+}}, %w8_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW8]] to @w8 {placement = #graph.placement<phase = 15, device = 1, slot = store>
// CHECK-NEXT: %[[NEW9:.+]] = graph.select %loss_is_finite, %{{.+}}, %w9_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW9]] to @w9 {placement = #graph.placement<phase = 15, device = 3, slot = store>

// Phase 16 preloads w2 to w5 with what phase 1 stored, and updates w6 and w7.
// CHECK-NEXT: %r5_3 = exchange.load @spill.12 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %w5_1 = exchange.load @w5 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %r2_2 = exchange.load @spill.7 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %r4_3 = exchange.load @spill.10 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %w4_1 = exchange.load @w4 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %r3_2 = exchange.load @spill.9 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %r3_3 = exchange.load @spill.8 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %w3_1 = exchange.load @w3 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %r0_2 = exchange.load @spill.3 {placement = #graph.placement<phase = 16, device = 3, slot = load>
// CHECK-NEXT: %r2_3 = exchange.load @spill.6 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %w2_1 = exchange.load @w2 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %r1_2 = exchange.load @spill.5 {placement = #graph.placement<phase = 16, device = 1, slot = load>
// CHECK-NEXT: %d_r4_1 = exchange.device_copy %d_r4 to 1 {placement = #graph.placement<phase = 16, slot = copy>
// CHECK-NEXT: %d_r5_1 = exchange.device_copy %d_r5 to 3 {placement = #graph.placement<phase = 16, slot = copy>
// CHECK-NEXT: %[[NEW6:.+]] = graph.select %loss_is_finite, %{{.+}}, %w6_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW6]] to @w6 {placement = #graph.placement<phase = 16, device = 0, slot = store>
// CHECK-NEXT: %[[NEW7:.+]] = graph.select %loss_is_finite, %{{.+}}, %w7_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW7]] to @w7 {placement = #graph.placement<phase = 16, device = 2, slot = store>

// Phase 17 preloads w0 and w1 with what phase 0 stored, and updates w2 to w5.
// CHECK-NEXT: %d_r2_1 = exchange.device_copy %d_r2 to 1 {placement = #graph.placement<phase = 17, slot = compute>
// CHECK-NEXT: %d_r3_1 = exchange.device_copy %d_r3 to 3 {placement = #graph.placement<phase = 17, slot = compute>
// CHECK-NEXT: %r1_3 = exchange.load @spill.4 {placement = #graph.placement<phase = 17, device = 2, slot = load>
// CHECK-NEXT: %right_2 = exchange.load @spill.1 {placement = #graph.placement<phase = 17, device = 2, slot = load>
// CHECK-NEXT: %w1_1 = exchange.load @w1 {placement = #graph.placement<phase = 17, device = 2, slot = load>
// CHECK-NEXT: %r0_3 = exchange.load @spill.2 {placement = #graph.placement<phase = 17, device = 0, slot = load>
// CHECK-NEXT: %left_1 = exchange.load @spill.0 {placement = #graph.placement<phase = 17, device = 0, slot = load>
// CHECK-NEXT: %w0_1 = exchange.load @w0 {placement = #graph.placement<phase = 17, device = 0, slot = load>
// CHECK-NEXT: %d_r0_1 = exchange.device_copy %d_r0 to 0 {placement = #graph.placement<phase = 17, slot = copy>
// CHECK-NEXT: %d_r1_1 = exchange.device_copy %d_r1 to 2 {placement = #graph.placement<phase = 17, slot = copy>
// CHECK-NEXT: %[[NEW4:.+]] = graph.select %loss_is_finite, %{{.+}}, %w4_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW4]] to @w4 {placement = #graph.placement<phase = 17, device = 1, slot = store>
// CHECK-NEXT: %[[NEW5:.+]] = graph.select %loss_is_finite, %{{.+}}, %w5_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW5]] to @w5 {placement = #graph.placement<phase = 17, device = 3, slot = store>
// CHECK-NEXT: %[[NEW2:.+]] = graph.select %loss_is_finite, %{{.+}}, %w2_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW2]] to @w2 {placement = #graph.placement<phase = 17, device = 1, slot = store>
// CHECK-NEXT: %[[NEW3:.+]] = graph.select %loss_is_finite, %{{.+}}, %w3_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW3]] to @w3 {placement = #graph.placement<phase = 17, device = 3, slot = store>

// Phase 18 updates w0 and w1.
// CHECK-NEXT: %[[NEW1:.+]] = graph.select %loss_is_finite, %{{.+}}, %w1_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW1]] to @w1 {placement = #graph.placement<phase = 18, device = 2, slot = store>
// CHECK-NEXT: %[[NEW0:.+]] = graph.select %loss_is_finite, %{{.+}}, %w0_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW0]] to @w0 {placement = #graph.placement<phase = 18, device = 0, slot = store>
// CHECK-NEXT: func.return

!w = tensor<100x100xf32>
!a = tensor<1x100xf32>
#p0d0 = #graph.placement<phase = 0, device = 0>
#p0d2 = #graph.placement<phase = 0, device = 2>
#p1d1 = #graph.placement<phase = 1, device = 1>
#p1d3 = #graph.placement<phase = 1, device = 3>
#p2d0 = #graph.placement<phase = 2, device = 0>
#p2d2 = #graph.placement<phase = 2, device = 2>
#p3d1 = #graph.placement<phase = 3, device = 1>
#p3d3 = #graph.placement<phase = 3, device = 3>
#p4d0 = #graph.placement<phase = 4, device = 0>
#p4d2 = #graph.placement<phase = 4, device = 2>
#p5d1 = #graph.placement<phase = 5, device = 1>
#p5d3 = #graph.placement<phase = 5, device = 3>
#p6d0 = #graph.placement<phase = 6, device = 0>
#p6d2 = #graph.placement<phase = 6, device = 2>
#p7d1 = #graph.placement<phase = 7, device = 1>
#p7d3 = #graph.placement<phase = 7, device = 3>
#p8d0 = #graph.placement<phase = 8, device = 0>
#p8d2 = #graph.placement<phase = 8, device = 2>
#p9d1 = #graph.placement<phase = 9, device = 1>
#p9d3 = #graph.placement<phase = 9, device = 3>
graph.variable trainable @w0 : !w = #graph.bound
graph.variable trainable @w1 : !w = #graph.bound
graph.variable trainable @w2 : !w = #graph.bound
graph.variable trainable @w3 : !w = #graph.bound
graph.variable trainable @w4 : !w = #graph.bound
graph.variable trainable @w5 : !w = #graph.bound
graph.variable trainable @w6 : !w = #graph.bound
graph.variable trainable @w7 : !w = #graph.bound
graph.variable trainable @w8 : !w = #graph.bound
graph.variable trainable @w9 : !w = #graph.bound
graph.variable trainable @w10 : !w = #graph.bound
graph.variable trainable @w11 : !w = #graph.bound
graph.variable trainable @w12 : !w = #graph.bound
graph.variable trainable @w13 : !w = #graph.bound
graph.variable trainable @w14 : !w = #graph.bound
graph.variable trainable @w15 : !w = #graph.bound
graph.variable trainable @w16 : !w = #graph.bound
graph.variable trainable @w17 : !w = #graph.bound
graph.variable trainable @w18 : !w = #graph.bound
graph.variable trainable @w19 : !w = #graph.bound
graph.variable trainable @w20 : !w = #graph.bound
graph.variable trainable @w21 : !w = #graph.bound
graph.variable trainable @w22 : !w = #graph.bound
graph.variable trainable @w23 : !w = #graph.bound
graph.variable trainable @w24 : !w = #graph.bound
graph.variable trainable @w25 : !w = #graph.bound
graph.variable trainable @w26 : !w = #graph.bound
graph.variable trainable @w27 : !w = #graph.bound
graph.variable trainable @w28 : !w = #graph.bound
graph.variable trainable @w29 : !w = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<1x200xf32>
  %left = graph.slice %x from [0, 0] by [1, 1] {placement = #p0d0} : tensor<1x200xf32> -> !a
  %right = graph.slice %x from [0, 100] by [1, 1] {placement = #p0d0} : tensor<1x200xf32> -> !a
  %w0 = graph.read @w0 : !w
  %m0 = graph.matmul %left, %w0 {placement = #p0d0} : !a, !w -> !a
  %r0 = graph.relu %m0 {placement = #p0d0} : !a
  %w1 = graph.read @w1 : !w
  %m1 = graph.matmul %right, %w1 {placement = #p0d2} : !a, !w -> !a
  %r1 = graph.relu %m1 {placement = #p0d2} : !a
  %w2 = graph.read @w2 : !w
  %m2 = graph.matmul %r1, %w2 {placement = #p1d1} : !a, !w -> !a
  %r2 = graph.relu %m2 {placement = #p1d1} : !a
  %w3 = graph.read @w3 : !w
  %m3 = graph.matmul %r0, %w3 {placement = #p1d3} : !a, !w -> !a
  %r3 = graph.relu %m3 {placement = #p1d3} : !a
  %w4 = graph.read @w4 : !w
  %m4 = graph.matmul %r3, %w4 {placement = #p1d1} : !a, !w -> !a
  %r4 = graph.relu %m4 {placement = #p1d1} : !a
  %w5 = graph.read @w5 : !w
  %m5 = graph.matmul %r2, %w5 {placement = #p1d3} : !a, !w -> !a
  %r5 = graph.relu %m5 {placement = #p1d3} : !a
  %w6 = graph.read @w6 : !w
  %m6 = graph.matmul %r5, %w6 {placement = #p2d0} : !a, !w -> !a
  %r6 = graph.relu %m6 {placement = #p2d0} : !a
  %w7 = graph.read @w7 : !w
  %m7 = graph.matmul %r4, %w7 {placement = #p2d2} : !a, !w -> !a
  %r7 = graph.relu %m7 {placement = #p2d2} : !a
  %w8 = graph.read @w8 : !w
  %m8 = graph.matmul %r7, %w8 {placement = #p3d1} : !a, !w -> !a
  %r8 = graph.relu %m8 {placement = #p3d1} : !a
  %w9 = graph.read @w9 : !w
  %m9 = graph.matmul %r6, %w9 {placement = #p3d3} : !a, !w -> !a
  %r9 = graph.relu %m9 {placement = #p3d3} : !a
  %w10 = graph.read @w10 : !w
  %m10 = graph.matmul %r9, %w10 {placement = #p3d1} : !a, !w -> !a
  %r10 = graph.relu %m10 {placement = #p3d1} : !a
  %w11 = graph.read @w11 : !w
  %m11 = graph.matmul %r8, %w11 {placement = #p3d3} : !a, !w -> !a
  %r11 = graph.relu %m11 {placement = #p3d3} : !a
  %w12 = graph.read @w12 : !w
  %m12 = graph.matmul %r11, %w12 {placement = #p4d0} : !a, !w -> !a
  %r12 = graph.relu %m12 {placement = #p4d0} : !a
  %w13 = graph.read @w13 : !w
  %m13 = graph.matmul %r10, %w13 {placement = #p4d2} : !a, !w -> !a
  %r13 = graph.relu %m13 {placement = #p4d2} : !a
  %w14 = graph.read @w14 : !w
  %m14 = graph.matmul %r13, %w14 {placement = #p5d1} : !a, !w -> !a
  %r14 = graph.relu %m14 {placement = #p5d1} : !a
  %w15 = graph.read @w15 : !w
  %m15 = graph.matmul %r12, %w15 {placement = #p5d3} : !a, !w -> !a
  %r15 = graph.relu %m15 {placement = #p5d3} : !a
  %w16 = graph.read @w16 : !w
  %m16 = graph.matmul %r15, %w16 {placement = #p5d1} : !a, !w -> !a
  %r16 = graph.relu %m16 {placement = #p5d1} : !a
  %w17 = graph.read @w17 : !w
  %m17 = graph.matmul %r14, %w17 {placement = #p5d3} : !a, !w -> !a
  %r17 = graph.relu %m17 {placement = #p5d3} : !a
  %w18 = graph.read @w18 : !w
  %m18 = graph.matmul %r17, %w18 {placement = #p6d0} : !a, !w -> !a
  %r18 = graph.relu %m18 {placement = #p6d0} : !a
  %w19 = graph.read @w19 : !w
  %m19 = graph.matmul %r16, %w19 {placement = #p6d2} : !a, !w -> !a
  %r19 = graph.relu %m19 {placement = #p6d2} : !a
  %w20 = graph.read @w20 : !w
  %m20 = graph.matmul %r19, %w20 {placement = #p7d1} : !a, !w -> !a
  %r20 = graph.relu %m20 {placement = #p7d1} : !a
  %w21 = graph.read @w21 : !w
  %m21 = graph.matmul %r18, %w21 {placement = #p7d3} : !a, !w -> !a
  %r21 = graph.relu %m21 {placement = #p7d3} : !a
  %w22 = graph.read @w22 : !w
  %m22 = graph.matmul %r21, %w22 {placement = #p7d1} : !a, !w -> !a
  %r22 = graph.relu %m22 {placement = #p7d1} : !a
  %w23 = graph.read @w23 : !w
  %m23 = graph.matmul %r20, %w23 {placement = #p7d3} : !a, !w -> !a
  %r23 = graph.relu %m23 {placement = #p7d3} : !a
  %w24 = graph.read @w24 : !w
  %m24 = graph.matmul %r23, %w24 {placement = #p8d0} : !a, !w -> !a
  %r24 = graph.relu %m24 {placement = #p8d0} : !a
  %w25 = graph.read @w25 : !w
  %m25 = graph.matmul %r22, %w25 {placement = #p8d2} : !a, !w -> !a
  %r25 = graph.relu %m25 {placement = #p8d2} : !a
  %w26 = graph.read @w26 : !w
  %m26 = graph.matmul %r25, %w26 {placement = #p9d1} : !a, !w -> !a
  %r26 = graph.relu %m26 {placement = #p9d1} : !a
  %w27 = graph.read @w27 : !w
  %m27 = graph.matmul %r24, %w27 {placement = #p9d3} : !a, !w -> !a
  %r27 = graph.relu %m27 {placement = #p9d3} : !a
  %w28 = graph.read @w28 : !w
  %m28 = graph.matmul %r27, %w28 {placement = #p9d1} : !a, !w -> !a
  %r28 = graph.relu %m28 {placement = #p9d1} : !a
  %w29 = graph.read @w29 : !w
  %m29 = graph.matmul %r26, %w29 {placement = #p9d3} : !a, !w -> !a
  %r29 = graph.relu %m29 {placement = #p9d3} : !a
  %sum = graph.add %r29, %r28 {placement = #p9d3} : !a
  %abs = graph.abs %sum {placement = #p9d3} : !a
  %loss = graph.reduce mean %abs [0, 1] {placement = #p9d3} : !a -> tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}
