// RUN: abele-opt %s -p graph-recognize | filecheck %s
// RUN: abele-opt %s -p graph-simplify,graph-recognize | filecheck %s --check-prefix SIMPLIFIED

// CHECK-LABEL: func.func @exact
// CHECK-NEXT:    %y = graph.gelu %x
// CHECK-NEXT:    func.return %y
func.func @exact(%x: tensor<f32>) -> tensor<f32> {
  %root = graph.constant 1.4142135 : tensor<f32>
  %one = graph.constant 1.0 : tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %u = graph.div %x, %root : tensor<f32>
  %erf = graph.erf %u : tensor<f32>
  %gate = graph.add %erf, %one : tensor<f32>
  %twice = graph.mul %x, %gate : tensor<f32>
  %y = graph.mul %twice, %half : tensor<f32>
  return %y : tensor<f32>
}

// The brackets do not matter: here x is taken out of the cubic.
// CHECK-LABEL: func.func @approximate
// CHECK-NEXT:    %y = graph.gelu_tanh %x
// CHECK-NEXT:    func.return %y
func.func @approximate(%x: tensor<f32>) -> tensor<f32> {
  %slope = graph.constant 0.7978845608 : tensor<f32>
  %cubic = graph.constant 0.044715 : tensor<f32>
  %one = graph.constant 1.0 : tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %a = graph.mul %cubic, %x : tensor<f32>
  %b = graph.mul %a, %x : tensor<f32>
  %c = graph.add %one, %b : tensor<f32>
  %d = graph.mul %x, %slope : tensor<f32>
  %u = graph.mul %d, %c : tensor<f32>
  %tanh = graph.tanh %u : tensor<f32>
  %gate = graph.add %one, %tanh : tensor<f32>
  %halved = graph.mul %half, %x : tensor<f32>
  %y = graph.mul %halved, %gate : tensor<f32>
  return %y : tensor<f32>
}

// 1.41421 is near the root of two, but it is not that number rounded to f32.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     graph.gelu
func.func @unchanged(%x: tensor<f32>) -> tensor<f32> {
  %root = graph.constant 1.41421 : tensor<f32>
  %one = graph.constant 1.0 : tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %u = graph.div %x, %root : tensor<f32>
  %erf = graph.erf %u : tensor<f32>
  %gate = graph.add %erf, %one : tensor<f32>
  %twice = graph.mul %x, %gate : tensor<f32>
  %y = graph.mul %twice, %half : tensor<f32>
  return %y : tensor<f32>
}

// The half is not moved behind a matmul, as other scales are.
// CHECK-LABEL: func.func @before_matmul
// SIMPLIFIED-LABEL: func.func @before_matmul
// SIMPLIFIED-NEXT:    %g = graph.gelu %x
// SIMPLIFIED-NEXT:    %y = graph.matmul %g, %w
// SIMPLIFIED-NEXT:    func.return %y
func.func @before_matmul(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %root = graph.constant 1.4142135 : tensor<f32>
  %one = graph.constant 1.0 : tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %u = graph.div %x, %root : (tensor<2x2xf32>, tensor<f32>) -> tensor<2x2xf32>
  %erf = graph.erf %u : tensor<2x2xf32>
  %gate = graph.add %erf, %one : (tensor<2x2xf32>, tensor<f32>) -> tensor<2x2xf32>
  %twice = graph.mul %x, %gate : tensor<2x2xf32>
  %g = graph.mul %twice, %half : (tensor<2x2xf32>, tensor<f32>) -> tensor<2x2xf32>
  %y = graph.matmul %g, %w : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
