// RUN: abele-opt %s | abele-opt --print-op-generic | abele-opt -p cse,dce | filecheck %s

!t = tensor<4xf32>
graph.variable @w : !t = #graph.bound

// An op in place is never dead, and a result that is overwritten is not merged with its equal.
// CHECK:      %w = graph.borrow @w : tensor<4xf32>
// CHECK-NEXT: %a = graph.exp %w
// CHECK-NEXT: %b = graph.exp %w
// CHECK-NEXT: graph.relu %a inplace 0 {order = #graph.order<0, 1>} : tensor<4xf32>
// CHECK-NEXT: graph.copy %b into %w : tensor<4xf32>
func.func @main() {
  %w = graph.borrow @w : !t
  %a = graph.exp %w : !t
  %b = graph.exp %w : !t
  %c = graph.relu %a inplace 0 {order = #graph.order<0, 1>} : !t
  %d = graph.copy %b into %w : !t
  return
}
