// RUN: abele-opt %s -p 'graph-overlap-transfers{on=io}' | filecheck %s --check-prefixes IO,CHECK
// RUN: abele-opt %s -p 'graph-overlap-transfers{on=compute}' | filecheck %s --check-prefixes COMPUTE,CHECK

// IO:      %l0 = exchange.load
// IO-NEXT: %i0 = exchange.io_copy
// IO-NEXT: %c0 = graph.exp
// IO-NEXT: %l1 = exchange.load
// IO-NEXT: %i1 = exchange.io_copy
// IO-NEXT: %o0 = exchange.io_copy
// IO-NEXT: exchange.store %o0
// IO-NEXT: %c1 = graph.exp
// IO-NEXT: %l2 = exchange.load
// IO-NEXT: %i2 = exchange.io_copy
// IO-NEXT: %o1 = exchange.io_copy
// IO-NEXT: exchange.store %o1
// IO-NEXT: %c2 = graph.exp
// IO-NEXT: %o2 = exchange.io_copy
// IO-NEXT: exchange.store %o2

// COMPUTE:      %l0 = exchange.load
// COMPUTE-NEXT: %i0 = exchange.io_copy
// COMPUTE-NEXT: %l1 = exchange.load
// COMPUTE-NEXT: %c0 = graph.exp
// COMPUTE-NEXT: %i1 = exchange.io_copy
// COMPUTE-NEXT: %o0 = exchange.io_copy
// COMPUTE-NEXT: exchange.store %o0
// COMPUTE-NEXT: %l2 = exchange.load
// COMPUTE-NEXT: %c1 = graph.exp
// COMPUTE-NEXT: %i2 = exchange.io_copy
// COMPUTE-NEXT: %o1 = exchange.io_copy
// COMPUTE-NEXT: exchange.store %o1
// COMPUTE-NEXT: %c2 = graph.exp
// COMPUTE-NEXT: %o2 = exchange.io_copy
// COMPUTE-NEXT: exchange.store %o2

// What belongs to no micro-batch stays where it is.
// CHECK-NEXT: exchange.store %x to @in
!t = tensor<4xf32>
#b0 = #graph.placement<micro_batch = 0>
#b1 = #graph.placement<micro_batch = 1>
#b2 = #graph.placement<micro_batch = 2>
exchange.buffer @in rows 3 : !t
exchange.buffer @out rows 3 : !t
func.func @main(%x: !t) {
  %l0 = exchange.load @in row 0 {placement = #b0} : !t
  %i0 = exchange.io_copy %l0 {placement = #b0} : !t -> !t
  %c0 = graph.exp %i0 {placement = #b0} : !t
  %o0 = exchange.io_copy %c0 {placement = #b0} : !t -> !t
  exchange.store %o0 to @out row 0 {placement = #b0} : !t
  %l1 = exchange.load @in row 1 {placement = #b1} : !t
  %i1 = exchange.io_copy %l1 {placement = #b1} : !t -> !t
  %c1 = graph.exp %i1 {placement = #b1} : !t
  %o1 = exchange.io_copy %c1 {placement = #b1} : !t -> !t
  exchange.store %o1 to @out row 1 {placement = #b1} : !t
  %l2 = exchange.load @in row 2 {placement = #b2} : !t
  %i2 = exchange.io_copy %l2 {placement = #b2} : !t -> !t
  %c2 = graph.exp %i2 {placement = #b2} : !t
  %o2 = exchange.io_copy %c2 {placement = #b2} : !t -> !t
  exchange.store %o2 to @out row 2 {placement = #b2} : !t
  exchange.store %x to @in : !t
  return
}
