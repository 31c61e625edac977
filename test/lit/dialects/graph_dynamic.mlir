// RUN: abele-opt %s | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | abele-opt -p cse | filecheck %s

// Two inits are never merged.
// CHECK:      %a = graph.init : tensor<6x2xf32>
// CHECK-NEXT: %b = graph.init : tensor<6x2xf32>
// CHECK-NEXT: %c = graph.init for max batch_axis 0 : tensor<6x2xf32>
// CHECK-NEXT: %part = graph.dynamic_slice %c axis 0 at %n times 2 plus 1 : tensor<6x2xf32>, tensor<i64> -> tensor<2x2xf32>
// CHECK-NEXT: %new = graph.dynamic_update %part into %a axis 0 at %i : tensor<2x2xf32>, tensor<6x2xf32>, index -> tensor<6x2xf32>
// CHECK-NEXT: %there = exchange.device_copy %new to 1 : tensor<6x2xf32>
func.func @f(%n: tensor<i64>, %i: index) -> (tensor<6x2xf32>, tensor<6x2xf32>) {
  %a = graph.init : tensor<6x2xf32>
  %b = graph.init : tensor<6x2xf32>
  %c = graph.init for max batch_axis 0 : tensor<6x2xf32>
  %part = graph.dynamic_slice %c axis 0 at %n times 2 plus 1 : tensor<6x2xf32>, tensor<i64> -> tensor<2x2xf32>
  %new = graph.dynamic_update %part into %a axis 0 at %i : tensor<2x2xf32>, tensor<6x2xf32>, index -> tensor<6x2xf32>
  %there = exchange.device_copy %new to 1 : tensor<6x2xf32>
  func.return %there, %b : tensor<6x2xf32>, tensor<6x2xf32>
}
