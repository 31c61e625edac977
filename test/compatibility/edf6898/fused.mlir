builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-stream-variables", "graph-stream-activations", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention"]} {
  graph.variable frozen @kernel : tensor<8x2x3x3xf32> = #graph.file<"network.onnx", 580>
  graph.variable frozen @table : tensor<10x8xf32> = #graph.file<"network.onnx", 1221>
  graph.variable frozen @kernel.pack.0d42b85b42b18a66 : tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>> = #graph.computed<@kernel.pack.0d42b85b42b18a66.init>
  func.func @main() {
    %image = exchange.host_load "image" : tensor<2x2x4x4xf32>
    %ids = exchange.host_load "ids" : tensor<2x4xi64>
    %kernel_pack_0d42b85b42b18a66 = graph.read @kernel.pack.0d42b85b42b18a66 : tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>>
    %0 = graph.constant [0.15970711, -0.17945665, -0.95081764, -0.054457363, -0.40186593, 0.5400817, -0.14438325, 0.04173768] : tensor<8x1x1xf32>
    %active = graph.conv %image, %kernel_pack_0d42b85b42b18a66 window<{pad = [1, 1]}, {pad = [1, 1]}> with %0 {name = "active"} : tensor<2x2x4x4xf32>, tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>>, tensor<8x1x1xf32> -> tensor<2x8x4x4xf32> epilogue {
    ^bb0(%1: f32, %2: f32):
      %3 = arith.addf %1, %2 : f32
      %4 = arith.constant 0.000000e+00 : f32
      %5 = arith.maximumf %3, %4 : f32
      graph.yield %5 : f32
    }
    %table = graph.read @table : tensor<10x8xf32>
    %words = graph.gather %table[%ids] axis 0 {name = "words"} : tensor<10x8xf32>, tensor<2x4xi64> -> tensor<2x4x8xf32>
    %1 = graph.transpose %words [0, 2, 1] : tensor<2x4x8xf32> -> tensor<2x8x4xf32>
    %2 = graph.reshape %1 : tensor<2x8x4xf32> -> tensor<2x8x2x2xf32>
    %3 = graph.pool max %active taps [2, 2] window<{stride = 2}, {stride = 2}> with %2 : tensor<2x8x4x4xf32>, tensor<2x8x2x2xf32> -> tensor<2x8x2x2xf32> epilogue {
    ^bb0(%4: f32, %5: f32):
      %6 = arith.addf %4, %5 : f32
      graph.yield %6 : f32
    }
    %4 = graph.reshape %3 : tensor<2x8x2x2xf32> -> tensor<2x8x4xf32>
    %tokens = graph.transpose %4 [0, 2, 1] {name = "tokens"} : tensor<2x8x4xf32> -> tensor<2x4x8xf32>
    %scale = graph.constant [0.6021981, 0.7953504, -0.62806904, -0.5908415, -0.88425595, -0.48192713, -1.5531684, -0.57113945] : tensor<8xf32>
    %normal = graph.normalize %tokens axis 2 epsilon 9.9999997473787516e-06 centered with %scale {name = "normal"} : tensor<2x4x8xf32>, tensor<8xf32> -> tensor<2x4x8xf32> epilogue {
    ^bb0(%5: f32, %6: f32):
      %7 = arith.mulf %5, %6 : f32
      graph.yield %7 : f32
    }
    %5 = graph.transpose %normal [0, 2, 1] : tensor<2x4x8xf32> -> tensor<2x8x4xf32>
    %y = graph.attention %normal, %5, %tokens {name = "y"} : tensor<2x4x8xf32>, tensor<2x8x4xf32>, tensor<2x4x8xf32> -> tensor<2x4x8xf32>
    exchange.host_store "y", %y : tensor<2x4x8xf32>
    func.return
  }
  func.func private @kernel.pack.0d42b85b42b18a66.init() -> tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>> {
    %kernel = graph.read @kernel : tensor<8x2x3x3xf32>
    %0 = graph.pack %kernel : tensor<8x2x3x3xf32> -> tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>>
    func.return %0 : tensor<8x2x3x3xf32, #graph.panels<[2, 3, 1, 0], 1>>
  }
}
