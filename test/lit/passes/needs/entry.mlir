// RUN: abele-opt %s -p 'graph-serialize-batch{count=2},graph-assign-phases{phases=2}' 2>&1 | filecheck %s
// RUN: not abele-opt %s -p graph-differentiate 2>&1 | filecheck %s --check-prefix TRAIN
// RUN: abele-opt %s -p 'import-onnx{shapes="x:8"}' 2>&1 | filecheck %s --check-prefix IMPORT

// Of two public functions, neither is the entry.
// CHECK:     warning: {{.*}}graph-serialize-batch is skipped: the IR has no entry function; name one @main
// CHECK:     warning: {{.*}}graph-assign-phases is skipped: the IR has no entry function
// CHECK:     func.func @f
// CHECK-NOT: placement
// TRAIN:     error: {{.*}}graph-differentiate cannot run: the IR has no entry function
// IMPORT:    warning: {{.*}}import-onnx is skipped: the input is IR; give the ONNX file instead
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @g(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
