// DEFINE: %{a} = graph-assign-phases{phases=19},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=19},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand"}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s --mlir-print-local-scope -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | grep -E 'func[.]|exchange.(load|store|io_copy)|select %loss_is_finite' \
// RUN:   | filecheck %s

// Two lanes on two devices, in phases two apart. Each micro-batch saves a layer's output and its
// input, which is a copy from the other device. So r2 is stored twice: on device 0, which makes it,
// and as a copy with a numbered name on device 1, which reads it.
//
// The checks list every transfer in order, and the ops that make those stored values that have no
// name. NEW3 is the updated w3, which stays as it was if the loss is not finite.
// CHECK:      func.func @main

// Phase 0 stores the two halves of the input, and r0 and r1. Its weights, w0 and w1, are preloaded
// a phase ahead, as all are.
// CHECK-NEXT: %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load>
// CHECK-NEXT: %w1 = exchange.load @w1 {placement = #graph.placement<phase = -1, device = 1, slot = load>
// CHECK-NEXT: exchange.store %left to @spill.0 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r0 to @spill.2 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %right_1 to @spill.1 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r1 to @spill.4 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %left_1 to @spill.6 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r0_2 to @spill.8 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %right_3 to @spill.7 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r1_2 to @spill.10 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %left_2 to @spill.12 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r0_4 to @spill.14 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %right_5 to @spill.13 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r1_4 to @spill.16 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %left_3 to @spill.18 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r0_6 to @spill.20 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %right_7 to @spill.19 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r1_6 to @spill.22 {placement = #graph.placement<phase = 0, device = 1, micro_batch = 3, slot = compute>

// Phase 2 runs w2 to w5. It stores each layer's input and then its output, r2 to r5.
// CHECK-NEXT: %w2 = exchange.load @w2 {placement = #graph.placement<phase = 1, device = 0, slot = load>
// CHECK-NEXT: %w3 = exchange.load @w3 {placement = #graph.placement<phase = 1, device = 1, slot = load>
// CHECK-NEXT: %w4 = exchange.load @w4 {placement = #graph.placement<phase = 1, device = 0, slot = load>
// CHECK-NEXT: %w5 = exchange.load @w5 {placement = #graph.placement<phase = 1, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r1_1 to @spill.5 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r2 to @spill.24 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r0_1 to @spill.3 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r3 to @spill.26 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r3_1 to @spill.27 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r4 to @spill.28 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r2_1 to @spill.25 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r5 to @spill.30 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r1_3 to @spill.11 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r2_2 to @spill.32 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r0_3 to @spill.9 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r3_2 to @spill.34 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r3_3 to @spill.35 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r4_2 to @spill.36 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r2_3 to @spill.33 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r5_2 to @spill.38 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r1_5 to @spill.17 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r2_4 to @spill.40 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r0_5 to @spill.15 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r3_4 to @spill.42 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r3_5 to @spill.43 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r4_4 to @spill.44 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r2_5 to @spill.41 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r5_4 to @spill.46 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r1_7 to @spill.23 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r2_6 to @spill.48 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r0_7 to @spill.21 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r3_6 to @spill.50 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r3_7 to @spill.51 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r4_6 to @spill.52 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r2_7 to @spill.49 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r5_6 to @spill.54 {placement = #graph.placement<phase = 2, device = 1, micro_batch = 3, slot = compute>

// Phase 4 runs w6 and w7. It stores each layer's input and then its output, r6 and r7.
// CHECK-NEXT: %w6 = exchange.load @w6 {placement = #graph.placement<phase = 3, device = 0, slot = load>
// CHECK-NEXT: %w7 = exchange.load @w7 {placement = #graph.placement<phase = 3, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r5_1 to @spill.31 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r6 to @spill.56 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r4_1 to @spill.29 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r7 to @spill.58 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r5_3 to @spill.39 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r6_2 to @spill.60 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r4_3 to @spill.37 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r7_2 to @spill.62 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r5_5 to @spill.47 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r6_4 to @spill.64 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r4_5 to @spill.45 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r7_4 to @spill.66 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r5_7 to @spill.55 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r6_6 to @spill.68 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r4_7 to @spill.53 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r7_6 to @spill.70 {placement = #graph.placement<phase = 4, device = 1, micro_batch = 3, slot = compute>

// Phase 6 runs w8 to w11. It stores each layer's input and then its output, r8 to r11.
// CHECK-NEXT: %w8 = exchange.load @w8 {placement = #graph.placement<phase = 5, device = 0, slot = load>
// CHECK-NEXT: %w9 = exchange.load @w9 {placement = #graph.placement<phase = 5, device = 1, slot = load>
// CHECK-NEXT: %w10 = exchange.load @w10 {placement = #graph.placement<phase = 5, device = 0, slot = load>
// CHECK-NEXT: %w11 = exchange.load @w11 {placement = #graph.placement<phase = 5, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r7_1 to @spill.59 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r8 to @spill.72 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r6_1 to @spill.57 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r9 to @spill.74 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r9_1 to @spill.75 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r10 to @spill.76 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r8_1 to @spill.73 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r11 to @spill.78 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r7_3 to @spill.63 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r8_2 to @spill.80 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r6_3 to @spill.61 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r9_2 to @spill.82 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r9_3 to @spill.83 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r10_2 to @spill.84 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r8_3 to @spill.81 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r11_2 to @spill.86 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r7_5 to @spill.67 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r8_4 to @spill.88 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r6_5 to @spill.65 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r9_4 to @spill.90 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r9_5 to @spill.91 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r10_4 to @spill.92 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r8_5 to @spill.89 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r11_4 to @spill.94 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r7_7 to @spill.71 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r8_6 to @spill.96 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r6_7 to @spill.69 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r9_6 to @spill.98 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r9_7 to @spill.99 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r10_6 to @spill.100 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r8_7 to @spill.97 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r11_6 to @spill.102 {placement = #graph.placement<phase = 6, device = 1, micro_batch = 3, slot = compute>

