// RUN: abele-opt %s | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | abele-opt | filecheck %s

// CHECK: graph.variable trainable @w : tensor<2x3xf16> = #graph.bound
// CHECK: graph.variable mutable @step : tensor<i64> = #graph.literal<0 : i64>
graph.variable trainable @w : tensor<2x3xf16> = #graph.bound
graph.variable mutable @step : tensor<i64> = #graph.literal<0 : i64>

// CHECK: %loss = graph.cross_entropy %x, %labels ignore -100 : tensor<2x3xf16>, tensor<2xi32> -> tensor<2xf32>
// CHECK: %kept = graph.cross_entropy %x, %labels statistics : tensor<2x3xf16>, tensor<2xi32> -> tensor<2x3xf32>
// CHECK: %u = graph.random %n, %n stream 7 : tensor<i64>, tensor<i64> -> tensor<2x3xf32>
// CHECK: %spread = graph.unpool %g like %image taps [2] window<{stride = 2}> : tensor<1x1x2xf32>, tensor<1x1x4xf16> -> tensor<1x1x4xf32>
// CHECK: graph.gradient @w, %u : tensor<2x3xf32>
func.func @f(%x: tensor<2x3xf16>, %labels: tensor<2xi32>, %n: tensor<i64>, %g: tensor<1x1x2xf32>, %image: tensor<1x1x4xf16>) {
  %loss = graph.cross_entropy %x, %labels ignore -100 : tensor<2x3xf16>, tensor<2xi32> -> tensor<2xf32>
  %kept = graph.cross_entropy %x, %labels statistics : tensor<2x3xf16>, tensor<2xi32> -> tensor<2x3xf32>
  %u = graph.random %n, %n stream 7 : tensor<i64>, tensor<i64> -> tensor<2x3xf32>
  %spread = graph.unpool %g like %image taps [2] window<{stride = 2}> : tensor<1x1x2xf32>, tensor<1x1x4xf16> -> tensor<1x1x4xf32>
  graph.gradient @w, %u : tensor<2x3xf32>
  func.return
}
