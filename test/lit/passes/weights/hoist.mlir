// RUN: abele-opt %s --split-input-file -p graph-hoist-invariants | filecheck %s

// The whole computation moves, except for the view at its end. Spelled twice, it is stored once.
// CHECK:      graph.variable frozen @[[V:layer.w.exp.[0-9a-f]+]] : tensor<4xf32> = #graph.computed<@[[V]].init>
// CHECK-NEXT: func.func @main
// CHECK-NEXT:   %a = graph.read @[[V]]
// CHECK-NEXT:   %view = graph.reshape %a
// CHECK-NEXT:   %b = graph.read @[[V]]
// CHECK-NEXT:   func.return %view, %b
// CHECK:      func.func private @[[V]].init() -> tensor<4xf32>
// CHECK-NEXT:   %w = graph.read @layer.w
// CHECK-NEXT:   %minus = graph.neg %w
// CHECK-NEXT:   %a = graph.exp %minus
// CHECK-NEXT:   func.return %a
graph.variable frozen @layer.w : tensor<4xf32> = #graph.bound

func.func @main() -> (tensor<2x2xf32>, tensor<4xf32>) {
  %w = graph.read @layer.w : tensor<4xf32>
  %minus = graph.neg %w : tensor<4xf32>
  %a = graph.exp %minus {name = "a"} : tensor<4xf32>
  %view = graph.reshape %a : tensor<4xf32> -> tensor<2x2xf32>
  %b = graph.exp %minus {name = "b"} : tensor<4xf32>
  return %view, %b : tensor<2x2xf32>, tensor<4xf32>
}

// -----

// Work that two initializers share has a variable of its own.
// CHECK:      graph.variable frozen @[[SHARED:w.sqrt.[0-9a-f]+]] :
// CHECK:      func.func private @w.sin
// CHECK-NEXT:   graph.read @[[SHARED]]
// CHECK:      func.func private @w.cos
// CHECK-NEXT:   graph.read @[[SHARED]]
graph.variable frozen @w : tensor<4xf32> = #graph.bound

func.func @main() -> (tensor<4xf32>, tensor<4xf32>) {
  %w = graph.read @w : tensor<4xf32>
  %root = graph.sqrt %w : tensor<4xf32>
  %sin = graph.sin %root : tensor<4xf32>
  %cos = graph.cos %root : tensor<4xf32>
  return %sin, %cos : tensor<4xf32>, tensor<4xf32>
}

// -----

// Nothing moves: not a view, not work on a variable that may change, not a huge table made of two
// small ones, and not an index that is checked only if its branch is taken.
// CHECK:      graph.variable frozen @small
// CHECK-NEXT: graph.variable @state
// CHECK-NEXT: func.func @unchanged
// CHECK-NOT:  func.func
graph.variable frozen @small : tensor<4096xf32> = #graph.bound
graph.variable @state : tensor<4096xf32> = #graph.bound

func.func @unchanged(%c: i1) -> (tensor<4096x4096xf32>, tensor<4096xf32>) {
  %row = graph.read @small : tensor<4096xf32>
  %column = graph.reshape %row : tensor<4096xf32> -> tensor<4096x1xf32>
  %table = graph.mul %column, %row : tensor<4096x1xf32>, tensor<4096xf32> -> tensor<4096x4096xf32>
  %state = graph.read @state : tensor<4096xf32>
  %sum = graph.add %state, %row : tensor<4096xf32>
  scf.if %c {
    %i = graph.constant 5000 : tensor<i64>
    %element = graph.gather %row[%i] axis 0 : tensor<4096xf32>, tensor<i64> -> tensor<f32>
    exchange.host_store "element", %element : tensor<f32>
  }
  return %table, %sum : tensor<4096x4096xf32>, tensor<4096xf32>
}