// Phase 8 runs w12 and w13. It stores each layer's input and then its output, r12 and r13.
// CHECK-NEXT: %w12 = exchange.load @w12 {placement = #graph.placement<phase = 7, device = 0, slot = load>
// CHECK-NEXT: %w13 = exchange.load @w13 {placement = #graph.placement<phase = 7, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r11_1 to @spill.79 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r12 to @spill.104 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r10_1 to @spill.77 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r13 to @spill.106 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r11_3 to @spill.87 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r12_2 to @spill.108 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r10_3 to @spill.85 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r13_2 to @spill.110 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r11_5 to @spill.95 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r12_4 to @spill.112 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r10_5 to @spill.93 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r13_4 to @spill.114 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r11_7 to @spill.103 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r12_6 to @spill.116 {placement = #graph.placement<phase = 8, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r10_7 to @spill.101 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r13_6 to @spill.118 {placement = #graph.placement<phase = 8, device = 1, micro_batch = 3, slot = compute>

// Phase 10 runs w14 to w17. It stores each layer's input and then its output, r14 to r17.
// CHECK-NEXT: %w14 = exchange.load @w14 {placement = #graph.placement<phase = 9, device = 0, slot = load>
// CHECK-NEXT: %w15 = exchange.load @w15 {placement = #graph.placement<phase = 9, device = 1, slot = load>
// CHECK-NEXT: %w16 = exchange.load @w16 {placement = #graph.placement<phase = 9, device = 0, slot = load>
// CHECK-NEXT: %w17 = exchange.load @w17 {placement = #graph.placement<phase = 9, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r13_1 to @spill.107 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r14 to @spill.120 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r12_1 to @spill.105 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r15 to @spill.122 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r15_1 to @spill.123 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r16 to @spill.124 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r14_1 to @spill.121 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r17 to @spill.126 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r13_3 to @spill.111 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r14_2 to @spill.128 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r12_3 to @spill.109 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r15_2 to @spill.130 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r15_3 to @spill.131 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r16_2 to @spill.132 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r14_3 to @spill.129 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r17_2 to @spill.134 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r13_5 to @spill.115 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r14_4 to @spill.136 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r12_5 to @spill.113 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r15_4 to @spill.138 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r15_5 to @spill.139 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r16_4 to @spill.140 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r14_5 to @spill.137 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r17_4 to @spill.142 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r13_7 to @spill.119 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r14_6 to @spill.144 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r12_7 to @spill.117 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r15_6 to @spill.146 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r15_7 to @spill.147 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r16_6 to @spill.148 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r14_7 to @spill.145 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r17_6 to @spill.150 {placement = #graph.placement<phase = 10, device = 1, micro_batch = 3, slot = compute>

// Phase 12 runs w18 and w19. It stores each layer's input and then its output, r18 and r19.
// CHECK-NEXT: %w18 = exchange.load @w18 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %w19 = exchange.load @w19 {placement = #graph.placement<phase = 11, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r17_1 to @spill.127 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r18 to @spill.152 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r16_1 to @spill.125 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r19 to @spill.154 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r17_3 to @spill.135 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r18_2 to @spill.156 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r16_3 to @spill.133 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r19_2 to @spill.158 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r17_5 to @spill.143 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r18_4 to @spill.160 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r16_5 to @spill.141 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r19_4 to @spill.162 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r17_7 to @spill.151 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r18_6 to @spill.164 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r16_7 to @spill.149 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r19_6 to @spill.166 {placement = #graph.placement<phase = 12, device = 1, micro_batch = 3, slot = compute>

// Phase 14 runs w20 to w23. It stores each layer's input and then its output, r20 to r23.
// CHECK-NEXT: %w20 = exchange.load @w20 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %w21 = exchange.load @w21 {placement = #graph.placement<phase = 13, device = 1, slot = load>
// CHECK-NEXT: %w22 = exchange.load @w22 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %w23 = exchange.load @w23 {placement = #graph.placement<phase = 13, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r19_1 to @spill.155 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r20 to @spill.168 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r18_1 to @spill.153 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r21 to @spill.170 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r21_1 to @spill.171 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r22 to @spill.172 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r20_1 to @spill.169 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r23 to @spill.174 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r19_3 to @spill.159 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r20_2 to @spill.176 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r18_3 to @spill.157 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r21_2 to @spill.178 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r21_3 to @spill.179 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r22_2 to @spill.180 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r20_3 to @spill.177 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r23_2 to @spill.182 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r19_5 to @spill.163 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r20_4 to @spill.184 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r18_5 to @spill.161 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r21_4 to @spill.186 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r21_5 to @spill.187 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r22_4 to @spill.188 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r20_5 to @spill.185 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r23_4 to @spill.190 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r19_7 to @spill.167 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r20_6 to @spill.192 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r18_7 to @spill.165 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r21_6 to @spill.194 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r21_7 to @spill.195 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r22_6 to @spill.196 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r20_7 to @spill.193 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r23_6 to @spill.198 {placement = #graph.placement<phase = 14, device = 1, micro_batch = 3, slot = compute>

