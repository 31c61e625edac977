// RUN: abele-opt %s --split-input-file --verify-diagnostics -p graph-check-ambiguity | filecheck %s

// Two writes with no order between them.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes variable 'w0', which add_
// CHECK-SAME: in_sequence(){{.*}}out-of-place op{{.*}}check_ambiguity=False
!t = tensor<6x8xf32>
graph.variable @w0 : !t = #graph.bound
graph.variable @w1 : !t = #graph.bound
func.func @main() {
  %w0 = graph.borrow @w0 : !t
  %w1 = graph.borrow @w1 : !t
  %m = graph.relu %w0 inplace 0 : !t
  %sum = graph.add %w0, %w1 inplace 0 : !t
  exchange.host_store "m", %m : !t
  return
}

// -----

// The same two in a callee.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes argument 'w0' of @f, which add_
!t = tensor<6x8xf32>
graph.variable @w0 : !t = #graph.bound
graph.variable @w1 : !t = #graph.bound
func.func private @f(%w0: !t, %w1: !t) -> (!t, !t) {
  %m = graph.relu %w0 inplace 0 : !t
  %sum = graph.add %w0, %w1 inplace 0 : !t
  return %m, %w0 : !t, !t
}
func.func @main() {
  %w0 = graph.borrow @w0 : !t
  %w1 = graph.borrow @w1 : !t
  %r, %m = func.call @f(%w0, %w1) : (!t, !t) -> (!t, !t)
  exchange.host_store "m", %m : !t
  return
}

// -----

// It makes no difference that the second weight is only read.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes argument 'w0' of @f, which add_
!t = tensor<6x8xf32>
graph.variable @w0 : !t = #graph.bound
graph.variable @w1 : !t = #graph.bound
func.func private @f(%w0: !t, %w1: !t) -> (!t, !t) {
  %m = graph.relu %w0 inplace 0 : !t
  %sum = graph.add %w0, %w1 inplace 0 : !t
  return %m, %w0 : !t, !t
}
func.func @main() {
  %w0 = graph.borrow @w0 : !t
  %w1 = graph.read @w1 : !t
  %r, %m = func.call @f(%w0, %w1) : (!t, !t) -> (!t, !t)
  exchange.host_store "m", %m : !t
  return
}

// -----

// Nor that the first argument is an input.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes argument 'x0' of @f, which add_
!t = tensor<6x8xf32>
graph.variable @w1 : !t = #graph.bound
func.func private @f(%x0: !t, %w1: !t) -> (!t, !t) {
  %m = graph.relu %x0 inplace 0 : !t
  %sum = graph.add %x0, %w1 inplace 0 : !t
  return %m, %x0 : !t, !t
}
func.func @main() {
  %x0 = exchange.host_load "x0" : !t
  %w1 = graph.borrow @w1 : !t
  %r, %m = func.call @f(%x0, %w1) : (!t, !t) -> (!t, !t)
  exchange.host_store "m", %m : !t
  return
}

// -----

// A reader counts even if its result is never used.
// CHECK: Inplacing ambiguity detected. copy_{{.*}} writes variable 'a', which add
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
graph.variable @b : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.borrow @b : !t
  %five = graph.constant 5.0 : !t
  %unused = graph.add %a, %five : !t
  %d = graph.copy %b into %a : !t
  %e = graph.add %d, %five : !t
  exchange.host_store "e", %e : !t
  exchange.host_store "again", %e : !t
  return
}

// -----

// Values play no part: relu twice is harmless, and refused.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes variable 'a', which relu_
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a inplace 0 : !t
  %c = graph.relu %a inplace 0 : !t
  exchange.host_store "b", %b : !t
  exchange.host_store "c", %c : !t
  return
}

// -----

// With gelu the outputs do depend on the order.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes variable 'a', which gelu_
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a inplace 0 : !t
  %c = graph.gelu %a inplace 0 : !t
  exchange.host_store "b", %b : !t
  exchange.host_store "c", %c : !t
  return
}

// -----

// A diamond with one side in place.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes variable 'a', which relu{{.*}} reads
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a : !t
  %c = graph.relu %a inplace 0 : !t
  %d = graph.add %b, %c inplace 0 : !t
  exchange.host_store "d", %d : !t
  return
}

// -----

// Views that share one column, behind a reshape that strides cannot express.
// CHECK: Inplacing ambiguity detected. relu_{{.*}} writes variable 'a', which exp_
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %t = graph.transpose %a [1, 0] : !t -> tensor<8x6xf32>
  %flat = graph.reshape %t : tensor<8x6xf32> -> tensor<48xf32>
  %column = graph.slice %flat from [0] by [1] : tensor<48xf32> -> tensor<6xf32>
  %b = graph.relu %column inplace 0 : tensor<6xf32>
  %rest = graph.slice %a from [0, 0] by [1, 1] : !t -> tensor<6x7xf32>
  %c = graph.exp %rest inplace 0 : tensor<6x7xf32>
  return
}

// -----

// A stream is storage too.
// CHECK: Inplacing ambiguity detected. output 'y'{{.*}} writes output 'y', which output 'y'
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
graph.variable @b : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.borrow @b : !t
  exchange.host_store "y", %a : !t
  exchange.host_store "y", %b : !t
  return
}

// -----

// Stated order must agree with block order.
// CHECK: step 1 stands after step 2 of its scope
!t = tensor<6x8xf32>
graph.variable @a : !t = #graph.bound
func.func @main() {
  %a = graph.borrow @a : !t
  %b = graph.relu %a inplace 0 {order = #graph.order<0, 2>} : !t
  exchange.host_store "a", %a {order = #graph.order<0, 1>} : !t
  return
}
