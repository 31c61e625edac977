// RUN: abele-opt %s -p graph-simplify | filecheck %s

graph.variable frozen @w : tensor<4xf32> = #graph.bound
graph.variable @state : tensor<4xf32> = #graph.bound

// Names do not keep equal ops apart, and a write does not separate reads of a frozen variable.
// CHECK-LABEL: func.func @merged
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %a = graph.exp %w {name = "a"}
// CHECK-NEXT:    graph.assign
// CHECK-NEXT:    func.return %a
func.func @merged() -> tensor<4xf32> {
  %w = graph.read @w : tensor<4xf32>
  %a = graph.exp %w {name = "a"} : tensor<4xf32>
  graph.assign @state, %a : tensor<4xf32>
  %again = graph.read @w : tensor<4xf32>
  %b = graph.exp %again {name = "b"} : tensor<4xf32>
  return %b : tensor<4xf32>
}

// A branch can use what came before it, but not what the other branch has.
// CHECK-LABEL: func.func @nested
// CHECK:         scf.if
// CHECK-NEXT:      graph.sin %outer
// CHECK:         else
// CHECK-NEXT:      graph.sin %outer
func.func @nested(%c: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
  %outer = graph.exp %x : tensor<4xf32>
  %r = scf.if %c -> (tensor<4xf32>) {
    %inner = graph.exp %x : tensor<4xf32>
    %a = graph.sin %inner : tensor<4xf32>
    scf.yield %a : tensor<4xf32>
  } else {
    %b = graph.sin %outer : tensor<4xf32>
    scf.yield %b : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}

// Signed zeros, annotations and an assignment all keep ops apart.
// CHECK-LABEL: func.func @unchanged
// CHECK:         return %plus, %minus, %here, %there, %before, %after
func.func @unchanged(%x: tensor<4xf32>) -> (tensor<f32>, tensor<f32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %plus = graph.constant 0.0 : tensor<f32>
  %minus = graph.constant -0.0 : tensor<f32>
  %here = graph.exp %x {device = 0} : tensor<4xf32>
  %there = graph.exp %x {device = 1} : tensor<4xf32>
  %before = graph.read @state : tensor<4xf32>
  graph.assign @state, %x : tensor<4xf32>
  %after = graph.read @state : tensor<4xf32>
  return %plus, %minus, %here, %there, %before, %after : tensor<f32>, tensor<f32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
