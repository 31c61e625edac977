// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{sizes must be static and not negative}}
  %r = exchange.host_load "x" : tensor<?xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the element type must be one of}}
  %r = exchange.host_load "x" : tensor<2xindex>
  func.return
}

// -----

func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{a stream carries plain tensors}}
  exchange.host_store "y", %a : tensor<3x8xf32, #graph.panels<[0, 1], 1>>
  func.return
}