// Phase 16 runs w24 and w25. It stores each layer's input and then its output, r24 and r25.
// CHECK-NEXT: %w24 = exchange.load @w24 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %w25 = exchange.load @w25 {placement = #graph.placement<phase = 15, device = 1, slot = load>
// CHECK-NEXT: exchange.store %r23_1 to @spill.175 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r24 to @spill.200 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r22_1 to @spill.173 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r25 to @spill.201 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r23_3 to @spill.183 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r24_2 to @spill.202 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r22_3 to @spill.181 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r25_2 to @spill.203 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r23_5 to @spill.191 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r24_4 to @spill.204 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r22_5 to @spill.189 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r25_4 to @spill.205 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r23_7 to @spill.199 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r24_6 to @spill.206 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r22_7 to @spill.197 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: exchange.store %r25_6 to @spill.207 {placement = #graph.placement<phase = 16, device = 1, micro_batch = 3, slot = compute>

// Phase 18 runs w26 to w29 both ways, so it stores only their new values.
// CHECK-NEXT: %w26 = exchange.load @w26 {placement = #graph.placement<phase = 17, device = 0, slot = load>
// CHECK-NEXT: %w27 = exchange.load @w27 {placement = #graph.placement<phase = 17, device = 1, slot = load>
// CHECK-NEXT: %w28 = exchange.load @w28 {placement = #graph.placement<phase = 17, device = 0, slot = load>
// CHECK-NEXT: %w29 = exchange.load @w29 {placement = #graph.placement<phase = 17, device = 1, slot = load>
// CHECK-NEXT: %[[NEW29:.+]] = graph.select %loss_is_finite, %{{.+}}, %w29 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW29]] to @w29 {placement = #graph.placement<phase = 18, device = 1, slot = store>
// CHECK-NEXT: %[[NEW28:.+]] = graph.select %loss_is_finite, %{{.+}}, %w28 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW28]] to @w28 {placement = #graph.placement<phase = 18, device = 0, slot = store>
// CHECK-NEXT: %[[NEW26:.+]] = graph.select %loss_is_finite, %{{.+}}, %w26 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW26]] to @w26 {placement = #graph.placement<phase = 18, device = 0, slot = store>
// CHECK-NEXT: %[[NEW27:.+]] = graph.select %loss_is_finite, %{{.+}}, %w27 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW27]] to @w27 {placement = #graph.placement<phase = 18, device = 1, slot = store>

// Phase 20 loads what phase 16 stored, last layer first, and updates w24 and w25.
// CHECK-NEXT: %w25_1 = exchange.load @w25 {placement = #graph.placement<phase = 19, device = 1, slot = load>
// CHECK-NEXT: %w24_1 = exchange.load @w24 {placement = #graph.placement<phase = 19, device = 0, slot = load>
// CHECK-NEXT: %r25_8 = exchange.load @spill.201 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r22_8 = exchange.load @spill.173 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r24_8 = exchange.load @spill.200 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r23_8 = exchange.load @spill.175 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r25_9 = exchange.load @spill.203 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r22_9 = exchange.load @spill.181 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r24_9 = exchange.load @spill.202 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r23_9 = exchange.load @spill.183 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r25_10 = exchange.load @spill.205 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r22_10 = exchange.load @spill.189 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r24_10 = exchange.load @spill.204 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r23_10 = exchange.load @spill.191 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r25_11 = exchange.load @spill.207 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r22_11 = exchange.load @spill.197 {placement = #graph.placement<phase = 20, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r24_11 = exchange.load @spill.206 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r23_11 = exchange.load @spill.199 {placement = #graph.placement<phase = 20, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW24:.+]] = graph.select %loss_is_finite, %{{.+}}, %w24_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW24]] to @w24 {placement = #graph.placement<phase = 20, device = 0, slot = store>
// CHECK-NEXT: %[[NEW25:.+]] = graph.select %loss_is_finite, %{{.+}}, %w25_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW25]] to @w25 {placement = #graph.placement<phase = 20, device = 1, slot = store>

