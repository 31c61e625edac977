// RUN: abele-opt %s -p graph-inplace | filecheck %s
// What it prints passes the check, and neither cse nor the simplifier touches it.
// RUN: abele-opt %s -p graph-inplace | abele-opt -p graph-check-ambiguity,cse,graph-simplify | filecheck %s

!t = tensor<4x4xf32>
graph.variable @w : !t = #graph.bound

// The last user of a tensor overwrites it, and an operand that is no view comes first.
// CHECK-LABEL: func.func @dying
// CHECK-SAME:    attributes {in_sequence}
// CHECK-NEXT:    %a = graph.exp %x :
// CHECK-NEXT:    %b = graph.tanh %a :
// CHECK-NEXT:    %t = graph.transpose
// CHECK-NEXT:    %c = graph.add %t, %b inplace 1
// CHECK-NEXT:    %d = graph.softmax %c axis 1 inplace 0
// CHECK-NEXT:    graph.matmul %x, %x with %d inplace 2
func.func @dying(%x: !t) -> !t {
  %a = graph.exp %x : !t
  %b = graph.tanh %a : !t
  %t = graph.transpose %a [1, 0] : !t
  %c = graph.add %t, %b : !t
  %d = graph.softmax %c axis 1 : !t
  %e = graph.matmul %x, %x with %d : !t epilogue {
  ^bb0(%product: f32, %extra: f32):
    %sum = arith.addf %product, %extra : f32
    graph.yield %sum : f32
  }
  return %e : !t
}

// What a loop carries comes before all else, and what it meets in each round is left alone.
// CHECK-LABEL: func.func @carried
// CHECK:         %fresh = graph.tanh %outer :
// CHECK-NEXT:    graph.add %fresh, %state inplace 1
func.func @carried(%x: !t) -> !t {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %outer = graph.exp %x : !t
  %last = scf.for %i = %zero to %three step %one iter_args(%state = %x) -> (!t) {
    %fresh = graph.tanh %outer : !t
    %next = graph.add %fresh, %state : !t
    scf.yield %next : !t
  }
  return %last : !t
}

// Never written: an input, a variable, a constant, an output, a broadcast, a slice, and a tensor
// that the op also reads elsewhere.
// CHECK-LABEL: func.func @protected
// CHECK-NOT:     inplace
// CHECK-NOT:     in_sequence
func.func @protected(%row: tensor<4xf32>) -> (!t, !t, !t, !t, tensor<2xf32>, !t) {
  %x = exchange.host_load "x" : !t
  %a = graph.relu %x : !t
  exchange.host_store "a", %a : !t
  %b = graph.exp %a : !t
  %w = graph.read @w : !t
  %c = graph.exp %w : !t
  %one = graph.constant 1.0 : !t
  %d = graph.exp %one : !t
  %small = graph.exp %row : tensor<4xf32>
  %wide = graph.broadcast %small : tensor<4xf32> -> !t
  %e = graph.exp %wide : !t
  %whole = graph.tanh %row : tensor<4xf32>
  %part = graph.slice %whole from [0] by [1] : tensor<4xf32> -> tensor<2xf32>
  %f = graph.exp %part : tensor<2xf32>
  %square = graph.tanh %b : !t
  %t = graph.transpose %square [1, 0] : !t
  %g = graph.add %square, %t : !t
  return %b, %c, %d, %e, %f, %g : !t, !t, !t, !t, tensor<2xf32>, !t
}
