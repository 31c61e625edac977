// RUN: abele-opt %s | abele-opt --print-op-generic | abele-opt --mlir-print-local-scope | filecheck %s

// Every part is optional, and the parts print in one order.
// CHECK:      graph.relu %x {placement = #graph.placement<phase = 2, device = 1>}
// CHECK-NEXT: graph.exp %y {placement = #graph.placement<micro_batch = -1, slot = load, tiles = io>}
func.func @placed(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.relu %x {placement = #graph.placement<device = 1, phase = 2>} : tensor<4xf32>
  %z = graph.exp %y {placement = #graph.placement<micro_batch = -1, slot = load, tiles = io>} : tensor<4xf32>
  return %z : tensor<4xf32>
}