// Phase 22 loads what phase 14 stored, last layer first, and updates w20 to w23.
// CHECK-NEXT: %w23_1 = exchange.load @w23 {placement = #graph.placement<phase = 21, device = 1, slot = load>
// CHECK-NEXT: %w22_1 = exchange.load @w22 {placement = #graph.placement<phase = 21, device = 0, slot = load>
// CHECK-NEXT: %w21_1 = exchange.load @w21 {placement = #graph.placement<phase = 21, device = 1, slot = load>
// CHECK-NEXT: %w20_1 = exchange.load @w20 {placement = #graph.placement<phase = 21, device = 0, slot = load>
// CHECK-NEXT: %r23_12 = exchange.load @spill.174 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r20_8 = exchange.load @spill.169 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r22_12 = exchange.load @spill.172 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r21_8 = exchange.load @spill.171 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r21_9 = exchange.load @spill.170 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r18_8 = exchange.load @spill.153 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r20_9 = exchange.load @spill.168 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r19_8 = exchange.load @spill.155 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r23_13 = exchange.load @spill.182 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r20_10 = exchange.load @spill.177 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r22_13 = exchange.load @spill.180 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r21_10 = exchange.load @spill.179 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r21_11 = exchange.load @spill.178 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r18_9 = exchange.load @spill.157 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r20_11 = exchange.load @spill.176 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r19_9 = exchange.load @spill.159 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r23_14 = exchange.load @spill.190 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r20_12 = exchange.load @spill.185 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r22_14 = exchange.load @spill.188 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r21_12 = exchange.load @spill.187 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r21_13 = exchange.load @spill.186 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r18_10 = exchange.load @spill.161 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r20_13 = exchange.load @spill.184 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r19_10 = exchange.load @spill.163 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r23_15 = exchange.load @spill.198 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r20_14 = exchange.load @spill.193 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r22_15 = exchange.load @spill.196 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r21_14 = exchange.load @spill.195 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r21_15 = exchange.load @spill.194 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r18_11 = exchange.load @spill.165 {placement = #graph.placement<phase = 22, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r20_15 = exchange.load @spill.192 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r19_11 = exchange.load @spill.167 {placement = #graph.placement<phase = 22, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW23:.+]] = graph.select %loss_is_finite, %{{.+}}, %w23_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW23]] to @w23 {placement = #graph.placement<phase = 22, device = 1, slot = store>
// CHECK-NEXT: %[[NEW22:.+]] = graph.select %loss_is_finite, %{{.+}}, %w22_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW22]] to @w22 {placement = #graph.placement<phase = 22, device = 0, slot = store>
// CHECK-NEXT: %[[NEW20:.+]] = graph.select %loss_is_finite, %{{.+}}, %w20_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW20]] to @w20 {placement = #graph.placement<phase = 22, device = 0, slot = store>
// CHECK-NEXT: %[[NEW21:.+]] = graph.select %loss_is_finite, %{{.+}}, %w21_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW21]] to @w21 {placement = #graph.placement<phase = 22, device = 1, slot = store>

// Phase 24 loads what phase 12 stored, last layer first, and updates w18 and w19.
// CHECK-NEXT: %w19_1 = exchange.load @w19 {placement = #graph.placement<phase = 23, device = 1, slot = load>
// CHECK-NEXT: %w18_1 = exchange.load @w18 {placement = #graph.placement<phase = 23, device = 0, slot = load>
// CHECK-NEXT: %r19_12 = exchange.load @spill.154 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r16_8 = exchange.load @spill.125 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r18_12 = exchange.load @spill.152 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r17_8 = exchange.load @spill.127 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r19_13 = exchange.load @spill.158 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r16_9 = exchange.load @spill.133 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r18_13 = exchange.load @spill.156 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r17_9 = exchange.load @spill.135 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r19_14 = exchange.load @spill.162 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r16_10 = exchange.load @spill.141 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r18_14 = exchange.load @spill.160 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r17_10 = exchange.load @spill.143 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r19_15 = exchange.load @spill.166 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r16_11 = exchange.load @spill.149 {placement = #graph.placement<phase = 24, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r18_15 = exchange.load @spill.164 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r17_11 = exchange.load @spill.151 {placement = #graph.placement<phase = 24, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW18:.+]] = graph.select %loss_is_finite, %{{.+}}, %w18_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW18]] to @w18 {placement = #graph.placement<phase = 24, device = 0, slot = store>
// CHECK-NEXT: %[[NEW19:.+]] = graph.select %loss_is_finite, %{{.+}}, %w19_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW19]] to @w19 {placement = #graph.placement<phase = 24, device = 1, slot = store>

// Phase 26 loads what phase 10 stored, last layer first, and updates w14 to w17.
// CHECK-NEXT: %w17_1 = exchange.load @w17 {placement = #graph.placement<phase = 25, device = 1, slot = load>
// CHECK-NEXT: %w16_1 = exchange.load @w16 {placement = #graph.placement<phase = 25, device = 0, slot = load>
// CHECK-NEXT: %w15_1 = exchange.load @w15 {placement = #graph.placement<phase = 25, device = 1, slot = load>
// CHECK-NEXT: %w14_1 = exchange.load @w14 {placement = #graph.placement<phase = 25, device = 0, slot = load>
// CHECK-NEXT: %r17_12 = exchange.load @spill.126 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r14_8 = exchange.load @spill.121 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r16_12 = exchange.load @spill.124 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r15_8 = exchange.load @spill.123 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r15_9 = exchange.load @spill.122 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r12_8 = exchange.load @spill.105 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r14_9 = exchange.load @spill.120 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r13_8 = exchange.load @spill.107 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r17_13 = exchange.load @spill.134 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r14_10 = exchange.load @spill.129 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r16_13 = exchange.load @spill.132 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r15_10 = exchange.load @spill.131 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r15_11 = exchange.load @spill.130 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r12_9 = exchange.load @spill.109 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r14_11 = exchange.load @spill.128 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r13_9 = exchange.load @spill.111 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r17_14 = exchange.load @spill.142 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r14_12 = exchange.load @spill.137 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r16_14 = exchange.load @spill.140 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r15_12 = exchange.load @spill.139 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r15_13 = exchange.load @spill.138 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r12_10 = exchange.load @spill.113 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r14_13 = exchange.load @spill.136 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r13_10 = exchange.load @spill.115 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r17_15 = exchange.load @spill.150 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r14_14 = exchange.load @spill.145 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r16_15 = exchange.load @spill.148 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r15_14 = exchange.load @spill.147 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r15_15 = exchange.load @spill.146 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r12_11 = exchange.load @spill.117 {placement = #graph.placement<phase = 26, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r14_15 = exchange.load @spill.144 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r13_11 = exchange.load @spill.119 {placement = #graph.placement<phase = 26, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW17:.+]] = graph.select %loss_is_finite, %{{.+}}, %w17_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW17]] to @w17 {placement = #graph.placement<phase = 26, device = 1, slot = store>
// CHECK-NEXT: %[[NEW16:.+]] = graph.select %loss_is_finite, %{{.+}}, %w16_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW16]] to @w16 {placement = #graph.placement<phase = 26, device = 0, slot = store>
// CHECK-NEXT: %[[NEW14:.+]] = graph.select %loss_is_finite, %{{.+}}, %w14_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW14]] to @w14 {placement = #graph.placement<phase = 26, device = 0, slot = store>
// CHECK-NEXT: %[[NEW15:.+]] = graph.select %loss_is_finite, %{{.+}}, %w15_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW15]] to @w15 {placement = #graph.placement<phase = 26, device = 1, slot = store>

