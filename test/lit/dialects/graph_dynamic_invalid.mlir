// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{the result must not be packed}}
  %r = graph.init : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the combiner must be}}
  %r = graph.init for mean : tensor<4xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{elements must be numbers, got bool}}
  %r = graph.init for sum : tensor<4xi1>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the axis must be one of the operand's 1, got 1}}
  %r = graph.init batch_axis 1 : tensor<4xf32>
  func.return
}

// -----

func.func @f(%x: tensor<4xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{the index must be an index or an i64 scalar}}
  %r = graph.dynamic_slice %x axis 0 at %i : tensor<4xf32>, tensor<i32> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%u: tensor<5xf32>, %x: tensor<4xf32>, %i: index) {
  // expected-error @+1 {{only by being shorter on axis 0, got [5]}}
  %r = graph.dynamic_update %u into %x axis 0 at %i : tensor<5xf32>, tensor<4xf32>, index -> tensor<4xf32>
  func.return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{the result must be tensor<4xf32>}}
  %r = exchange.device_copy %x to 1 : tensor<4xf32> -> tensor<2xf32>
  func.return
}

// -----

func.func @f(%x: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{a copy carries plain tensors}}
  %r = exchange.device_copy %x to 1 : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{the device must not be negative}}
  %r = exchange.device_copy %x to -1 : tensor<4xf32>
  func.return
}
