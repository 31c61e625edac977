// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{each ? in a shape needs a size from the type's #graph.dims}}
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