// Phase 28 loads what phase 8 stored, last layer first, and updates w12 and w13.
// CHECK-NEXT: %w13_1 = exchange.load @w13 {placement = #graph.placement<phase = 27, device = 1, slot = load>
// CHECK-NEXT: %w12_1 = exchange.load @w12 {placement = #graph.placement<phase = 27, device = 0, slot = load>
// CHECK-NEXT: %r13_12 = exchange.load @spill.106 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r10_8 = exchange.load @spill.77 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r12_12 = exchange.load @spill.104 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r11_8 = exchange.load @spill.79 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r13_13 = exchange.load @spill.110 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r10_9 = exchange.load @spill.85 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r12_13 = exchange.load @spill.108 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r11_9 = exchange.load @spill.87 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r13_14 = exchange.load @spill.114 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r10_10 = exchange.load @spill.93 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r12_14 = exchange.load @spill.112 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r11_10 = exchange.load @spill.95 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r13_15 = exchange.load @spill.118 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r10_11 = exchange.load @spill.101 {placement = #graph.placement<phase = 28, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r12_15 = exchange.load @spill.116 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r11_11 = exchange.load @spill.103 {placement = #graph.placement<phase = 28, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW12:.+]] = graph.select %loss_is_finite, %{{.+}}, %w12_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW12]] to @w12 {placement = #graph.placement<phase = 28, device = 0, slot = store>
// CHECK-NEXT: %[[NEW13:.+]] = graph.select %loss_is_finite, %{{.+}}, %w13_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW13]] to @w13 {placement = #graph.placement<phase = 28, device = 1, slot = store>

// Phase 30 loads what phase 6 stored, last layer first, and updates w8 to w11.
// CHECK-NEXT: %w11_1 = exchange.load @w11 {placement = #graph.placement<phase = 29, device = 1, slot = load>
// CHECK-NEXT: %w10_1 = exchange.load @w10 {placement = #graph.placement<phase = 29, device = 0, slot = load>
// CHECK-NEXT: %w9_1 = exchange.load @w9 {placement = #graph.placement<phase = 29, device = 1, slot = load>
// CHECK-NEXT: %w8_1 = exchange.load @w8 {placement = #graph.placement<phase = 29, device = 0, slot = load>
// CHECK-NEXT: %r11_12 = exchange.load @spill.78 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r8_8 = exchange.load @spill.73 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r10_12 = exchange.load @spill.76 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r9_8 = exchange.load @spill.75 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r9_9 = exchange.load @spill.74 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r6_8 = exchange.load @spill.57 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r8_9 = exchange.load @spill.72 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r7_8 = exchange.load @spill.59 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r11_13 = exchange.load @spill.86 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r8_10 = exchange.load @spill.81 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r10_13 = exchange.load @spill.84 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r9_10 = exchange.load @spill.83 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r9_11 = exchange.load @spill.82 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r6_9 = exchange.load @spill.61 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r8_11 = exchange.load @spill.80 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r7_9 = exchange.load @spill.63 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r11_14 = exchange.load @spill.94 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r8_12 = exchange.load @spill.89 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r10_14 = exchange.load @spill.92 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r9_12 = exchange.load @spill.91 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r9_13 = exchange.load @spill.90 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r6_10 = exchange.load @spill.65 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r8_13 = exchange.load @spill.88 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r7_10 = exchange.load @spill.67 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r11_15 = exchange.load @spill.102 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r8_14 = exchange.load @spill.97 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r10_15 = exchange.load @spill.100 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r9_14 = exchange.load @spill.99 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r9_15 = exchange.load @spill.98 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r6_11 = exchange.load @spill.69 {placement = #graph.placement<phase = 30, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r8_15 = exchange.load @spill.96 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r7_11 = exchange.load @spill.71 {placement = #graph.placement<phase = 30, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW11:.+]] = graph.select %loss_is_finite, %{{.+}}, %w11_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW11]] to @w11 {placement = #graph.placement<phase = 30, device = 1, slot = store>
// CHECK-NEXT: %[[NEW10:.+]] = graph.select %loss_is_finite, %{{.+}}, %w10_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW10]] to @w10 {placement = #graph.placement<phase = 30, device = 0, slot = store>
// CHECK-NEXT: %[[NEW8:.+]] = graph.select %loss_is_finite, %{{.+}}, %w8_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW8]] to @w8 {placement = #graph.placement<phase = 30, device = 0, slot = store>
// CHECK-NEXT: %[[NEW9:.+]] = graph.select %loss_is_finite, %{{.+}}, %w9_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW9]] to @w9 {placement = #graph.placement<phase = 30, device = 1, slot = store>

