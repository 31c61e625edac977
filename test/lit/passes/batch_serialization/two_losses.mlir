// RUN: abele-opt %s -p 'graph-serialize-batch{count=4}' > %t
// RUN: filecheck %s --input-file %t
// RUN: filecheck %s --check-prefix LOSSES --input-file %t

// Slices that take all of the batch axis are cut too, so each loss runs in each micro-batch.
// LOSSES-COUNT-8: graph.cross_entropy {{.*}} -> tensor<1xf32>
// LOSSES-NOT:     graph.cross_entropy

// Each loss then has one combiner, of its own kind.
// CHECK:      %[[SUMS:.+]] = graph.concat %sum, %sum_1, %sum_2, %sum_3 axis 0
// CHECK-NEXT: %[[SUM:.+]] = graph.reduce sum %[[SUMS]] [0] :
// CHECK-NEXT: %[[MEANS:.+]] = graph.concat %mean, %mean_1, %mean_2, %mean_3 axis 0
// CHECK-NEXT: %[[MEAN:.+]] = graph.reduce mean %[[MEANS]] [0] :
// CHECK-NEXT: %loss = graph.add %[[SUM]], %[[MEAN]]
graph.variable trainable @w : tensor<1x6x2xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : tensor<4x4x6xf32>
  %first = exchange.host_load "first" : tensor<4xi32>
  %second = exchange.host_load "second" : tensor<4xi32>
  %w = graph.read @w : tensor<1x6x2xf32>
  %product = graph.matmul %x, %w : tensor<4x4x6xf32>, tensor<1x6x2xf32> -> tensor<4x4x2xf32>
  %left = graph.slice %product from [0, 0, 0] by [1, 1, 1] : tensor<4x4x2xf32> -> tensor<4x4x1xf32>
  %a = graph.reshape %left : tensor<4x4x1xf32> -> tensor<4x4xf32>
  %nll_a = graph.cross_entropy %a, %first : tensor<4x4xf32>, tensor<4xi32> -> tensor<4xf32>
  %sum = graph.reduce sum %nll_a [0] : tensor<4xf32> -> tensor<1xf32>
  %right = graph.slice %product from [0, 0, 1] by [1, 1, 1] : tensor<4x4x2xf32> -> tensor<4x4x1xf32>
  %b = graph.reshape %right : tensor<4x4x1xf32> -> tensor<4x4xf32>
  %nll_b = graph.cross_entropy %b, %second : tensor<4x4xf32>, tensor<4xi32> -> tensor<4xf32>
  %mean = graph.reduce mean %nll_b [0] : tensor<4xf32> -> tensor<1xf32>
  %loss = graph.add %sum, %mean : tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}
