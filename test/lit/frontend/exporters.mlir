// Three exporters' spellings of a normalisation and a rotation reach the same two kernels.
// RUN: python %S/write_models.py %s %t
// DEFINE: %{passes} = import-onnx,graph-simplify,graph-recognize,graph-fuse-elementwise,graph-fuse-epilogues
// RUN: abele-opt %t/optimum.onnx -p %{passes} | filecheck %s
// RUN: abele-opt %t/torch.onnx -p %{passes} | filecheck %s
// RUN: abele-opt %t/genai.onnx -p %{passes} | filecheck %s

// CHECK:      %[[N:.+]] = graph.normalize %x axis 3 epsilon 2.500000e-01 with %w
// CHECK-NOT:  graph.concat
// CHECK:      %[[PAIRS:.+]] = graph.reshape %[[N]] : tensor<1x2x3x8xf32> -> tensor<1x2x3x2x4xf32>
// CHECK-NOT:  graph.concat
// CHECK:      %[[SWAPPED:.+]] = graph.slice %[[PAIRS]] from [0, 0, 0, 1, 0] by [1, 1, 1, -1, 1]
// CHECK-NOT:  graph.concat
// CHECK:      %[[Y:.+]] = graph.fused %[[PAIRS]], %{{.+}}, %[[SWAPPED]], %{{.+}} -> tensor<1x2x3x2x4xf32>
// CHECK:      %y = graph.reshape %[[Y]]
// CHECK-NEXT: exchange.host_store "y", %y

optimum (float[1, 2, 3, 8] x, float[8] w, float[9, 4] cos, float[9, 4] sin, int64[1, 3] at) => (y) {
  two = Constant<value = float {2}>()
  epsilon = Constant<value = float {0.25}>()
  last = Constant<value = int64[1] {-1}>()
  squares = Pow(x, two)
  mean = ReduceMean(squares, last)
  padded = Add(mean, epsilon)
  root = Sqrt(padded)
  scale = Reciprocal(root)
  unit = Mul(x, scale)
  n = Mul(w, unit)
  c = Gather(cos, at)
  s = Gather(sin, at)
  cc = Concat<axis = -1>(c, c)
  ss = Concat<axis = -1>(s, s)
  low, high = Split<axis = -1, num_outputs = 2>(n)
  negated = Neg(high)
  turned = Concat<axis = -1>(negated, low)
  direct = Mul(n, cc)
  crossed = Mul(turned, ss)
  y = Add(direct, crossed)
}

// -----

<ir_version: 10, opset_import: ["": 23]>
torch (float[1, 2, 3, 8] x, float[8] w, float[9, 4] cos, float[9, 4] sin, int64[1, 3] at) => (y) {
  n = RMSNormalization<epsilon = 0.25>(x, w)
  y = RotaryEmbedding(n, cos, sin, at)
}

// -----

<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
genai (float[1, 2, 3, 8] x, float[8] w, float[9, 4] cos, float[9, 4] sin, int64[1, 3] at) => (y) {
  n = SimplifiedLayerNormalization<epsilon = 0.25>(x, w)
  y = com.microsoft.RotaryEmbedding(n, at, cos, sin)
}
