// DEFINE: %{a} = graph-assign-phases{phases=10 stages=2},graph-place,graph-differentiate
// DEFINE: %{b} = graph-simplify,graph-mirror-phases{phases=10},graph-add-optimizer{optimizer=sgd}
// DEFINE: %{c} = graph-copy-between-devices,graph-order-phases{stages=2}
// DEFINE: %{d} = graph-locate{weights="remote" activations="remote"},graph-stream-variables
// DEFINE: %{e} = graph-stream-activations,graph-schedule-phases
// RUN: abele-opt %s -p '%{a},%{b},%{c},%{d},%{e}' \
// RUN:   | %count_transfers | filecheck %s

// Two lanes that swap after each layer, on two stages of two devices. What a layer reads is a copy
// from another device, so that and its output are both saved. Each line below is a count, a phase,
// an op and a slot.
// CHECK:       2 -1 load load
// CHECK-NEXT:  4  0 load load
// CHECK-NEXT:  4  0 store store
// CHECK-NEXT:  2  1 load load
// CHECK-NEXT:  8  1 store store
// CHECK-NEXT:  4  2 load load
// CHECK-NEXT:  4  2 store store
// CHECK-NEXT:  2  3 load load
// CHECK-NEXT:  8  3 store store
// CHECK-NEXT:  4  4 load load
// CHECK-NEXT:  4  4 store store
// CHECK-NEXT:  2  5 load load
// CHECK-NEXT:  8  5 store store
// CHECK-NEXT:  4  6 load load
// CHECK-NEXT:  4  6 store store
// CHECK-NEXT:  2  7 load load
// CHECK-NEXT:  8  7 store store
// CHECK-NEXT:  4  8 load load
// CHECK-NEXT:  4  9 store store
// CHECK-NEXT: 12 10 load load
// CHECK-NEXT:  2 10 store store
// CHECK-NEXT:  6 11 load load
// CHECK-NEXT:  4 11 store store
// CHECK-NEXT: 12 12 load load
// CHECK-NEXT:  2 12 store store
// CHECK-NEXT:  6 13 load load
// CHECK-NEXT:  4 13 store store
// CHECK-NEXT: 12 14 load load
// CHECK-NEXT:  2 14 store store
// CHECK-NEXT:  6 15 load load
// CHECK-NEXT:  4 15 store store
// CHECK-NEXT: 12 16 load load
// CHECK-NEXT:  2 16 store store
// CHECK-NEXT:  6 17 load load
// CHECK-NEXT:  4 17 store store
// CHECK-NEXT:  2 18 store store
// CHECK-NOT:   {{.}}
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
