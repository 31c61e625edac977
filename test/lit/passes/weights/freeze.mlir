// RUN: abele-opt %s -p graph-freeze | filecheck %s

// Only the variable that is assigned stays open. A small one becomes a constant unless it is bound,
// and an unused one goes, with all that only it needed.
// CHECK:      builtin.module {
// CHECK-NEXT:   graph.variable frozen @large
// CHECK-NEXT:   graph.variable frozen @given
// CHECK-NEXT:   graph.variable @state
// CHECK-NEXT:   func.func @main
// CHECK-NEXT:     %large = graph.read @large
// CHECK-NEXT:     %small = graph.constant [1.0, 2.0] {name = "small"}
// CHECK-NEXT:     %given = graph.read @given
// CHECK-NEXT:     %state = graph.read @state
// CHECK-NEXT:     graph.assign @state, %small
// CHECK-NOT:    @init
graph.variable @large : tensor<65xf32> = #graph.file<"/models/m.data", 0>
graph.variable @small : tensor<2xf32> = #graph.literal<[1.0, 2.0] : f32>
graph.variable @given : tensor<2xf32> = #graph.bound
graph.variable @state : tensor<2xf32> = #graph.literal<0.0 : f32>
graph.variable @unused : tensor<100xf32> = #graph.computed<@init>
graph.variable @ingredient : tensor<100xf32> = #graph.bound

func.func @main() -> (tensor<65xf32>, tensor<2xf32>, tensor<2xf32>) {
  %large = graph.read @large : tensor<65xf32>
  %small = graph.read @small {name = "small"} : tensor<2xf32>
  %given = graph.read @given : tensor<2xf32>
  %state = graph.read @state : tensor<2xf32>
  graph.assign @state, %small : tensor<2xf32>
  return %large, %given, %state : tensor<65xf32>, tensor<2xf32>, tensor<2xf32>
}

func.func private @init() -> tensor<100xf32> {
  %w = graph.read @ingredient : tensor<100xf32>
  return %w : tensor<100xf32>
}
