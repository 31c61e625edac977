// RUN: abele-opt %s -p graph-copy-between-devices,graph-copy-between-devices | filecheck %s

// Two users on one device share a copy, a constant needs none, and a second run adds nothing.
// CHECK-LABEL: func.func @crossing
// CHECK-NEXT:    %two = graph.constant
// CHECK-NEXT:    %a = graph.neg %x
// CHECK-NEXT:    %[[THERE:.+]] = exchange.device_copy %a to 1 :
// CHECK-NEXT:    %b = graph.mul %[[THERE]], %two
// CHECK-NEXT:    %c = graph.add %[[THERE]], %b
// CHECK-NEXT:    %[[BACK:.+]] = exchange.device_copy %c to 0 :
// CHECK-NEXT:    %d = graph.add %a, %[[BACK]]
func.func @crossing(%x: tensor<2xf32>) -> tensor<2xf32> {
  %two = graph.constant 2.0 {placement = #graph.placement<device = 0>} : tensor<2xf32>
  %a = graph.neg %x {placement = #graph.placement<device = 0>} : tensor<2xf32>
  %b = graph.mul %a, %two {placement = #graph.placement<device = 1>} : tensor<2xf32>
  %c = graph.add %a, %b {placement = #graph.placement<device = 1>} : tensor<2xf32>
  %d = graph.add %a, %c {placement = #graph.placement<device = 0>} : tensor<2xf32>
  return %d : tensor<2xf32>
}

// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     exchange.device_copy
func.func @unchanged(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = graph.neg %x {placement = #graph.placement<device = 1>} : tensor<2xf32>
  %b = graph.exp %a {placement = #graph.placement<device = 1>} : tensor<2xf32>
  return %b : tensor<2xf32>
}
