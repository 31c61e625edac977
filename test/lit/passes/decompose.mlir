// RUN: env PYTHONPATH=%{plugin_path} abele-opt %s -p graph-decompose | filecheck %s

// `toy.pass_on` decomposes into `toy.unit`, and that into graph ops, which keep the placement.
// An op that has a kernel must not change.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %[[SQUARES:.+]] = graph.mul %x, %x {{.*}}phase = 1
// CHECK-NEXT:    %[[SUMS:.+]] = graph.reduce sum %[[SQUARES]] {{.*}}phase = 1
// CHECK-NEXT:    %[[LENGTHS:.+]] = graph.sqrt %[[SUMS]] {{.*}}phase = 1
// CHECK-NEXT:    %y = graph.div %x, %[[LENGTHS]] {{.*}}phase = 1
// CHECK-NEXT:    %z = "toy.scale"(%y)
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = toy.pass_on %x {placement = #graph.placement<phase = 1>} : tensor<2x3xf32> -> tensor<2x3xf32>
  %z = "toy.scale"(%y) <{factor = 2.0 : f32}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %z : tensor<2x3xf32>
}
