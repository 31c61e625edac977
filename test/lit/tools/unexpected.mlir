// RUN: not abele-opt %s --split-input-file --verify-diagnostics 2>&1 >/dev/null | filecheck %s

// An error that never comes fails the run, and so does one with another message.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{this error never happens}}
  %y = graph.relu %x : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  // expected-error @+1 {{some other message}}
  %y = graph.exp %x : tensor<2xi32>
  return %y : tensor<2xi32>
}

// CHECK:      unexpected.mlir:14:3: unexpected error: graph.exp: elements must be floats
// CHECK-NEXT: unexpected.mlir:5:6: expected error "this error never happens" was not produced
// CHECK-NEXT: unexpected.mlir:13:6: expected error "some other message" was not produced
