// RUN: abele-opt %s --split-input-file --verify-diagnostics -p lower-to-tile,tile-map

// -----

// A parser's error, at the use of a value that nothing defines.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = graph.relu %z : tensor<2xf32> // expected-error {{values used but not defined: [%z]}}
  return %y : tensor<2xf32>
}

// -----

// A verifier's error.
func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  // expected-error-re @below {{graph.exp: {{.*}} floats, got int{{[[:digit:]]{2}}}}}
  %y = graph.exp %x : tensor<2xi32>
  return %y : tensor<2xi32>
}

// -----

// An error from lowering.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  // expected-error @above {{write a tensor as graph.constant}}
  %y = graph.add %x, %c : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// An op in a function that has been inlined keeps its own line.
func.func private @double(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  // expected-error @-1 {{arith.addf cannot be lowered to tile}}
  return %y : tensor<2xf32>
}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = func.call @double(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// An error about no op stands at the start of the module.
// expected-error @+1 {{run tile-set-chip first}}
func.func @main() {
  return
}
