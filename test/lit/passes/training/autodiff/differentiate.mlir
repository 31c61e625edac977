// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-differentiate | filecheck %s

// ReLU's gradient reads its output. A weight's gradient is one product over all the rows, and is
// handed over as soon as it is whole. Backward ops keep their forward op's annotations.
// CHECK-LABEL: func.func @layer
// CHECK:         %[[ON:.+]] = graph.compare gt %y,
// CHECK:         %d_s = graph.select %[[ON]], %d_y,
// CHECK:         graph.gradient @b, %d_b
// CHECK-NEXT:    %[[X:.+]] = graph.reshape %x {phase = 1 : i64, backward} {{.+}} -> tensor<12x3xf32>
// CHECK-NEXT:    %[[G:.+]] = graph.reshape %d_s {{.+}} -> tensor<12x4xf32>
// CHECK-NEXT:    %d_w = graph.matmul %[[X]], %[[G]] transpose_lhs {phase = 1 : i64, backward}
// CHECK-NEXT:    graph.gradient @w, %d_w
// CHECK-NEXT:    return
graph.variable trainable @w : tensor<3x4xf32> = #graph.bound
graph.variable trainable @b : tensor<4xf32> = #graph.bound
func.func @layer() {
  %b = graph.read @b : tensor<4xf32>
  %w = graph.read @w : tensor<3x4xf32>
  %x = exchange.host_load "x" : tensor<2x6x3xf32>
  %h = graph.matmul %x, %w {phase = 1} : tensor<2x6x3xf32>, tensor<3x4xf32> -> tensor<2x6x4xf32>
  %s = graph.add %h, %b : tensor<2x6x4xf32>, tensor<4xf32> -> tensor<2x6x4xf32>
  %y = graph.relu %s : tensor<2x6x4xf32>
  %loss = graph.reduce sum %y [0, 1, 2] : tensor<2x6x4xf32> -> tensor<1x1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1x1xf32>
  return
}

// -----

// Cross-entropy needs no softmax, and the lookup's gradient is scattered into the head's.
// CHECK-LABEL: func.func @tied
// CHECK-NOT:     graph.softmax
// CHECK:         %d_x = graph.matmul %d_logits, %table {backward}
// CHECK-NEXT:    %[[HEAD:.+]] = graph.matmul %d_logits, %x transpose_lhs {backward}
// CHECK-NEXT:    %d_table = graph.scatter sum %d_x into %[[HEAD]][%ids] axis 0
// CHECK-NEXT:    graph.gradient @table, %d_table
graph.variable trainable @table : tensor<5x3xf32> = #graph.bound
func.func @tied() {
  %ids = exchange.host_load "ids" : tensor<1xi64>
  %table = graph.read @table : tensor<5x3xf32>
  %x = graph.gather %table[%ids] axis 0 : tensor<5x3xf32>, tensor<1xi64> -> tensor<1x3xf32>
  %logits = graph.matmul %x, %table transpose_rhs : tensor<1x3xf32>, tensor<5x3xf32> -> tensor<1x5xf32>
  %loss = graph.cross_entropy %logits, %ids : tensor<1x5xf32>, tensor<1xi64> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// The gradients of a split's pieces are joined, not padded and added.
// CHECK-LABEL: func.func @split
// CHECK:         %d_w = graph.concat %d_p, %d_q axis 0 {backward}
// CHECK-NEXT:    graph.gradient @w, %d_w
graph.variable trainable @w : tensor<2xf32> = #graph.bound
func.func @split() {
  %w = graph.read @w : tensor<2xf32>
  %p = graph.slice %w from [0] by [1] : tensor<2xf32> -> tensor<1xf32>
  %q = graph.slice %w from [1] by [1] : tensor<2xf32> -> tensor<1xf32>
  %loss = graph.mul %p, %q : tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// A loop records what each trip began with, and a second loop walks back through that.
// CHECK-LABEL: func.func @loop
// CHECK:         scf.for
// CHECK:           graph.scatter replace %x into %{{.+}} -> tensor<3x1xf32>
// CHECK:         scf.for
// CHECK:           %[[X:.+]] = graph.gather %{{.+}} {backward} : tensor<3x1xf32>, tensor<i64>
// CHECK-NEXT:      graph.cos %[[X]] {backward}
// CHECK:         graph.gradient @w
graph.variable trainable @w : tensor<1xf32> = #graph.bound
func.func @loop() {
  %w = graph.read @w : tensor<1xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %loss = scf.for %i = %zero to %three step %one iter_args(%x = %w) -> (tensor<1xf32>) {
    %y = graph.sin %x : tensor<1xf32>
    scf.yield %y : tensor<1xf32>
  }
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}
