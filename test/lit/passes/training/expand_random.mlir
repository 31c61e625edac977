// RUN: abele-opt %s -p graph-expand-random | filecheck %s

// Each row and each column gets a key. Only what combines them is as large as the result.
// CHECK-LABEL: func.func @mask
// CHECK:         graph.iota : tensor<6xi64>
// CHECK:         %[[ROWS:.+]] = graph.cast %{{.+}} -> tensor<2x3x1xui32>
// CHECK:         graph.iota : tensor<5xi64>
// CHECK:         %[[COLUMNS:.+]] = graph.cast %{{.+}} -> tensor<5xui32>
// CHECK-NEXT:    graph.xor %[[ROWS]], %[[COLUMNS]]
// CHECK-NOT:     graph.random
// CHECK:         return
func.func @mask(%seed: tensor<i64>, %step: tensor<i64>) -> tensor<2x3x5xf32> {
  %u = graph.random %seed, %step stream 4 : tensor<i64>, tensor<i64> -> tensor<2x3x5xf32>
  return %u : tensor<2x3x5xf32>
}

// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %positions = graph.iota : tensor<5xi64>
// CHECK-NEXT:    return %positions
func.func @unchanged() -> tensor<5xi64> {
  %positions = graph.iota : tensor<5xi64>
  return %positions : tensor<5xi64>
}
