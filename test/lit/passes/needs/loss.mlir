// RUN: not abele-opt %s -p graph-differentiate 2>&1 | filecheck %s --check-prefix LOSS
// RUN: not abele-opt %s -p 'graph-select-loss{loss=mse},graph-differentiate' 2>&1 | filecheck %s --check-prefix WEIGHTS
// RUN: abele-opt %s -p graph-pack-weights,graph-fuse-epilogues,graph-serialize-batch 2>&1 | filecheck %s

// LOSS:    error: {{.*}}graph-differentiate cannot run: the IR has no output named loss; run graph-select-loss first
// WEIGHTS: error: {{.*}}graph-differentiate cannot run: no variable is trainable; run graph-choose-trainables first
// CHECK:   warning: {{.*}}graph-pack-weights finds little to do: no variable is frozen; run graph-freeze first
// CHECK:   warning: {{.*}}graph-fuse-epilogues finds little to do: {{.*}}run graph-fuse-elementwise first
// CHECK:   warning: {{.*}}graph-serialize-batch is skipped: no input has an axis to cut
graph.variable @w : tensor<2xf32> = #graph.literal<2.0 : f32>
func.func @main() -> tensor<2xf32> {
  %w = graph.read @w : tensor<2xf32>
  %y = graph.exp %w : tensor<2xf32>
  return %y : tensor<2xf32>
}
