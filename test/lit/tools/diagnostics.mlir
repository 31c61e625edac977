// RUN: abele-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s
// RUN: not abele-opt %s --split-input-file 2>&1 | filecheck %s --check-prefix=SHORT

// With xDSL's flags each error is printed and the next case follows. Without them, the first
// error ends the run with one line.
// CHECK: elements must be floats
// SHORT:     abele-opt: error: {{.*}}diagnostics.mlir:10:3: graph.exp: elements must be floats
// SHORT-NOT: func
func.func @refused(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = graph.exp %x : tensor<4xi32>
  return %y : tensor<4xi32>
}

// -----

// Lines count from the start of the file.
// CHECK: diagnostics.mlir:19:
// CHECK: graph.nothing is not registered
graph.nothing : tensor<4xf32>

// -----

// CHECK: func.func @accepted
func.func @accepted() {
  return
}
