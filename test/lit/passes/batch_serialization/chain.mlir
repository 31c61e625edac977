// RUN: abele-opt %s --mlir-print-local-scope -p 'graph-place,graph-serialize-batch{count=3},graph-differentiate,graph-simplify,graph-order-micro-batches,graph-copy-between-devices' > %t.forward
// RUN: abele-opt %s -p graph-place,graph-differentiate,graph-simplify,graph-copy-between-devices > %t.step
// RUN: abele-opt %t.step --mlir-print-local-scope -p 'graph-serialize-step{count=3}' > %t.backward
// RUN: filecheck %s --check-prefix COPIES --input-file %t.forward
// RUN: filecheck %s --check-prefix COPIES --input-file %t.backward
// RUN: filecheck %s --check-prefix ORDER --input-file %t.forward
// RUN: filecheck %s --check-prefix ORDER --input-file %t.backward
// RUN: abele-opt %t.step --mlir-print-local-scope -p 'graph-serialize-step{count=3 method=loop}' | filecheck %s --check-prefix LOOPS

// Six layers alternate between two devices. Each of the five boundaries is crossed by one whole
// activation and one whole gradient.
// COPIES-COUNT-10: exchange.device_copy {{.*}} : tensor<6x100xf32>
// COPIES-NOT:      exchange.device_copy

// The micro-batches of a layer follow one another, each with the same ops.
// ORDER:      graph.dynamic_slice {{.*}}device = 1, micro_batch = 0
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 0
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 0
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 0
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 0
// ORDER-NOT:  exchange.device_copy
// ORDER:      graph.dynamic_slice {{.*}}device = 1, micro_batch = 1
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 1
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 1
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 1
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 1
// ORDER-NOT:  exchange.device_copy
// ORDER:      graph.dynamic_slice {{.*}}device = 1, micro_batch = 2
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 2
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 2
// ORDER-NEXT: graph.matmul {{.*}}micro_batch = 2
// ORDER-NEXT: graph.relu {{.*}}micro_batch = 2

// Only the copies part the loops, so the last layer's forward and backward work share one.
// LOOPS-COUNT-11: scf.for
// LOOPS-NOT:      scf.for

graph.variable trainable @w0 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w1 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w2 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w3 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w4 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w5 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w6 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w7 : tensor<100x100xf32> = #graph.bound
graph.variable trainable @w8 : tensor<100x100xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<6x100xf32>
  %w0 = graph.read @w0 : tensor<100x100xf32>
  %m0 = graph.matmul %x, %w0 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r0 = graph.relu %m0 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>
  %w1 = graph.read @w1 : tensor<100x100xf32>
  %m1 = graph.matmul %r0, %w1 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r1 = graph.relu %m1 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %w2 = graph.read @w2 : tensor<100x100xf32>
  %m2 = graph.matmul %r1, %w2 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r2 = graph.relu %m2 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %w3 = graph.read @w3 : tensor<100x100xf32>
  %m3 = graph.matmul %r2, %w3 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r3 = graph.relu %m3 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>
  %w4 = graph.read @w4 : tensor<100x100xf32>
  %m4 = graph.matmul %r3, %w4 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r4 = graph.relu %m4 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %w5 = graph.read @w5 : tensor<100x100xf32>
  %m5 = graph.matmul %r4, %w5 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r5 = graph.relu %m5 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %w6 = graph.read @w6 : tensor<100x100xf32>
  %m6 = graph.matmul %r5, %w6 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r6 = graph.relu %m6 {placement = #graph.placement<device = 0>} : tensor<6x100xf32>
  %w7 = graph.read @w7 : tensor<100x100xf32>
  %m7 = graph.matmul %r6, %w7 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r7 = graph.relu %m7 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %w8 = graph.read @w8 : tensor<100x100xf32>
  %m8 = graph.matmul %r7, %w8 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>, tensor<100x100xf32> -> tensor<6x100xf32>
  %r8 = graph.relu %m8 {placement = #graph.placement<device = 1>} : tensor<6x100xf32>
  %size = graph.abs %r8 : tensor<6x100xf32>
  %mean = graph.reduce mean %size [0, 1] : tensor<6x100xf32> -> tensor<1x1xf32>
  %lambda = graph.constant 0.1 : tensor<1x1xf32>
  %loss = graph.mul %mean, %lambda : tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}
