// RUN: abele-opt %s --mlir-print-local-scope -p 'graph-batch-tokens{tokens=6 wanted="r[0:2]"}' | filecheck %s

graph.variable frozen @table : tensor<64x8xf32> = #graph.bound
graph.variable mutable @values : tensor<1x1x32x16xf32> = #graph.literal<0.0 : f32>

// CHECK-LABEL: func.func @main
func.func @main() {
  // CHECK-NEXT: %tokens = exchange.host_load "tokens" : tensor<6xi64>
  // CHECK:      %wanted = exchange.host_load "wanted" : tensor<?xi64, #graph.dims<r[0:2]>>
  %tokens = exchange.host_load "tokens" : tensor<1xi64>
  %places = exchange.host_load "places" : tensor<1xi64>

  // What all tokens share stays as it is, and the tokens take the place of a first axis of size 1.
  // CHECK-NEXT: %table = graph.read @table : tensor<64x8xf32>
  // CHECK-NEXT: %x = graph.gather %table[%tokens] axis 0 : {{.*}} -> tensor<6x8xf32>
  %table = graph.read @table : tensor<64x8xf32>
  %x = graph.gather %table[%tokens] axis 0 : tensor<64x8xf32>, tensor<1xi64> -> tensor<1x8xf32>

  // A reduction over all axes stays within each token.
  // CHECK:      graph.reduce max %{{.+}} [1, 2] : tensor<6x1x8xf32> -> tensor<6x1x1xf32>
  // CHECK:      %scaled = graph.div %x, %top : tensor<6x8xf32>, tensor<6x1xf32>
  // CHECK:      graph.append @values, %new at %places : tensor<6x1x8xf32>, tensor<6xi64>
  %top = graph.reduce max %x [0, 1] : tensor<1x8xf32> -> tensor<1x1xf32>
  %scaled = graph.div %x, %top : tensor<1x8xf32>, tensor<1x1xf32> -> tensor<1x8xf32>
  %new = graph.reshape %scaled : tensor<1x8xf32> -> tensor<1x1x8xf32>
  graph.append @values, %new at %places : tensor<1x1x8xf32>, tensor<1xi64>

  // The cache does not need the head, so only the wanted rows reach it.
  // CHECK-NEXT: %[[ROWS:.+]] = graph.gather %scaled[%wanted] axis 0
  // CHECK-NEXT: %logits = graph.matmul %[[ROWS]], %table transpose_rhs : {{.*}} -> tensor<?x64xf32, #graph.dims<r[0:2]>>
  %logits = graph.matmul %scaled, %table transpose_rhs : tensor<1x8xf32>, tensor<64x8xf32> -> tensor<1x64xf32>
  exchange.host_store "logits", %logits : tensor<1x64xf32>
  return
}
