// RUN: abele-opt %s -p graph-inplace | filecheck %s

// With no other operand to choose, an op overwrites a view of a whole temporary.
// CHECK-LABEL: func.func @main
// CHECK:         %t = graph.transpose %a
// CHECK-NEXT:    graph.tanh %t inplace 0
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = graph.exp %x : tensor<4x4xf32>
  %t = graph.transpose %a [1, 0] : tensor<4x4xf32>
  %y = graph.tanh %t : tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}
