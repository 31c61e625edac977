// RUN: abele-opt %s -p graph-functionalize | filecheck %s

!t = tensor<2x4xf32>
graph.variable @w : !t = #graph.bound

// A borrowed variable is read once and assigned once. A later write shows through an earlier
// result, and the stated order is gone.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %a = graph.relu %w :
// CHECK-NEXT:    %b = graph.exp %a :
// CHECK-NEXT:    exchange.host_store "a", %b :
// CHECK-NEXT:    graph.assign @w, %b
func.func @main() {
  %w = graph.borrow @w : !t
  %a = graph.relu %w inplace 0 {order = #graph.order<0, 0>} : !t
  %b = graph.exp %w inplace 0 {order = #graph.order<0, 1>} : !t
  exchange.host_store "a", %a {order = #graph.order<0, 2>} : !t
  return
}

// Writes go back through the views only when the whole is needed.
// CHECK-LABEL: func.func @views
// CHECK-NEXT:    %[[T:.+]] = graph.transpose %x [1, 0]
// CHECK-NEXT:    %[[ROWS:.+]] = graph.slice %[[T]] from [1, 0] by [2, 1]
// CHECK-NEXT:    %a = graph.relu %[[ROWS]] :
// CHECK-NEXT:    %b = graph.exp %a :
// CHECK-NEXT:    %[[AT:.+]] = graph.constant [1, 3]
// CHECK-NEXT:    %[[NEW:.+]] = graph.scatter replace %b into %[[T]][%[[AT]]] axis 0
// CHECK-NEXT:    %[[X:.+]] = graph.transpose %[[NEW]] [1, 0]
// CHECK-NEXT:    return %[[X]]
func.func @views(%x: !t) -> !t {
  %t = graph.transpose %x [1, 0] : !t -> tensor<4x2xf32>
  %rows = graph.slice %t from [1, 0] by [2, 1] : tensor<4x2xf32> -> tensor<2x2xf32>
  %a = graph.relu %rows inplace 0 : tensor<2x2xf32>
  %b = graph.exp %rows inplace 0 : tensor<2x2xf32>
  return %x : !t
}

// A callee that writes its argument is inlined, and a loop carries what it writes.
// CHECK-NOT:   @accumulate
// CHECK-LABEL: func.func @loop
// CHECK:         %[[LAST:.+]] = scf.for {{.*}} iter_args(%[[TOTAL:.+]] = %total)
// CHECK-NEXT:      %[[NEXT:.+]] = graph.add %[[TOTAL]], %x :
// CHECK-NEXT:      scf.yield %[[NEXT]]
// CHECK:         return %[[LAST]]
func.func private @accumulate(%total: !t, %x: !t) {
  %sum = graph.add %total, %x inplace 0 : !t
  return
}
func.func @loop(%total: !t, %x: !t) -> !t {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  scf.for %i = %zero to %three step %one {
    func.call @accumulate(%total, %x) : (!t, !t) -> ()
  }
  return %total : !t
}

// A branch gives what it writes, and the other side what was there.
// CHECK-LABEL: func.func @branch
// CHECK-NEXT:    %[[X:.+]] = scf.if %c
// CHECK-NEXT:      %[[FILLED:.+]] = graph.broadcast %row
// CHECK-NEXT:      scf.yield %[[FILLED]]
// CHECK-NEXT:    } else {
// CHECK-NEXT:      scf.yield %x
// CHECK:         return %[[X]]
func.func @branch(%c: i1, %x: !t, %row: tensor<4xf32>) -> !t {
  scf.if %c {
    %y = graph.copy %row into %x : tensor<4xf32>, !t -> !t
  }
  return %x : !t
}

// Pure functions and their calls do not change.
// CHECK-LABEL: func.func @pure
// CHECK-NEXT:    %y = func.call @activate(%x)
func.func private @activate(%x: !t) -> !t {
  %y = graph.relu %x : !t
  return %y : !t
}
func.func @pure(%x: !t) -> !t {
  %y = func.call @activate(%x) : (!t) -> !t
  return %y : !t
}
