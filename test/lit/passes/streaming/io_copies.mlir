// RUN: abele-opt %s --mlir-print-local-scope -p graph-copy-through-io-tiles | filecheck %s

// Two readers share the copy in, which is in its load's phase. The copy out is in its store's.
// What stays on one side needs none.
// CHECK:      %a = exchange.load @b
// CHECK-NEXT: %[[IN:.+]] = exchange.io_copy %a {placement = #graph.placement<phase = 0>}
// CHECK-NEXT: %c = graph.exp %[[IN]]
// CHECK-NEXT: %d = graph.add %[[IN]], %c
// CHECK-NEXT: %[[OUT:.+]] = exchange.io_copy %d {placement = #graph.placement<phase = 2, tiles = io>}
// CHECK-NEXT: exchange.store %[[OUT]] to @b
// CHECK-NEXT: exchange.store %a to @b
// CHECK-NEXT: exchange.store %c to @b
!t = tensor<4xf32>
exchange.buffer @b rows 3 : !t
func.func @main() {
  %a = exchange.load @b {placement = #graph.placement<phase = 0, tiles = io>} : !t
  %c = graph.exp %a {placement = #graph.placement<phase = 1>} : !t
  %d = graph.add %a, %c {placement = #graph.placement<phase = 1>} : !t
  exchange.store %d to @b {placement = #graph.placement<phase = 2, tiles = io>} : !t
  exchange.store %a to @b row 1 {placement = #graph.placement<phase = 2, tiles = io>} : !t
  exchange.store %c to @b row 2 {placement = #graph.placement<phase = 2>} : !t
  return
}
