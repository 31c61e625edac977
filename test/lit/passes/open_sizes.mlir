// RUN: abele-opt %s --split-input-file -p graph-simplify,graph-decompose-conv | filecheck %s

// Positions 0 to n - 1 of a table are a view of it, as long as the table is never too short.
#n = #graph.dims<n[0:8]>
func.func @main() {
  %x = exchange.host_load "x" : tensor<?xf32, #n>
  %long = exchange.host_load "long" : tensor<8xf32>
  %short = exchange.host_load "short" : tensor<7xf32>
  %i = graph.iota : tensor<?xi64, #n>
  %a = graph.gather %long[%i] axis 0 : tensor<8xf32>, tensor<?xi64, #n> -> tensor<?xf32, #n>
  %b = graph.gather %short[%i] axis 0 : tensor<7xf32>, tensor<?xi64, #n> -> tensor<?xf32, #n>
  exchange.host_store "a", %a : tensor<?xf32, #n>
  exchange.host_store "b", %b : tensor<?xf32, #n>
  func.return
}
// CHECK: %a = graph.slice %long from [0] by [1] : tensor<8xf32> -> tensor<?xf32, #dims>
// CHECK: %b = graph.gather %short[%i]

// -----

// A splat of open shape folds like any other. A size is never a constant.
#n = #graph.dims<n[0:8]>
func.func @main() {
  %x = exchange.host_load "x" : tensor<?xi64, #n>
  %two = graph.constant 2 : tensor<i64>
  %twos = graph.broadcast %two : tensor<i64> -> tensor<?xi64, #n>
  %fours = graph.mul %twos, %twos : tensor<?xi64, #n>
  %size = graph.sizes #n : tensor<i64>
  %more = graph.add %size, %two : tensor<i64>
  exchange.host_store "fours", %fours : tensor<?xi64, #n>
  exchange.host_store "more", %more : tensor<i64>
  func.return
}
// CHECK: %[[FOUR:.*]] = graph.constant 4 : tensor<i64>
// CHECK-NEXT: graph.broadcast %[[FOUR]] : tensor<i64> -> tensor<?xi64, #dims>
// CHECK-NEXT: %size = graph.sizes #dims : tensor<i64>
// CHECK-NEXT: %more = graph.add %size, %two

// -----

// The input's gradient of a convolution with stride 2: its padding depends on whether n is even.
#n = #graph.dims<n[4:9]>
#half = #graph.dims<(n[4:9] + 1) floordiv 2>
func.func @main() {
  %x = exchange.host_load "x" : tensor<?xf32, #n>
  %g = exchange.host_load "g" : tensor<1x1x?xf32, #half>
  %w = exchange.host_load "w" : tensor<1x1x3xf32>
  %dx = graph.conv %g, %w window<{dilation = 2, pad = [1, n[4:9] + 2 - 2 * ((n[4:9] + 1) floordiv 2)]}>
    : tensor<1x1x?xf32, #half>, tensor<1x1x3xf32> -> tensor<1x1x?xf32, #n>
  exchange.host_store "dx", %dx : tensor<1x1x?xf32, #n>
  func.return
}
// CHECK: graph.conv %g, %{{.*}} window<{}>
// CHECK: graph.conv %g, %{{.*}} window<{pad = [0, 1]}>
// CHECK: %dx = graph.slice %{{.*}} from [0, 0, 0] by [1, 1, 1]
