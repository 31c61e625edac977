// RUN: abele-opt %s --split-input-file --verify-diagnostics -p graph-assign-rows | filecheck %s

// @c takes the row that @a has left. The user's buffer stays as it is.
// CHECK:      exchange.buffer @a rows 2
// CHECK-NEXT: exchange.buffer @users rows 1
// CHECK-NEXT: func.func @shared
// CHECK-NEXT:   exchange.store %x to @a :
// CHECK-NEXT:   exchange.store %x to @a row 1 :
// CHECK-NEXT:   %y = exchange.load @a :
// CHECK-NEXT:   exchange.store %y to @a :
// CHECK-NEXT:   exchange.store %y to @users :
// CHECK-NEXT:   %b = exchange.load @a row 1 :
// CHECK-NEXT:   %c = exchange.load @a :
!t = tensor<4xf32>
exchange.buffer @a rows 1 : !t {spill}
exchange.buffer @b rows 1 : !t {spill}
exchange.buffer @c rows 1 : !t {spill}
exchange.buffer @users rows 1 : !t
func.func @shared(%x: !t) -> (!t, !t) {
  exchange.store %x to @a : !t
  exchange.store %x to @b : !t
  %y = exchange.load @a : !t
  exchange.store %y to @c : !t
  exchange.store %y to @users : !t
  %b = exchange.load @b : !t
  %c = exchange.load @c : !t
  return %b, %c : !t, !t
}

// -----

// CHECK: the spill buffer @a is used from devices 0 and 1
!t = tensor<4xf32>
exchange.buffer @a rows 1 : !t {spill}
func.func @two_devices(%x: !t) -> !t {
  exchange.store %x to @a {placement = #graph.placement<device = 0>} : !t
  %y = exchange.load @a {placement = #graph.placement<device = 1>} : !t
  return %y : !t
}