// Phase 32 loads what phase 4 stored, last layer first, and updates w6 and w7.
// CHECK-NEXT: %w7_1 = exchange.load @w7 {placement = #graph.placement<phase = 31, device = 1, slot = load>
// CHECK-NEXT: %w6_1 = exchange.load @w6 {placement = #graph.placement<phase = 31, device = 0, slot = load>
// CHECK-NEXT: %r7_12 = exchange.load @spill.58 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r4_8 = exchange.load @spill.29 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r6_12 = exchange.load @spill.56 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r5_8 = exchange.load @spill.31 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r7_13 = exchange.load @spill.62 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r4_9 = exchange.load @spill.37 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r6_13 = exchange.load @spill.60 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r5_9 = exchange.load @spill.39 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r7_14 = exchange.load @spill.66 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r4_10 = exchange.load @spill.45 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r6_14 = exchange.load @spill.64 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r5_10 = exchange.load @spill.47 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r7_15 = exchange.load @spill.70 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r4_11 = exchange.load @spill.53 {placement = #graph.placement<phase = 32, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r6_15 = exchange.load @spill.68 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r5_11 = exchange.load @spill.55 {placement = #graph.placement<phase = 32, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW6:.+]] = graph.select %loss_is_finite, %{{.+}}, %w6_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW6]] to @w6 {placement = #graph.placement<phase = 32, device = 0, slot = store>
// CHECK-NEXT: %[[NEW7:.+]] = graph.select %loss_is_finite, %{{.+}}, %w7_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW7]] to @w7 {placement = #graph.placement<phase = 32, device = 1, slot = store>

// Phase 34 loads what phase 2 stored, last layer first, and updates w2 to w5.
// CHECK-NEXT: %w5_1 = exchange.load @w5 {placement = #graph.placement<phase = 33, device = 1, slot = load>
// CHECK-NEXT: %w4_1 = exchange.load @w4 {placement = #graph.placement<phase = 33, device = 0, slot = load>
// CHECK-NEXT: %w3_1 = exchange.load @w3 {placement = #graph.placement<phase = 33, device = 1, slot = load>
// CHECK-NEXT: %w2_1 = exchange.load @w2 {placement = #graph.placement<phase = 33, device = 0, slot = load>
// CHECK-NEXT: %r5_12 = exchange.load @spill.30 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r2_8 = exchange.load @spill.25 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r4_12 = exchange.load @spill.28 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r3_8 = exchange.load @spill.27 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r3_9 = exchange.load @spill.26 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r0_8 = exchange.load @spill.3 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r2_9 = exchange.load @spill.24 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r1_8 = exchange.load @spill.5 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r5_13 = exchange.load @spill.38 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r2_10 = exchange.load @spill.33 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r4_13 = exchange.load @spill.36 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r3_10 = exchange.load @spill.35 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r3_11 = exchange.load @spill.34 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r0_9 = exchange.load @spill.9 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r2_11 = exchange.load @spill.32 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r1_9 = exchange.load @spill.11 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r5_14 = exchange.load @spill.46 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r2_12 = exchange.load @spill.41 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r4_14 = exchange.load @spill.44 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r3_12 = exchange.load @spill.43 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r3_13 = exchange.load @spill.42 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r0_10 = exchange.load @spill.15 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r2_13 = exchange.load @spill.40 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r1_10 = exchange.load @spill.17 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r5_15 = exchange.load @spill.54 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r2_14 = exchange.load @spill.49 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r4_15 = exchange.load @spill.52 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r3_14 = exchange.load @spill.51 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r3_15 = exchange.load @spill.50 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r0_11 = exchange.load @spill.21 {placement = #graph.placement<phase = 34, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r2_15 = exchange.load @spill.48 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r1_11 = exchange.load @spill.23 {placement = #graph.placement<phase = 34, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW5:.+]] = graph.select %loss_is_finite, %{{.+}}, %w5_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW5]] to @w5 {placement = #graph.placement<phase = 34, device = 1, slot = store>
// CHECK-NEXT: %[[NEW4:.+]] = graph.select %loss_is_finite, %{{.+}}, %w4_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW4]] to @w4 {placement = #graph.placement<phase = 34, device = 0, slot = store>
// CHECK-NEXT: %[[NEW2:.+]] = graph.select %loss_is_finite, %{{.+}}, %w2_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW2]] to @w2 {placement = #graph.placement<phase = 34, device = 0, slot = store>
// CHECK-NEXT: %[[NEW3:.+]] = graph.select %loss_is_finite, %{{.+}}, %w3_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW3]] to @w3 {placement = #graph.placement<phase = 34, device = 1, slot = store>

