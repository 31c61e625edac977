// RUN: not abele-opt %s 2>&1 | filecheck %s --strict-whitespace

// The caret stands under the first use of the value that is never defined.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = graph.relu %z : tensor<2xf32>
  %w = graph.add %y, %z : tensor<2xf32>
  return %w : tensor<2xf32>
}

// CHECK: undefined_value.mlir:5:19: values used but not defined: [%z]
// CHECK-NEXT: {{^ {4}%y = graph.relu %z}}
// CHECK-NEXT: {{^ {20}\^$}}
