// The models are in ONNX's text syntax, and each one is saved under the name of its graph.
// RUN: python %S/write_models.py %s %t
// RUN: abele-opt %t/dense.onnx -p 'import-onnx{shapes="x:5x2"}' | filecheck %s --check-prefixes DENSE,WHOLE
// RUN: abele-opt %t/dense.onnx -p 'import-onnx{shapes="x:5x2" fetch="sum"}' | filecheck %s --check-prefixes DENSE,FETCH
// RUN: abele-opt %t/flatten.onnx -p 'import-onnx{shapes="x:2x3x4 extra:1=1"}' | filecheck %s --check-prefix FLATTEN
// RUN: abele-opt %t/scale.onnx -p 'import-onnx{shapes="x:batch[1:8]x(2 * n[0:64] + 1)"}' | filecheck %s --check-prefix OPEN
// RUN: not abele-opt %t/squeeze.onnx -p 'import-onnx{shapes="x:n[0:8]"}' 2>&1 | filecheck %s --check-prefix ASKS
// RUN: abele-opt %t/dropout.onnx -p 'import-onnx{mode=training}' | filecheck %s --check-prefix TRAINING
// RUN: abele-opt %t/dropout.onnx -p 'import-onnx{mode=evaluation}' | filecheck %s --check-prefix EVALUATION
// RUN: abele-opt %t/dropout.onnx -p import-onnx | filecheck %s --check-prefix INFERENCE

// Weights become variables that name a file and an offset, and `shapes` fixes the batch size. Gemm
// is decomposed, and the op that ends each node has the name of the node's output.
// DENSE:      builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx"]}
// DENSE-NEXT:   graph.variable @w : tensor<3x2xf32> = #graph.file<"{{.+}}/dense.data", 0>
// DENSE-NEXT:   graph.variable @b : tensor<3xf32> = #graph.file<"{{.+}}/dense.data", 24>
// DENSE-NEXT:   func.func @main() {
// DENSE-NEXT:     %x = exchange.host_load "x" : tensor<5x2xf32>
// DENSE-NEXT:     %w = graph.read @w
// DENSE-NEXT:     %[[PRODUCT:.+]] = graph.matmul %x, %w transpose_rhs
// DENSE-NEXT:     %[[ALPHA:.+]] = graph.constant 0.5 : tensor<f32>
// DENSE-NEXT:     %[[SCALED:.+]] = graph.mul %[[PRODUCT]], %[[ALPHA]]
// DENSE-NEXT:     %b = graph.read @b
// DENSE-NEXT:     %sum = graph.add %[[SCALED]], %b {name = "sum"}
// WHOLE-NEXT:     %y = graph.relu %sum {name = "y"}
// WHOLE-NEXT:     exchange.host_store "y", %y : tensor<5x3xf32>
// A fetched tensor replaces the outputs, and the nodes after it are left out.
// FETCH-NEXT:     exchange.host_store "sum", %sum : tensor<5x3xf32>
// DENSE-NEXT:     func.return
dense (float[N, 2] x) => (float[N, 3] y)
<float[3, 2] w = {1, 2, 3, 4, 5, 6}, float[3] b = {7, 8, 9}> {
  sum = Gemm<transB = 1, alpha = 0.5>(x, w, b)
  y = Relu(sum)
}

// -----

// Arithmetic on shapes is folded away, and so is an input whose elements `shapes` gives.
// FLATTEN:      func.func @main() {
// FLATTEN-NEXT:   %x = exchange.host_load "x" : tensor<2x3x4xf32>
// FLATTEN-NEXT:   %y = graph.reshape %x {name = "y"} : tensor<2x3x4xf32> -> tensor<2x12x1xf32>
// FLATTEN-NEXT:   exchange.host_store "y", %y
// FLATTEN-NEXT:   func.return
flatten (float[N, 3, 4] x, int64[1] extra) => (float[N, A, B] y) {
  shape = Shape(x)
  first = Constant<value_ints = [0]>()
  batch = Gather(shape, first)
  rest = Constant<value_ints = [-1]>()
  sizes = Concat<axis = 0>(batch, rest, extra)
  y = Reshape(x, sizes)
}