// Phase 36 loads what phase 0 stored, last layer first, and updates w0 and w1.
// CHECK-NEXT: %w1_1 = exchange.load @w1 {placement = #graph.placement<phase = 35, device = 1, slot = load>
// CHECK-NEXT: %w0_1 = exchange.load @w0 {placement = #graph.placement<phase = 35, device = 0, slot = load>
// CHECK-NEXT: %r1_12 = exchange.load @spill.4 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %right_8 = exchange.load @spill.1 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r0_12 = exchange.load @spill.2 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %left_4 = exchange.load @spill.0 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r1_13 = exchange.load @spill.10 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %right_9 = exchange.load @spill.7 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r0_13 = exchange.load @spill.8 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %left_5 = exchange.load @spill.6 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r1_14 = exchange.load @spill.16 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %right_10 = exchange.load @spill.13 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r0_14 = exchange.load @spill.14 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %left_6 = exchange.load @spill.12 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r1_15 = exchange.load @spill.22 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %right_11 = exchange.load @spill.19 {placement = #graph.placement<phase = 36, device = 1, micro_batch = 3, slot = compute>
// CHECK-NEXT: %r0_15 = exchange.load @spill.20 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %left_7 = exchange.load @spill.18 {placement = #graph.placement<phase = 36, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW1:.+]] = graph.select %loss_is_finite, %{{.+}}, %w1_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW1]] to @w1 {placement = #graph.placement<phase = 36, device = 1, slot = store>
// CHECK-NEXT: %[[NEW0:.+]] = graph.select %loss_is_finite, %{{.+}}, %w0_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW0]] to @w0 {placement = #graph.placement<phase = 36, device = 0, slot = store>
// CHECK-NEXT: func.return

