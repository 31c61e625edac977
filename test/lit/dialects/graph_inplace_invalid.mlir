// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: graph.matmul cannot overwrite an operand, got 0
func.func @factor(%x: tensor<2x2xf32>) {
  %y = graph.matmul %x, %x inplace 0 : tensor<2x2xf32>
  return
}

// -----

// CHECK: to work in place there must be one result, of the operand's type, got [tensor<4xf32>]
func.func @smaller(%x: tensor<1xf32>, %y: tensor<4xf32>) {
  %z = graph.add %x, %y inplace 0 : tensor<1xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// CHECK: the source must broadcast to [1], got [4]
func.func @larger(%x: tensor<1xf32>, %y: tensor<4xf32>) {
  %z = graph.copy %y into %x : tensor<4xf32>, tensor<1xf32> -> tensor<1xf32>
  return
}

// -----

// CHECK: cannot write through a broadcast
func.func @broadcast(%x: tensor<1xf32>) {
  %y = graph.broadcast %x : tensor<1xf32> -> tensor<4xf32>
  %z = graph.relu %y inplace 0 : tensor<4xf32>
  return
}

// -----

// CHECK: a borrowed variable must have one use, got 2
graph.variable @w : tensor<f32> = #graph.bound
func.func @main() {
  %w = graph.borrow @w : tensor<f32>
  %v = graph.read @w : tensor<f32>
  return
}

// -----

// CHECK: only the entry function may borrow, got @w
graph.variable @w : tensor<f32> = #graph.bound
func.func private @helper() {
  %w = graph.borrow @w : tensor<f32>
  return
}

// -----

// CHECK: a frozen variable is read-only
graph.variable frozen @w : tensor<f32> = #graph.bound
func.func @main() {
  %w = graph.borrow @w : tensor<f32>
  %v = graph.relu %w inplace 0 : tensor<f32>
  return
}
