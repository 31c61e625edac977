// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the result must not be packed
func.func @f() {
  %r = graph.init : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

// CHECK: the combiner must be
func.func @f() {
  %r = graph.init for mean : tensor<4xf32>
  func.return
}

// -----

// CHECK: elements must be numbers, got bool
func.func @f() {
  %r = graph.init for sum : tensor<4xi1>
  func.return
}

// -----

// CHECK: the axis must be one of the operand's 1, got 1
func.func @f() {
  %r = graph.init batch_axis 1 : tensor<4xf32>
  func.return
}

// -----

// CHECK: the index must be an index or an i64 scalar
func.func @f(%x: tensor<4xf32>, %i: tensor<i32>) {
  %r = graph.dynamic_slice %x axis 0 at %i : tensor<4xf32>, tensor<i32> -> tensor<2xf32>
  func.return
}

// -----

// CHECK: only by being shorter on axis 0, got [5]
func.func @f(%u: tensor<5xf32>, %x: tensor<4xf32>, %i: index) {
  %r = graph.dynamic_update %u into %x axis 0 at %i : tensor<5xf32>, tensor<4xf32>, index -> tensor<4xf32>
  func.return
}

// -----

// CHECK: the result must be tensor<4xf32>
func.func @f(%x: tensor<4xf32>) {
  %r = exchange.device_copy %x to 1 : tensor<4xf32> -> tensor<2xf32>
  func.return
}

// -----

// CHECK: a copy carries plain tensors
func.func @f(%x: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  %r = exchange.device_copy %x to 1 : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}

// -----

// CHECK: the device must not be negative
func.func @f(%x: tensor<4xf32>) {
  %r = exchange.device_copy %x to -1 : tensor<4xf32>
  func.return
}