!w = tensor<1x100x100xf32>
!a = tensor<1x8x100xf32>
#p0d0 = #graph.placement<phase = 0, device = 0>
#p0d1 = #graph.placement<phase = 0, device = 1>
#p2d0 = #graph.placement<phase = 2, device = 0>
#p2d1 = #graph.placement<phase = 2, device = 1>
#p4d0 = #graph.placement<phase = 4, device = 0>
#p4d1 = #graph.placement<phase = 4, device = 1>
#p6d0 = #graph.placement<phase = 6, device = 0>
#p6d1 = #graph.placement<phase = 6, device = 1>
#p8d0 = #graph.placement<phase = 8, device = 0>
#p8d1 = #graph.placement<phase = 8, device = 1>
#p10d0 = #graph.placement<phase = 10, device = 0>
#p10d1 = #graph.placement<phase = 10, device = 1>
#p12d0 = #graph.placement<phase = 12, device = 0>
#p12d1 = #graph.placement<phase = 12, device = 1>
#p14d0 = #graph.placement<phase = 14, device = 0>
#p14d1 = #graph.placement<phase = 14, device = 1>
#p16d0 = #graph.placement<phase = 16, device = 0>
#p16d1 = #graph.placement<phase = 16, device = 1>
#p18d0 = #graph.placement<phase = 18, device = 0>
#p18d1 = #graph.placement<phase = 18, device = 1>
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
  %x = exchange.host_load "x" : tensor<8x200xf32>
  %left = graph.slice %x from [0, 0] by [1, 1] {placement = #p0d0} : tensor<8x200xf32> -> tensor<8x100xf32>
  %right = graph.slice %x from [0, 100] by [1, 1] {placement = #p0d0} : tensor<8x200xf32> -> tensor<8x100xf32>
  %w0 = graph.read @w0 : !w
  %m0 = graph.matmul %left, %w0 {placement = #p0d0} : tensor<8x100xf32>, !w -> !a
  %r0 = graph.relu %m0 {placement = #p0d0} : !a
  %w1 = graph.read @w1 : !w
  %m1 = graph.matmul %right, %w1 {placement = #p0d1} : tensor<8x100xf32>, !w -> !a
  %r1 = graph.relu %m1 {placement = #p0d1} : !a
  %w2 = graph.read @w2 : !w
  %m2 = graph.matmul %r1, %w2 {placement = #p2d0} : !a, !w -> !a
  %r2 = graph.relu %m2 {placement = #p2d0} : !a
  %w3 = graph.read @w3 : !w
  %m3 = graph.matmul %r0, %w3 {placement = #p2d1} : !a, !w -> !a
  %r3 = graph.relu %m3 {placement = #p2d1} : !a
  %w4 = graph.read @w4 : !w
  %m4 = graph.matmul %r3, %w4 {placement = #p2d0} : !a, !w -> !a
  %r4 = graph.relu %m4 {placement = #p2d0} : !a
  %w5 = graph.read @w5 : !w
  %m5 = graph.matmul %r2, %w5 {placement = #p2d1} : !a, !w -> !a
  %r5 = graph.relu %m5 {placement = #p2d1} : !a
  %w6 = graph.read @w6 : !w
  %m6 = graph.matmul %r5, %w6 {placement = #p4d0} : !a, !w -> !a
  %r6 = graph.relu %m6 {placement = #p4d0} : !a
  %w7 = graph.read @w7 : !w
  %m7 = graph.matmul %r4, %w7 {placement = #p4d1} : !a, !w -> !a
  %r7 = graph.relu %m7 {placement = #p4d1} : !a
  %w8 = graph.read @w8 : !w
  %m8 = graph.matmul %r7, %w8 {placement = #p6d0} : !a, !w -> !a
  %r8 = graph.relu %m8 {placement = #p6d0} : !a
  %w9 = graph.read @w9 : !w
  %m9 = graph.matmul %r6, %w9 {placement = #p6d1} : !a, !w -> !a
  %r9 = graph.relu %m9 {placement = #p6d1} : !a
  %w10 = graph.read @w10 : !w
  %m10 = graph.matmul %r9, %w10 {placement = #p6d0} : !a, !w -> !a
  %r10 = graph.relu %m10 {placement = #p6d0} : !a
  %w11 = graph.read @w11 : !w
  %m11 = graph.matmul %r8, %w11 {placement = #p6d1} : !a, !w -> !a
  %r11 = graph.relu %m11 {placement = #p6d1} : !a
  %w12 = graph.read @w12 : !w
  %m12 = graph.matmul %r11, %w12 {placement = #p8d0} : !a, !w -> !a
  %r12 = graph.relu %m12 {placement = #p8d0} : !a
  %w13 = graph.read @w13 : !w
  %m13 = graph.matmul %r10, %w13 {placement = #p8d1} : !a, !w -> !a
  %r13 = graph.relu %m13 {placement = #p8d1} : !a
  %w14 = graph.read @w14 : !w
  %m14 = graph.matmul %r13, %w14 {placement = #p10d0} : !a, !w -> !a
  %r14 = graph.relu %m14 {placement = #p10d0} : !a
  %w15 = graph.read @w15 : !w
  %m15 = graph.matmul %r12, %w15 {placement = #p10d1} : !a, !w -> !a
  %r15 = graph.relu %m15 {placement = #p10d1} : !a
  %w16 = graph.read @w16 : !w
  %m16 = graph.matmul %r15, %w16 {placement = #p10d0} : !a, !w -> !a
  %r16 = graph.relu %m16 {placement = #p10d0} : !a
  %w17 = graph.read @w17 : !w
  %m17 = graph.matmul %r14, %w17 {placement = #p10d1} : !a, !w -> !a
  %r17 = graph.relu %m17 {placement = #p10d1} : !a
  %w18 = graph.read @w18 : !w
  %m18 = graph.matmul %r17, %w18 {placement = #p12d0} : !a, !w -> !a
  %r18 = graph.relu %m18 {placement = #p12d0} : !a
  %w19 = graph.read @w19 : !w
  %m19 = graph.matmul %r16, %w19 {placement = #p12d1} : !a, !w -> !a
  %r19 = graph.relu %m19 {placement = #p12d1} : !a
  %w20 = graph.read @w20 : !w
  %m20 = graph.matmul %r19, %w20 {placement = #p14d0} : !a, !w -> !a
  %r20 = graph.relu %m20 {placement = #p14d0} : !a
  %w21 = graph.read @w21 : !w
  %m21 = graph.matmul %r18, %w21 {placement = #p14d1} : !a, !w -> !a
  %r21 = graph.relu %m21 {placement = #p14d1} : !a
  %w22 = graph.read @w22 : !w
  %m22 = graph.matmul %r21, %w22 {placement = #p14d0} : !a, !w -> !a
  %r22 = graph.relu %m22 {placement = #p14d0} : !a
  %w23 = graph.read @w23 : !w
  %m23 = graph.matmul %r20, %w23 {placement = #p14d1} : !a, !w -> !a
  %r23 = graph.relu %m23 {placement = #p14d1} : !a
  %w24 = graph.read @w24 : !w
  %m24 = graph.matmul %r23, %w24 {placement = #p16d0} : !a, !w -> !a
  %r24 = graph.relu %m24 {placement = #p16d0} : !a
  %w25 = graph.read @w25 : !w
  %m25 = graph.matmul %r22, %w25 {placement = #p16d1} : !a, !w -> !a
  %r25 = graph.relu %m25 {placement = #p16d1} : !a
  %w26 = graph.read @w26 : !w
  %m26 = graph.matmul %r25, %w26 {placement = #p18d0} : !a, !w -> !a
  %r26 = graph.relu %m26 {placement = #p18d0} : !a
  %w27 = graph.read @w27 : !w
  %m27 = graph.matmul %r24, %w27 {placement = #p18d1} : !a, !w -> !a
  %r27 = graph.relu %m27 {placement = #p18d1} : !a
  %w28 = graph.read @w28 : !w
  %m28 = graph.matmul %r27, %w28 {placement = #p18d0} : !a, !w -> !a
  %r28 = graph.relu %m28 {placement = #p18d0} : !a
  %w29 = graph.read @w29 : !w
  %m29 = graph.matmul %r26, %w29 {placement = #p18d1} : !a, !w -> !a
  %r29 = graph.relu %m29 {placement = #p18d1} : !a
  %sum = graph.add %r29, %r28 {placement = #p18d0} : !a
  %abs = graph.abs %sum {placement = #p18d0} : !a
  %loss = graph.reduce mean %abs [0, 1, 2] {placement = #p18d0} : !a -> tensor<1x1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1x1xf32>
  return
}
