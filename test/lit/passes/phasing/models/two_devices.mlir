// DEFINE: %{a} = graph-assign-phases{phases=19},graph-place
// DEFINE: %{b} = graph-serialize-batch{count=4 concat_on_device_change=false concat_on_phase_change=false}
// DEFINE: %{c} = graph-differentiate,graph-simplify,graph-order-micro-batches
// DEFINE: %{d} = graph-mirror-phases{phases=19},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{e} = graph-copy-between-devices,graph-order-phases
// DEFINE: %{f} = graph-locate{weights="remote" activations="remote+io=on-demand"}
// DEFINE: %{g} = graph-stream-variables,graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s -p '%{a},%{b},%{c},%{d},%{e},%{f},%{g}' \
// RUN:   | %count_transfers | filecheck %s

// Two lanes on two devices, in phases two apart. Each micro-batch saves a layer's output and its
// input, which is a copy from the other device. Each line below is a count, a phase, an op and a
// slot.
// CHECK:       2 -1 load load
// CHECK-NEXT: 16  0 store compute
// CHECK-NEXT:  4  1 load load
// CHECK-NEXT: 32  2 store compute
// CHECK-NEXT:  2  3 load load
// CHECK-NEXT: 16  4 store compute
// CHECK-NEXT:  4  5 load load
// CHECK-NEXT: 32  6 store compute
// CHECK-NEXT:  2  7 load load
// CHECK-NEXT: 16  8 store compute
// CHECK-NEXT:  4  9 load load
// CHECK-NEXT: 32 10 store compute
// CHECK-NEXT:  2 11 load load
// CHECK-NEXT: 16 12 store compute
// CHECK-NEXT:  4 13 load load
// CHECK-NEXT: 32 14 store compute
// CHECK-NEXT:  2 15 load load
// CHECK-NEXT: 16 16 store compute
// CHECK-NEXT:  4 17 load load
// CHECK-NEXT:  4 18 store store
// CHECK-NEXT:  2 19 load load
// CHECK-NEXT: 16 20 load compute
// CHECK-NEXT:  2 20 store store
// CHECK-NEXT:  4 21 load load
// CHECK-NEXT: 32 22 load compute
// CHECK-NEXT:  4 22 store store
// CHECK-NEXT:  2 23 load load
// CHECK-NEXT: 16 24 load compute
// CHECK-NEXT:  2 24 store store
// CHECK-NEXT:  4 25 load load
// CHECK-NEXT: 32 26 load compute
// CHECK-NEXT:  4 26 store store
// CHECK-NEXT:  2 27 load load
// CHECK-NEXT: 16 28 load compute
// CHECK-NEXT:  2 28 store store
// CHECK-NEXT:  4 29 load load
// CHECK-NEXT: 32 30 load compute
// CHECK-NEXT:  4 30 store store
// CHECK-NEXT:  2 31 load load
// CHECK-NEXT: 16 32 load compute
// CHECK-NEXT:  2 32 store store
// CHECK-NEXT:  4 33 load load
// CHECK-NEXT: 32 34 load compute
// CHECK-NEXT:  4 34 store store
// CHECK-NEXT:  2 35 load load
// CHECK-NEXT: 16 36 load compute
// CHECK-NEXT:  2 36 store store
// CHECK-NOT:   {{.}}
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
