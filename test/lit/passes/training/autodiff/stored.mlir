// RUN: abele-opt %s --split-input-file -p graph-differentiate 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix SAID --input-file %t

// A function's one scalar result is its loss.
// CHECK-LABEL: func.func @returned
// CHECK:         exchange.host_store "loss", %y
// CHECK:         graph.gradient @w
// CHECK:         return %y
graph.variable trainable @w : tensor<f32> = #graph.literal<2.0 : f32>
func.func @returned(%x: tensor<f32>) -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  %y = graph.mul %x, %w : tensor<f32>
  return %y : tensor<f32>
}

// -----

// The load is certain to read the first store, whose gradient it hands back. It stays a load.
// CHECK-LABEL: func.func @certain
// CHECK:         %back = exchange.load @rows
// CHECK-NEXT:    graph.mul %back, %back
// CHECK:         graph.gradient @w
// SAID-NOT:    @rows
graph.variable trainable @w : tensor<f32> = #graph.literal<2.0 : f32>
exchange.buffer @rows rows 2 : tensor<f32>
func.func @certain(%x: tensor<f32>) {
  %w = graph.read @w : tensor<f32>
  exchange.store %w to @rows : tensor<f32>
  exchange.store %x to @rows row 1 : tensor<f32>
  %back = exchange.load @rows : tensor<f32>
  %y = graph.mul %back, %back : tensor<f32>
  exchange.host_store "loss", %y : tensor<f32>
  return
}

// -----

// The data says which row is loaded.
// CHECK-LABEL: func.func @uncertain
// CHECK-NOT:     graph.gradient
// SAID:        warning: {{.*}}no gradient flows back through @table, as it is not certain which store
// SAID:        warning: {{.*}}'v' will not change, as no gradient reaches it
graph.variable trainable @v : tensor<f32> = #graph.literal<2.0 : f32>
exchange.buffer @table rows 2 : tensor<f32>
func.func @uncertain(%row: tensor<i64>) {
  %v = graph.read @v : tensor<f32>
  exchange.store %v to @table : tensor<f32>
  %back = exchange.load @table plus (%row : tensor<i64>) : tensor<f32>
  exchange.host_store "loss", %back : tensor<f32>
  return
}
