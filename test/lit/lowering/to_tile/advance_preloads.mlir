// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-advance-preloads | filecheck %s
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-advance-preloads,graph-advance-preloads | filecheck %s

// The preload of phase 1's weight moves ahead of phase 0's work, but not ahead of the load that
// this work waits for. The store that it was merged with stays behind.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %[[W0:.+]] = exchange.load @b {
// CHECK-NEXT:    %[[W1:.+]] = exchange.load @b row 1
// CHECK-NEXT:    %[[H:.+]] = graph.matmul %x, %[[W0]]
// CHECK-NEXT:    exchange.store %[[H]] to @spill
// CHECK-NEXT:    graph.matmul %[[H]], %[[W1]]
exchange.buffer @b rows 2 : tensor<4x4xf32>
exchange.buffer @spill rows 1 : tensor<4x4xf32>
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %w0 = exchange.load @b {placement = #graph.placement<phase = 0, slot = load>} : tensor<4x4xf32>
  %h = graph.matmul %x, %w0 {placement = #graph.placement<phase = 0>} : tensor<4x4xf32>
  %w1 = exchange.multi -> tensor<4x4xf32> {
    exchange.store %h to @spill {placement = #graph.placement<phase = 0, slot = store>} : tensor<4x4xf32>
    %w = exchange.load @b row 1 {placement = #graph.placement<phase = 0, slot = load>} : tensor<4x4xf32>
    exchange.yield %w : tensor<4x4xf32>
  }
  %y = graph.matmul %h, %w1 {placement = #graph.placement<phase = 1>} : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// An inlined call is one op of work: the preload goes ahead of all of it. It takes the phase that
// it now opens.
// CHECK-LABEL: func.func @past_a_call
// CHECK-NEXT:    %w = exchange.load @b {placement = #graph.placement<phase = 1, slot = load>}
// CHECK-NEXT:    graph.call_mark begin "square"
// CHECK-NEXT:    %h = graph.matmul %x, %x
// CHECK-NEXT:    graph.call_mark end
// CHECK-NEXT:    graph.matmul %h, %w
exchange.buffer @b rows 1 : tensor<4x4xf32>
func.func @past_a_call(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  graph.call_mark begin "square" {placement = #graph.placement<phase = 1>}
  %h = graph.matmul %x, %x : tensor<4x4xf32>
  graph.call_mark end
  %w = exchange.load @b {placement = #graph.placement<slot = load>} : tensor<4x4xf32>
  %y = graph.matmul %h, %w {placement = #graph.placement<phase = 2>} : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// Nothing moves: one load is on demand, and the other reads what the phase has stored.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %h = graph.matmul %x, %x
// CHECK-NEXT:    %demanded = exchange.load @b
// CHECK-NEXT:    exchange.store %h to @spill
// CHECK-NEXT:    %again = exchange.load @spill
// CHECK-NEXT:    graph.matmul %demanded, %again
exchange.buffer @b rows 1 : tensor<4x4xf32>
exchange.buffer @spill rows 1 : tensor<4x4xf32>
func.func @unchanged(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %h = graph.matmul %x, %x {placement = #graph.placement<phase = 0>} : tensor<4x4xf32>
  %demanded = exchange.load @b {placement = #graph.placement<phase = 0, slot = compute>} : tensor<4x4xf32>
  exchange.store %h to @spill {placement = #graph.placement<phase = 0, slot = store>} : tensor<4x4xf32>
  %again = exchange.load @spill {placement = #graph.placement<phase = 0, slot = load>} : tensor<4x4xf32>
  %y = graph.matmul %demanded, %again {placement = #graph.placement<phase = 1>} : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// A load does not overtake a write to its index, though it names the tensor from before the write.
// CHECK-LABEL: func.func @written_index
// CHECK-NEXT:    %[[NEXT:.+]] = graph.add %i, %i
// CHECK-NEXT:    exchange.load @b plus (%[[NEXT]] :
exchange.buffer @b rows 4 : tensor<4xf32>
func.func @written_index(%i: tensor<i64>) -> tensor<4xf32> {
  %next = graph.add %i, %i inplace 0 {placement = #graph.placement<phase = 0>} : tensor<i64>
  %w = exchange.load @b plus (%i : tensor<i64>) {placement = #graph.placement<phase = 0, slot = load>} : tensor<4xf32>
  return %w : tensor<4xf32>
}
