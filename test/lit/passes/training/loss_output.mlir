// RUN: abele-opt %s --split-input-file --verify-diagnostics -p graph-select-loss | filecheck %s

// A program whose one output is its loss stays as it is.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %x = exchange.host_load "x"
// CHECK-NEXT:    exchange.host_store "loss", %x
// CHECK-NEXT:    return
func.func @unchanged() {
  %x = exchange.host_load "x" : tensor<f32>
  exchange.host_store "loss", %x : tensor<f32>
  return
}

// -----

// Without outputs there is nothing to take a loss of.
// expected-error @below {{the program has no output, and so no loss}}
func.func @silent() {
  %x = exchange.host_load "x" : tensor<4xf32>
  return
}
