// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: sizes must be static and not negative
func.func @f() {
  %r = exchange.host_load "x" : tensor<?xf32>
  func.return
}

// -----

// CHECK: the element type must be one of
func.func @f() {
  %r = exchange.host_load "x" : tensor<2xindex>
  func.return
}

// -----

// CHECK: a stream carries plain tensors
func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  exchange.host_store "y", %a : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}
