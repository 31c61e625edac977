builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-stream-variables", "graph-stream-activations", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-outline"]} {
  graph.variable frozen @constant.pack.95bba3f0579db420 : tensor<8x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@constant.pack.95bba3f0579db420.init>
  graph.variable frozen @constant.pack.d3e3b5f2c1b3f5e4 : tensor<8x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@constant.pack.d3e3b5f2c1b3f5e4.init>
  graph.variable frozen @constant.pack.7424778c8bd4d27f : tensor<8x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@constant.pack.7424778c8bd4d27f.init>
  func.func @main() {
    %x = exchange.host_load "x" : tensor<4x8xf32>
    %constant_pack_95bba3f0579db420 = graph.read @constant.pack.95bba3f0579db420 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    %m0 = graph.matmul %x, %constant_pack_95bba3f0579db420 {name = "m0"} : tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>> -> tensor<4x8xf32>
    %h0 = graph.fused %m0 {name = "h0"} : (tensor<4x8xf32>) -> tensor<4x8xf32> {
    ^bb0(%0: f32):
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.maximumf %0, %1 : f32
      graph.yield %2 : f32
    }
    %constant_pack_d3e3b5f2c1b3f5e4 = graph.read @constant.pack.d3e3b5f2c1b3f5e4 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    %h1 = graph.matmul %h0, %constant_pack_d3e3b5f2c1b3f5e4 {name = "h1"} : tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>> -> tensor<4x8xf32> epilogue {
    ^bb0(%0: f32):
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.maximumf %0, %1 : f32
      graph.yield %2 : f32
    }
    %constant_pack_7424778c8bd4d27f = graph.read @constant.pack.7424778c8bd4d27f : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    %y = graph.matmul %h1, %constant_pack_7424778c8bd4d27f with %m0 {name = "y"} : tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>>, tensor<4x8xf32> -> tensor<4x8xf32> epilogue {
    ^bb0(%0: f32, %1: f32):
      %2 = arith.constant 0.000000e+00 : f32
      %3 = arith.maximumf %0, %2 : f32
      %4 = arith.subf %3, %1 : f32
      graph.yield %4 : f32
    }
    exchange.host_store "y", %y : tensor<4x8xf32>
    func.return
  }
  func.func private @constant.pack.95bba3f0579db420.init() -> tensor<8x8xf32, #graph.panels<[0, 1], 1>> {
    %w0 = graph.constant [0.027682487, 0.2060587, -0.13189408, -0.23166206, 0.6148769, -0.55268353, 0.5150776, 0.088406235, -0.40215284, -0.14499095, -0.4599968, 0.33753225, 0.17395088, -0.2783981, -0.55110914, 0.15085804, 0.4786928, -0.056918174, 0.20917626, -0.18801357, 0.0337846, -0.14564146, 0.14702107, -0.75488627, 0.32209527, -0.11496624, 0.17930403, -0.17015506, 0.1601806, -0.5362814, 0.5945772, -0.8517723, -0.5196194, 0.11783303, 0.7314211, 0.13906315, -0.12395423, -0.7125451, -0.095638335, -0.0099385055, 0.84528434, 0.3110626, -0.76454645, 1.0133896, -0.19750494, -0.43972987, 0.7374113, -0.02487788, -0.1837013, 0.10939299, 0.4224444, 0.4966681, -0.6876012, 0.99924076, 0.47343078, -0.18960053, -0.40932992, -0.48450622, 0.06168922, -0.32400814, -0.382437, 0.4056272, 0.18228367, -0.19728562] : tensor<8x8xf32>
    %0 = graph.pack %w0 : tensor<8x8xf32> -> tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    func.return %0 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  }
  func.func private @constant.pack.d3e3b5f2c1b3f5e4.init() -> tensor<8x8xf32, #graph.panels<[0, 1], 1>> {
    %w1 = graph.constant [0.3671238, 0.6836893, -0.5472482, -0.30164593, 0.4713109, 0.35947028, 0.11334943, 0.5812106, -0.5441059, -0.7395689, -0.43325368, 0.061272047, -0.3980434, -0.24360907, -0.48750007, -0.31021458, -0.5023936, 0.1837331, 0.39744553, -0.24022298, -0.1036329, -0.2905163, 0.2656256, 0.04452802, 0.79707843, -0.547736, 0.18125124, 0.2219957, -0.18022008, 0.29176706, -0.71926135, 1.0594015, -0.67102224, 0.45990363, -0.56056136, 0.57544154, -0.19238701, 0.07921145, 0.026671877, 0.55036706, -0.16077372, -1.4835919, -0.38002938, 0.09185616, -0.2202341, 0.38491043, 0.5076635, -0.0738859, -0.7448227, 0.6920826, 0.54152673, -0.14959557, 1.0541443, -0.17443773, -0.5685599, -0.07793672, 0.5389169, -0.46872672, 0.9756125, -0.4482631, 0.47721115, 0.2722312, -0.07702853, 0.5402665] : tensor<8x8xf32>
    %0 = graph.pack %w1 : tensor<8x8xf32> -> tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    func.return %0 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  }
  func.func private @constant.pack.7424778c8bd4d27f.init() -> tensor<8x8xf32, #graph.panels<[0, 1], 1>> {
    %w2 = graph.constant [-0.7498994, 0.6787859, -0.031842016, -0.2712176, 0.37458703, 0.5299495, 0.3848977, 0.9997519, 0.540363, 0.6417533, -0.26993197, 0.053261887, 0.28149128, -0.008871119, 0.15081762, 0.21305238, 0.42212197, -0.050804444, -0.17489961, -0.41415784, -0.44586617, 0.5862256, -0.042260744, 0.3934722, -0.64868194, -0.969084, -0.5245456, 0.5733135, 0.5340387, 0.1660193, -0.40108508, -0.06540132, -0.14888024, -0.17248668, -1.253035, -0.42896318, -0.09505444, 0.7582139, 0.08037153, 0.70044416, -0.19685346, -0.1263443, -1.9497108, 0.23166516, 0.27354783, 0.8818795, -0.2433806, 0.04707708, -0.35276398, -0.5881285, -0.35655397, -0.17249927, 0.677719, 0.0011058013, -0.3952724, 0.070938915, 0.10878568, -0.33811602, 0.5716168, -0.94417447, -0.10677231, 0.33253303, -0.6692163, 0.18062687] : tensor<8x8xf32>
    %0 = graph.pack %w2 : tensor<8x8xf32> -> tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    func.return %0 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  }
}
