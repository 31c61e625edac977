// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @factor(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{graph.matmul cannot overwrite an operand, got 0}}
  %y = graph.matmul %x, %x inplace 0 : tensor<2x2xf32>
  return
}

// -----

func.func @smaller(%x: tensor<1xf32>, %y: tensor<4xf32>) {
  // expected-error @+1 {{to work in place there must be one result, of the operand's type, got [tensor<4xf32>]}}
  %z = graph.add %x, %y inplace 0 : tensor<1xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @larger(%x: tensor<1xf32>, %y: tensor<4xf32>) {
  // expected-error @+1 {{the source must broadcast to [1], got [4]}}
  %z = graph.copy %y into %x : tensor<4xf32>, tensor<1xf32> -> tensor<1xf32>
  return
}

// -----

func.func @broadcast(%x: tensor<1xf32>) {
  %y = graph.broadcast %x : tensor<1xf32> -> tensor<4xf32>
  // expected-error @+1 {{cannot write through a broadcast}}
  %z = graph.relu %y inplace 0 : tensor<4xf32>
  return
}

// -----

graph.variable @w : tensor<f32> = #graph.bound
func.func @main() {
  // expected-error @+1 {{a borrowed variable must have one use, got 2}}
  %w = graph.borrow @w : tensor<f32>
  %v = graph.read @w : tensor<f32>
  return
}

// -----

graph.variable @w : tensor<f32> = #graph.bound
func.func private @helper() {
  // expected-error @+1 {{only the entry function may borrow, got @w}}
  %w = graph.borrow @w : tensor<f32>
  return
}

// -----

graph.variable frozen @w : tensor<f32> = #graph.bound
func.func @main() {
  %w = graph.borrow @w : tensor<f32>
  // expected-error @+1 {{a frozen variable is read-only}}
  %v = graph.relu %w inplace 0 : tensor<f32>
  return
}
