// RUN: abele-opt %s -t dot | filecheck %s

// A function is a cluster, in which each phase holds its devices. Names are escaped.
// CHECK:      digraph module {
// CHECK:        [[TWICE:n[0-9]+]] [label="func.func\n@twice"
// CHECK:        label="func.func\n@main"
// CHECK:          label="phase 0"
// CHECK-NEXT:     subgraph
// CHECK-NEXT:       label="device 0"
// CHECK-NEXT:       [[X:n[0-9]+]] [label="exchange.host_load\na\"];\\N&amp;lt;<b>\\n\ntensor<2xf32>"]
// CHECK-NEXT:     }
// CHECK-NEXT:     subgraph
// CHECK-NEXT:       label="device 1"
// CHECK-NEXT:       [[Y:n[0-9]+]] [label="graph.relu\n%y\ntensor<2xf32>"]
// CHECK:          label="phase 1"
// CHECK-NEXT:     [[Z:n[0-9]+]] [label="func.call
// CHECK:      [[X]] -> [[Y]]
// CHECK-NEXT: [[Y]] -> [[Z]]
// CHECK-NEXT: [[TWICE]] -> [[Z]] [style=dashed]
func.func private @twice(%a: tensor<2xf32>) -> tensor<2xf32> {
  %b = graph.add %a, %a : tensor<2xf32>
  return %b : tensor<2xf32>
}
func.func @main() {
  %x = exchange.host_load "a\"];\\N&lt;<b>%0A" {placement = #graph.placement<phase = 0, device = 0>} : tensor<2xf32>
  %y = graph.relu %x {placement = #graph.placement<phase = 0, device = 1>} : tensor<2xf32>
  %z = func.call @twice(%y) {placement = #graph.placement<phase = 1>} : (tensor<2xf32>) -> tensor<2xf32>
  exchange.host_store "z", %z : tensor<2xf32>
  return
}
