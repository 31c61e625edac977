// RUN: abele-opt %s --mlir-print-local-scope -p graph-outline | filecheck %s

// Calls belong to no micro-batch, and neither does a constant that only calls use.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %w0 = graph.constant 1.0 : tensor<4x4xf32>
// CHECK-NEXT:    %y0 = func.call @outlined0(%x, %w0)
// CHECK-NEXT:    %w1 = graph.constant 2.0 : tensor<4x4xf32>
// CHECK-NEXT:    %y1 = func.call @outlined0(%x, %w1)
// CHECK-NOT:     micro_batch
!t = tensor<4x4xf32>
#first = #graph.placement<micro_batch = 0>
#second = #graph.placement<micro_batch = 1>
func.func @main(%x: !t) -> (!t, !t) {
  %w0 = graph.constant 1.0 {placement = #first} : !t
  %y0 = graph.matmul %x, %w0 {placement = #first} : !t
  %w1 = graph.constant 2.0 {placement = #second} : !t
  %y1 = graph.matmul %x, %w1 {placement = #second} : !t
  func.return %y0, %y1 : !t, !t
}
