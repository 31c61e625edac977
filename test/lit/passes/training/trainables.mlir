// RUN: abele-opt %s -p graph-choose-trainables | filecheck %s
// RUN: abele-opt %s -p 'graph-choose-trainables{train="layer.* scale" freeze="*.bias"}' | filecheck %s --check-prefix=CHOSEN

// Weights train. A scalar, indices and what gets no gradient do not change.
// CHECK:      graph.variable trainable @layer.weight
// CHECK-NEXT: graph.variable trainable @layer.bias
// CHECK-NEXT: graph.variable @scale
// CHECK-NEXT: graph.variable @layer.rows
// CHECK-NEXT: graph.variable @layer.unused

// A role decides, whatever the use.
// CHECK-NEXT: graph.variable trainable @gate
// CHECK-NEXT: graph.variable @shift

// So does the word of whoever wrote the IR.
// CHECK-NEXT: graph.variable trainable @half

// A glob chooses among the weights, and a name can choose a scalar too.
// CHOSEN:      graph.variable trainable @layer.weight
// CHOSEN-NEXT: graph.variable @layer.bias
// CHOSEN-NEXT: graph.variable trainable @scale
// CHOSEN-NEXT: graph.variable @layer.rows
// CHOSEN-NEXT: graph.variable @layer.unused
graph.variable @layer.weight : tensor<3x2xf32> = #graph.bound
graph.variable @layer.bias : tensor<2xf32> = #graph.bound
graph.variable @scale : tensor<f32> = #graph.literal<0.5 : f32>
graph.variable @layer.rows : tensor<4xi64> = #graph.bound
graph.variable @layer.unused : tensor<2xf32> = #graph.bound
graph.variable @gate : tensor<f32> = #graph.literal<0.5 : f32> {role = "parameter"}
graph.variable @shift : tensor<2xf32> = #graph.bound {role = "buffer"}
graph.variable trainable @half : tensor<f32> = #graph.literal<0.5 : f32>

func.func @main() {
  %w = graph.read @layer.weight : tensor<3x2xf32>
  %rows = graph.read @layer.rows : tensor<4xi64>
  %x = graph.gather %w[%rows] axis 0 : tensor<3x2xf32>, tensor<4xi64> -> tensor<4x2xf32>
  %b = graph.read @layer.bias : tensor<2xf32>
  %y = graph.add %x, %b : tensor<4x2xf32>, tensor<2xf32> -> tensor<4x2xf32>
  %scale = graph.read @scale : tensor<f32>
  %z = graph.mul %y, %scale : tensor<4x2xf32>, tensor<f32> -> tensor<4x2xf32>
  %gate = graph.read @gate : tensor<f32>
  %gated = graph.mul %z, %gate : tensor<4x2xf32>, tensor<f32> -> tensor<4x2xf32>
  %shift = graph.read @shift : tensor<2xf32>
  %shifted = graph.add %gated, %shift : tensor<4x2xf32>, tensor<2xf32> -> tensor<4x2xf32>
  %half = graph.read @half : tensor<f32>
  %halved = graph.mul %shifted, %half : tensor<4x2xf32>, tensor<f32> -> tensor<4x2xf32>
  %loss = graph.reduce sum %halved [0, 1] : tensor<4x2xf32> -> tensor<1x1xf32>
  exchange.host_store "loss", %loss : tensor<1x1xf32>
  return
}
