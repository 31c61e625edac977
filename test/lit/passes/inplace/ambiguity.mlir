// RUN: abele-opt %s --split-input-file -p graph-check-ambiguity | filecheck %s

// Two writes in a stated order.
// CHECK: graph.gelu %a inplace 0 {order = #graph.order<0, 1>}
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a inplace 0 {order = #graph.order<0, 0>} : !t
  %c = graph.gelu %a inplace 0 {order = #graph.order<0, 1>} : !t
  exchange.host_store "b", %b {order = #graph.order<0, 2>} : !t
  exchange.host_store "c", %c {order = #graph.order<0, 3>} : !t
  return
}

// -----

// In the diamond out of place, the only user of %b is its writer.
// CHECK: graph.add %b, %c inplace 0
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a : !t
  %c = graph.relu %a : !t
  %d = graph.add %b, %c inplace 0 : !t
  exchange.host_store "d", %d : !t
  return
}

// -----

// The first column and the others share no element.
// CHECK: graph.exp %rest inplace 0
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %t = graph.transpose %a [1, 0] : !t -> tensor<8x6xf32>
  %flat = graph.reshape %t : tensor<8x6xf32> -> tensor<48xf32>
  %column = graph.slice %flat from [0] by [1] : tensor<48xf32> -> tensor<6xf32>
  %b = graph.relu %column inplace 0 : tensor<6xf32>
  %rest = graph.slice %a from [0, 1] by [1, 1] : !t -> tensor<6x7xf32>
  %c = graph.exp %rest inplace 0 : tensor<6x7xf32>
  return
}
