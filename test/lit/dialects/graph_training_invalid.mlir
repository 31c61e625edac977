// RUN: abele-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a variable takes one mark at most, got [frozen, trainable]}}
graph.variable frozen trainable @w : tensor<2xf32> = #graph.bound

// -----

// expected-error @+1 {{only floats can train, got tensor<2xi32>}}
graph.variable trainable @w : tensor<2xi32> = #graph.bound

// -----

func.func @f(%x: tensor<2x0xf32>, %l: tensor<2xi64>) {
  // expected-error @+1 {{the logits need an axis of classes, got [2, 0]}}
  %r = graph.cross_entropy %x, %l : tensor<2x0xf32>, tensor<2xi64> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %l: tensor<3xi64>) {
  // expected-error @+1 {{labels must have shape [2], got [3]}}
  %r = graph.cross_entropy %x, %l : tensor<2x3xf32>, tensor<3xi64> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %l: tensor<2xf32>) {
  // expected-error @+1 {{labels must be i32 or i64, got float32}}
  %r = graph.cross_entropy %x, %l : tensor<2x3xf32>, tensor<2xf32> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%n: tensor<i32>) {
  // expected-error @+1 {{the seed and the step must be i64 scalars, got tensor<i32>}}
  %r = graph.random %n, %n stream 0 : tensor<i32>, tensor<i32> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%n: tensor<i64>) {
  // expected-error @+1 {{the stream must not be negative, got -1}}
  %r = graph.random %n, %n stream -1 : tensor<i64>, tensor<i64> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%x: tensor<1x1x4xf32>) {
  // expected-error @+1 {{updates must be tensor<1x1x3xf32>, got tensor<1x1x4xf32>}}
  %r = graph.unpool %x like %x taps [2] window<{}> : tensor<1x1x4xf32>
  func.return
}
