// DEFINE: %{a} = graph-assign-phases{phases=9},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=9},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand"}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s --mlir-print-local-scope -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | grep -E 'func[.]|exchange.(load|store|io_copy)|select %loss_is_finite|dynamic_slice %x' \
// RUN:   | filecheck %s

// Five layers two phases apart. An output stays in memory for the next layer, and each micro-
// batch's is stored on demand after that.
//
// The checks list every transfer in order, and the ops that make those stored values that have no
// name. NEW3 is the updated w3, which stays as it was if the loss is not finite.
// CHECK:      func.func @main

// Layer 0, in phase 0, stores each micro-batch's slice of the input. Its weight is preloaded a
// phase ahead, as each one is.
// CHECK-NEXT: %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load>
// CHECK-NEXT: %[[X0:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 0
// CHECK-NEXT: exchange.store %[[X0]] to @spill.0 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %[[X1:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 1
// CHECK-NEXT: exchange.store %[[X1]] to @spill.2 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %[[X2:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 2
// CHECK-NEXT: exchange.store %[[X2]] to @spill.4 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %[[X3:.+]] = graph.dynamic_slice %x {{.*}}micro_batch = 3
// CHECK-NEXT: exchange.store %[[X3]] to @spill.6 {placement = #graph.placement<phase = 0, device = 0, micro_batch = 3, slot = compute>

// Layer 1, in phase 2, stores its input r0, which is next read in phase 14.
// CHECK-NEXT: %w1 = exchange.load @w1 {placement = #graph.placement<phase = 1, device = 0, slot = load>
// CHECK-NEXT: exchange.store %r0 to @spill.1 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r0_1 to @spill.3 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r0_2 to @spill.5 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r0_3 to @spill.7 {placement = #graph.placement<phase = 2, device = 0, micro_batch = 3, slot = compute>

// Layer 2, in phase 4, stores its input r1, which is next read in phase 12.
// CHECK-NEXT: %w2 = exchange.load @w2 {placement = #graph.placement<phase = 3, device = 0, slot = load>
// CHECK-NEXT: exchange.store %r1 to @spill.8 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r1_1 to @spill.9 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r1_2 to @spill.10 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r1_3 to @spill.11 {placement = #graph.placement<phase = 4, device = 0, micro_batch = 3, slot = compute>

// Layer 3, in phase 6, stores its input r2, which is next read in phase 10.
// CHECK-NEXT: %w3 = exchange.load @w3 {placement = #graph.placement<phase = 5, device = 0, slot = load>
// CHECK-NEXT: exchange.store %r2 to @spill.12 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: exchange.store %r2_1 to @spill.13 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: exchange.store %r2_2 to @spill.14 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: exchange.store %r2_3 to @spill.15 {placement = #graph.placement<phase = 6, device = 0, micro_batch = 3, slot = compute>

// Layer 4, in phase 8, turns round and updates w4. r3, r4 and all gradients stay in memory.
// CHECK-NEXT: %w4 = exchange.load @w4 {placement = #graph.placement<phase = 7, device = 0, slot = load>
// CHECK-NEXT: %[[NEW4:.+]] = graph.select %loss_is_finite, %{{.+}}, %w4 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW4]] to @w4 {placement = #graph.placement<phase = 8, device = 0, slot = store>

// The gradient of layer 3, in phase 10, loads r2 on demand and updates w3.
// CHECK-NEXT: %w3_1 = exchange.load @w3 {placement = #graph.placement<phase = 9, device = 0, slot = load>
// CHECK-NEXT: %r2_4 = exchange.load @spill.12 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r2_5 = exchange.load @spill.13 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r2_6 = exchange.load @spill.14 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r2_7 = exchange.load @spill.15 {placement = #graph.placement<phase = 10, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW3:.+]] = graph.select %loss_is_finite, %{{.+}}, %w3_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW3]] to @w3 {placement = #graph.placement<phase = 10, device = 0, slot = store>

// The gradient of layer 2, in phase 12, loads r1 on demand and updates w2.
// CHECK-NEXT: %w2_1 = exchange.load @w2 {placement = #graph.placement<phase = 11, device = 0, slot = load>
// CHECK-NEXT: %r1_4 = exchange.load @spill.8 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r1_5 = exchange.load @spill.9 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r1_6 = exchange.load @spill.10 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r1_7 = exchange.load @spill.11 {placement = #graph.placement<phase = 12, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW2:.+]] = graph.select %loss_is_finite, %{{.+}}, %w2_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW2]] to @w2 {placement = #graph.placement<phase = 12, device = 0, slot = store>

// The gradient of layer 1, in phase 14, loads r0 on demand and updates w1.
// CHECK-NEXT: %w1_1 = exchange.load @w1 {placement = #graph.placement<phase = 13, device = 0, slot = load>
// CHECK-NEXT: %r0_4 = exchange.load @spill.1 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %r0_5 = exchange.load @spill.3 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %r0_6 = exchange.load @spill.5 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %r0_7 = exchange.load @spill.7 {placement = #graph.placement<phase = 14, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW1:.+]] = graph.select %loss_is_finite, %{{.+}}, %w1_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW1]] to @w1 {placement = #graph.placement<phase = 14, device = 0, slot = store>

// The gradient of layer 0, in phase 16, loads the slices of the input on demand and updates w0.
// CHECK-NEXT: %w0_1 = exchange.load @w0 {placement = #graph.placement<phase = 15, device = 0, slot = load>
// CHECK-NEXT: %[[X_IO0:.+]] = exchange.load @spill.0 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 0, slot = compute>
// CHECK-NEXT: %[[X_IO1:.+]] = exchange.load @spill.2 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 1, slot = compute>
// CHECK-NEXT: %[[X_IO2:.+]] = exchange.load @spill.4 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 2, slot = compute>
// CHECK-NEXT: %[[X_IO3:.+]] = exchange.load @spill.6 {placement = #graph.placement<phase = 16, device = 0, micro_batch = 3, slot = compute>
// CHECK-NEXT: %[[NEW0:.+]] = graph.select %loss_is_finite, %{{.+}}, %w0_1 {{.*}}update
// CHECK-NEXT: exchange.store %[[NEW0]] to @w0 {placement = #graph.placement<phase = 16, device = 0, slot = store>
// CHECK-NEXT: func.return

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
