// RUN: abele-opt %s -p 'graph-simplify,graph-outline{threshold=-1}' --time-passes \
// RUN:   --print-ir-before graph-simplify --print-ir-changed 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix STDERR --input-file %t

// Standard output holds the result alone. A float option takes an integer.
// CHECK-NOT: {{Pass|Dump|graph.neg}}
// CHECK:     builtin.module
// CHECK-NOT: {{Pass|Dump|graph.neg|builtin.module}}

// Outlining finds nothing to do, and its name in `abele.passes` is no change.
// STDERR:      IR Dump Before graph-simplify
// STDERR:      graph.neg
// STDERR:      Pass graph-simplify took
// STDERR-NEXT: IR Dump After graph-simplify
// STDERR-NOT:  graph.neg
// STDERR:      Pass graph-outline took
// STDERR-NOT:  IR Dump
builtin.module attributes {abele.format = 1 : i64} {
  func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %dead = graph.neg %x : tensor<2xf32>
    %y = graph.relu %x : tensor<2xf32>
    return %y : tensor<2xf32>
  }
}
