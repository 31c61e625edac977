builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-annotate-locations", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-order-phases", "graph-locate", "graph-stream-variables", "graph-stream-activations", "graph-copy-through-io-tiles", "graph-schedule-phases", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-assign-rows"]} {
  graph.variable frozen remote @w0 : tensor<8x8xf32> = #graph.file<"layers.onnx", 174>
  graph.variable frozen remote @w1 : tensor<8x8xf32> = #graph.file<"layers.onnx", 446>
  graph.variable frozen remote @w2 : tensor<8x8xf32> = #graph.file<"layers.onnx", 718>
  exchange.buffer @spill.0 rows 1 : tensor<4x8xf32> {spill}
  func.func @main() {
    %w0 = exchange.load @w0 {placement = #graph.placement<phase = -1, device = 0, slot = load, tiles = io>} : tensor<8x8xf32>
    %w0_1 = exchange.io_copy %w0 {placement = #graph.placement<phase = -1, device = 0, slot = load>} : tensor<8x8xf32> -> tensor<8x8xf32>
    %x = exchange.host_load "x" {placement = #graph.placement<phase = 0, device = 0, slot = compute>} : tensor<4x8xf32>
    %m0 = graph.matmul %x, %w0_1 {name = "m0", placement = #graph.placement<phase = 0, device = 0, slot = compute>} : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32>
    %h0 = graph.fused %m0 {placement = #graph.placement<phase = 0, device = 0, slot = compute>, name = "h0"} : (tensor<4x8xf32>) -> tensor<4x8xf32> {
    ^bb0(%0: f32):
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.maximumf %0, %1 : f32
      graph.yield %2 : f32
    }
    %w1 = exchange.load @w1 {placement = #graph.placement<phase = 0, device = 0, slot = load, tiles = io>} : tensor<8x8xf32>
    %w1_1 = exchange.io_copy %w1 {placement = #graph.placement<phase = 0, device = 0, slot = load>} : tensor<8x8xf32> -> tensor<8x8xf32>
    %m0_1 = exchange.io_copy %m0 {placement = #graph.placement<phase = 0, device = 0, slot = store, tiles = io>} : tensor<4x8xf32> -> tensor<4x8xf32>
    exchange.store %m0_1 to @spill.0 {placement = #graph.placement<phase = 0, device = 0, slot = store, tiles = io>} : tensor<4x8xf32>
    %h1 = graph.matmul %h0, %w1_1 {placement = #graph.placement<phase = 1, device = 0, slot = compute>, name = "h1"} : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> epilogue {
    ^bb0(%0: f32):
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.maximumf %0, %1 : f32
      graph.yield %2 : f32
    }
    %w2 = exchange.load @w2 {placement = #graph.placement<phase = 1, device = 0, slot = load, tiles = io>} : tensor<8x8xf32>
    %w2_1 = exchange.io_copy %w2 {placement = #graph.placement<phase = 1, device = 0, slot = load>} : tensor<8x8xf32> -> tensor<8x8xf32>
    %m0_2 = exchange.load @spill.0 {placement = #graph.placement<phase = 1, device = 0, slot = load, tiles = io>} : tensor<4x8xf32>
    %m0_3 = exchange.io_copy %m0_2 {placement = #graph.placement<phase = 1, device = 0, slot = load>} : tensor<4x8xf32> -> tensor<4x8xf32>
    %y = graph.matmul %h1, %w2_1 with %m0_3 {placement = #graph.placement<phase = 2, device = 0, slot = compute>, name = "y"} : tensor<4x8xf32>, tensor<8x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32> epilogue {
    ^bb0(%0: f32, %1: f32):
      %2 = arith.constant 0.000000e+00 : f32
      %3 = arith.maximumf %0, %2 : f32
      %4 = arith.subf %3, %1 : f32
      graph.yield %4 : f32
    }
    exchange.host_store "y", %y {placement = #graph.placement<phase = 2, device = 0, slot = compute>} : tensor<4x8xf32>
    func.return
  }
}