// -----

// Open sizes fold into the shapes that need them. As data they are a graph.sizes.
// OPEN-DAG:  #[[X:.+]] = #graph.dims<batch[1:8], 2 * n[0:64] + 1>
// OPEN-DAG:  #[[Y:.+]] = #graph.dims<batch[1:8] + 2 * batch[1:8] * n[0:64]>
// OPEN:      %x = exchange.host_load "x" : tensor<?x?xf32, #[[X]]>
// OPEN-NEXT: %shape = graph.sizes #[[X]]
// OPEN-NEXT: %count = graph.reduce prod %shape
// OPEN-NEXT: %flat = graph.reshape %x {{.+}} -> tensor<?xf32, #[[Y]]>
// OPEN-NEXT: %real = graph.cast %count
// OPEN-NEXT: %y = graph.div %flat, %real
scale (float[A, B] x) => (float[C] y) {
  shape = Shape(x)
  count = ReduceProd(shape)
  flat = Reshape(x, count)
  real = Cast<to = 1>(count)
  y = Div(flat, real)
}

// -----

// A shape whose form changes within a range is refused.
// ASKS: node 'Squeeze_0' (Squeeze): it needs to know whether n == 1; narrow the range of n
squeeze (float[N] x) => (float[M] y) {
  y = Squeeze(x)
}

// -----

// In training, dropout draws from the seed and the step, and scales what it keeps.
// TRAINING:      graph.variable mutable @training.seed
// TRAINING-NEXT: graph.variable mutable @training.step
// TRAINING:        %[[QUARTER:.+]] = graph.constant 0.25
// TRAINING:        %[[RATIO:.+]] = graph.select %drops, %[[QUARTER]],
// TRAINING-NEXT:   %[[SEED:.+]] = graph.read @training.seed
// TRAINING-NEXT:   %[[STEP:.+]] = graph.read @training.step
// TRAINING-NEXT:   %[[DRAWN:.+]] = graph.random %[[SEED]], %[[STEP]] stream 0
// TRAINING-NEXT:   %[[KEEPS:.+]] = graph.compare ge %[[DRAWN]], %[[RATIO]]
// TRAINING:        %[[SHARE:.+]] = graph.sub %{{.+}}, %[[RATIO]]
// TRAINING:        %[[FACTOR:.+]] = graph.div %{{.+}}, %[[SHARE]]
// TRAINING-NEXT:   %[[SCALED:.+]] = graph.mul %x, %[[FACTOR]]
// TRAINING-NEXT:   %[[ZERO:.+]] = graph.constant 0.0
// TRAINING-NEXT:   %y = graph.select %[[KEEPS]], %[[SCALED]], %[[ZERO]]
// TRAINING-NEXT:   exchange.host_store "y", %y

// In inference it draws from the session's seed and its count of runs.
// INFERENCE:      %[[SEED:.+]] = graph.read @session.seed
// INFERENCE-NEXT: %[[COUNT:.+]] = graph.read @session.run
// INFERENCE-NEXT: graph.random %[[SEED]], %[[COUNT]] stream

// In evaluation it does nothing, whatever the node asks for.
// EVALUATION:      builtin.module
// EVALUATION-NEXT:   func.func @main() {
// EVALUATION-NEXT:     %x = exchange.host_load "x"
// EVALUATION-NEXT:     exchange.host_store "y", %x
// EVALUATION-NEXT:     func.return
dropout (float[4] x) => (float[4] y) {
  ratio = Constant<value_float = 0.25>()
  drops = Constant<value = bool {1}>()
  y = Dropout(x, ratio, drops)
}
