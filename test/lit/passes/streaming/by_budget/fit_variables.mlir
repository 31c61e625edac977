// RUN: abele-opt %s -p 'graph-fit-variables{bytes=20000}' | filecheck %s
// RUN: abele-opt %s -p 'graph-fit-variables{bytes=1000000}' | filecheck %s --check-prefix ROOMY

// There is room for the variable that is written, and for one piece of the table.
// CHECK:       graph.variable frozen @"table[32:64]" : tensor<32x64xf32> = #graph.file<"/m.data", 8200>
// CHECK-NEXT:  graph.variable frozen remote @table
// CHECK-NEXT:  graph.variable @sum
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    exchange.load @table part 0 : tensor<32x64xf32>
// CHECK-NEXT:    graph.cast %ids
// CHECK-NEXT:    exchange.lookup @table
// CHECK-NEXT:    graph.read @"table[32:64]"
// CHECK:         graph.assign @sum

// ROOMY-NOT:   exchange.
// ROOMY:       graph.gather
graph.variable frozen @table : tensor<64x64xf32> = #graph.file<"/m.data", 8>
graph.variable @sum : tensor<32x64xf32> = #graph.bound
func.func @main(%ids: tensor<1xi32>) {
  %table = graph.read @table : tensor<64x64xf32>
  %x = graph.gather %table[%ids] axis 0 : tensor<64x64xf32>, tensor<1xi32> -> tensor<1x64xf32>
  %low = graph.slice %table from [0, 0] by [1, 1] : tensor<64x64xf32> -> tensor<32x64xf32>
  %high = graph.slice %table from [32, 0] by [1, 1] : tensor<64x64xf32> -> tensor<32x64xf32>
  %a = graph.add %low, %x : tensor<32x64xf32>, tensor<1x64xf32> -> tensor<32x64xf32>
  %b = graph.mul %a, %high : tensor<32x64xf32>
  graph.assign @sum, %b : tensor<32x64xf32>
  func.return
}
