// RUN: not abele-opt %s -p graph-inplace,graph-simplify,graph-differentiate,graph-add-optimizer 2>&1 | filecheck %s --check-prefix INPLACE
// RUN: not abele-opt %s -p graph-add-optimizer 2>&1 | filecheck %s --check-prefix EARLY
// RUN: not abele-opt %s -p 'graph-locate{weights="remote"},graph-stream-variables,graph-differentiate' 2>&1 | filecheck %s --check-prefix REMOTE
// RUN: abele-opt %s -p 'graph-assign-phases{phases=2},graph-order-phases,graph-locate{activations="remote+gap=0"},graph-stream-activations,graph-differentiate' | filecheck %s --check-prefix SPILLED
// RUN: abele-opt %s -p graph-order-phases,tile-allocate,graph-differentiate,graph-differentiate,lower-to-tile,lower-to-tile,graph-outline 2>&1 | filecheck %s --check-prefix SKIPPED

// A pass that only optimizes is skipped with a warning. One that training needs is an error.
// INPLACE:      warning: {{.*}}graph-simplify is skipped: the IR works in place; run graph-functionalize first
// INPLACE:      error: {{.*}}graph-differentiate cannot run: the IR works in place; run graph-functionalize first
// EARLY:        error: {{.*}}graph-add-optimizer cannot run: the IR has no gradients; run graph-differentiate first
// REMOTE:       error: {{.*}}graph-differentiate cannot run: a trainable variable is remote; run it before graph-stream-variables

// The gradient passes back through a spill.
// SPILLED:      exchange.store %m to @[[SPILL:[^ ]+]]
// SPILLED:      exchange.load @[[SPILL]]
// SPILLED:      graph.gradient @w1
// SPILLED:      graph.gradient @w0

// What was skipped is not listed, and lowering twice is harmless.
// SKIPPED:      warning: {{.*}}graph-order-phases is skipped: no op has a phase; run graph-assign-phases first
// SKIPPED:      warning: {{.*}}tile-allocate is skipped: the IR still works on tensors; run lower-to-tile first
// SKIPPED:      warning: {{.*}}graph-differentiate is skipped: the IR has gradients already
// SKIPPED-NOT:  lower-to-tile is skipped
// SKIPPED:      warning: {{.*}}graph-outline is skipped: the IR is tile IR; run it before lower-to-tile
// SKIPPED:      abele.passes = ["graph-differentiate", "lower-to-tile", "lower-to-tile"]
builtin.module attributes {abele.format = 1 : i64} {
  graph.variable trainable @w0 : tensor<4x4xf32> = #graph.literal<0.5 : f32>
  graph.variable trainable @w1 : tensor<4x1xf32> = #graph.literal<0.25 : f32>
  func.func @main() {
    %x = exchange.host_load "x" : tensor<1x4xf32>
    %w0 = graph.read @w0 : tensor<4x4xf32>
    %m = graph.matmul %x, %w0 : tensor<1x4xf32>, tensor<4x4xf32> -> tensor<1x4xf32>
    %h = graph.relu %m : tensor<1x4xf32>
    %w1 = graph.read @w1 : tensor<4x1xf32>
    %y = graph.matmul %h, %w1 : tensor<1x4xf32>, tensor<4x1xf32> -> tensor<1x1xf32>
    exchange.host_store "loss", %y : tensor<1x1xf32>
    return
  }
}
