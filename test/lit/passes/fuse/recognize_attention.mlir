// RUN: abele-opt %s --split-input-file -p graph-recognize-attention,graph-differentiate | filecheck %s

!square = tensor<4x4xf32>

// The mask and the dropout become the body, which reads only vectors. The gradient's body also
// yields the slope of the scores, and nothing keeps them.
// CHECK-LABEL: func.func @main
// CHECK:         %[[KEPT:.+]] = graph.attention %x, %x, %x statistics with {{.*}} : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x1xi64>, tensor<4xi64>, tensor<4x1xui32>, tensor<4xui32> -> tensor<4x6xf32>
// CHECK:           graph.yield %{{[0-9]+}}, %{{[0-9]+}} : f32, f32
// CHECK-NOT:     graph.softmax
// CHECK:         graph.attention_gradient %x, %x, %x from %[[KEPT]], {{.*}} -> tensor<48xf32>
// CHECK:           graph.yield {{.*}} : f32, f32, f32
graph.variable trainable @w : !square = #graph.bound
func.func @main() {
  %w = graph.read @w : !square
  %x = graph.tanh %w : !square
  %seed = exchange.host_load "seed" : tensor<i64>
  %columns = graph.iota : tensor<4xi64>
  %rows = graph.reshape %columns : tensor<4xi64> -> tensor<4x1xi64>
  %seen = graph.compare ge %rows, %columns : tensor<4x1xi64>, tensor<4xi64> -> tensor<4x4xi1>
  %hidden = graph.constant -inf : tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %zero = graph.constant 0.0 : tensor<f32>
  %products = graph.matmul %x, %x : !square
  %scores = graph.select %seen, %products, %hidden : tensor<4x4xi1>, !square, tensor<f32> -> !square
  %shares = graph.softmax %scores axis 1 : !square
  %noise = graph.random %seed, %seed stream 0 : tensor<i64>, tensor<i64> -> !square
  %stays = graph.compare ge %noise, %half : !square, tensor<f32> -> tensor<4x4xi1>
  %dropped = graph.select %stays, %shares, %zero : tensor<4x4xi1>, !square, tensor<f32> -> !square
  %y = graph.matmul %dropped, %x : !square
  %total = graph.reduce sum %y [0, 1] : !square -> tensor<1x1xf32>
  %loss = graph.reshape %total : tensor<1x1xf32> -> tensor<f32>
  exchange.host_store "loss", %loss : tensor<f32>
  return
}

// -----

!square = tensor<4x4xf32>

// A bias that trains needs the gradient of the scores, so the ops stay as they are.
// CHECK-LABEL: func.func @main
// CHECK-NOT:     graph.attention
// CHECK:         graph.softmax
graph.variable trainable @w : !square = #graph.bound
func.func @main() {
  %w = graph.read @w : !square
  %x = graph.tanh %w : !square
  %products = graph.matmul %x, %x : !square
  %scores = graph.add %products, %w : !square
  %shares = graph.softmax %scores axis 1 : !square
  %y = graph.matmul %shares, %x : !square
  %total = graph.reduce sum %y [0, 1] : !square -> tensor<1x1xf32>
  %loss = graph.reshape %total : tensor<1x1xf32> -> tensor<f32>
  exchange.host_store "loss", %loss : tensor<f32>
  return
}
