// RUN: abele-opt %s --mlir-print-local-scope -p 'graph-place,graph-serialize-batch{count=4},graph-differentiate,graph-simplify,graph-order-micro-batches,graph-copy-between-devices,graph-outline{threshold=-1.0}' > %t
// RUN: filecheck %s --input-file %t
// RUN: filecheck %s --check-prefix CALLS --input-file %t
// RUN: filecheck %s --check-prefix TAGS --input-file %t

// Four layers make seven segments. Each one's four micro-batches are two calls of a function.
// CHECK-LABEL: func.func @main
// CHECK:         func.call @[[A:outlined[0-9]+]](
// CHECK:         func.call @[[A]](
// CHECK:         func.call @[[B:outlined[0-9]+]](
// CHECK:         func.call @[[B]](
// CHECK:         func.call @[[C:outlined[0-9]+]](
// CHECK:         func.call @[[C]](
// CHECK:         func.call @[[D:outlined[0-9]+]](
// CHECK:         func.call @[[D]](
// CHECK:         func.call @[[E:outlined[0-9]+]](
// CHECK:         func.call @[[E]](
// CHECK:         func.call @[[F:outlined[0-9]+]](
// CHECK:         func.call @[[F]](
// CHECK:         func.call @[[G:outlined[0-9]+]](
// CHECK:         func.call @[[G]](

// There are no other calls, and no op of a micro-batch is left beside them.
// CALLS:          func.func @main
// CALLS-COUNT-14: func.call
// CALLS-NOT:      func.call
// TAGS-NOT: micro_batch = {{[0-9]}}

graph.variable trainable @w0 : tensor<100x99xf32> = #graph.bound
graph.variable trainable @w1 : tensor<99x98xf32> = #graph.bound
graph.variable trainable @w2 : tensor<98x97xf32> = #graph.bound
graph.variable trainable @w3 : tensor<97x96xf32> = #graph.bound
graph.variable trainable @w4 : tensor<96x95xf32> = #graph.bound
graph.variable trainable @w5 : tensor<95x94xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<8x100xf32>
  %w0 = graph.read @w0 : tensor<100x99xf32>
  %m0 = graph.matmul %x, %w0 {placement = #graph.placement<device = 0>} : tensor<8x100xf32>, tensor<100x99xf32> -> tensor<8x99xf32>
  %r0 = graph.relu %m0 {placement = #graph.placement<device = 0>} : tensor<8x99xf32>
  %w1 = graph.read @w1 : tensor<99x98xf32>
  %m1 = graph.matmul %r0, %w1 {placement = #graph.placement<device = 1>} : tensor<8x99xf32>, tensor<99x98xf32> -> tensor<8x98xf32>
  %r1 = graph.relu %m1 {placement = #graph.placement<device = 1>} : tensor<8x98xf32>
  %w2 = graph.read @w2 : tensor<98x97xf32>
  %m2 = graph.matmul %r1, %w2 {placement = #graph.placement<device = 1>} : tensor<8x98xf32>, tensor<98x97xf32> -> tensor<8x97xf32>
  %r2 = graph.relu %m2 {placement = #graph.placement<device = 1>} : tensor<8x97xf32>
  %w3 = graph.read @w3 : tensor<97x96xf32>
  %m3 = graph.matmul %r2, %w3 {placement = #graph.placement<device = 0>} : tensor<8x97xf32>, tensor<97x96xf32> -> tensor<8x96xf32>
  %r3 = graph.relu %m3 {placement = #graph.placement<device = 0>} : tensor<8x96xf32>
  %w4 = graph.read @w4 : tensor<96x95xf32>
  %m4 = graph.matmul %r3, %w4 {placement = #graph.placement<device = 1>} : tensor<8x96xf32>, tensor<96x95xf32> -> tensor<8x95xf32>
  %r4 = graph.relu %m4 {placement = #graph.placement<device = 1>} : tensor<8x95xf32>
  %w5 = graph.read @w5 : tensor<95x94xf32>
  %m5 = graph.matmul %r4, %w5 {placement = #graph.placement<device = 1>} : tensor<8x95xf32>, tensor<95x94xf32> -> tensor<8x94xf32>
  %r5 = graph.relu %m5 {placement = #graph.placement<device = 1>} : tensor<8x94xf32>
  %size = graph.abs %r5 : tensor<8x94xf32>
  %mean = graph.reduce mean %size [0, 1] : tensor<8x94xf32> -> tensor<1x1xf32>
  %lambda = graph.constant 0.1 : tensor<1x1xf32>
  %loss = graph.mul %mean, %lambda : tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}
