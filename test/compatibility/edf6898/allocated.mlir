builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-stream-variables", "graph-stream-activations", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-outline", "graph-inplace", "lower-to-tile", "tile-allocate"]} {
  tile.variable frozen @constant.25c04fa884777eb4 : memref<8xf32> = #graph.literal<[0.6021981, 0.7953504, -0.62806904, -0.5908415, -0.88425595, -0.48192713, -1.5531684, -0.57113945] : f32>
  tile.variable frozen @constant.621bb9f674db4616 : memref<8xf32> = #graph.literal<[0.15970711, -0.17945665, -0.95081764, -0.054457363, -0.40186593, 0.5400817, -0.14438325, 0.04173768] : f32>
  tile.variable frozen @constant.09ddb30b5b8a96e4 : memref<1xf32> = #graph.literal<0.0 : f32>
  tile.variable frozen @kernel : memref<8x2x3x3xf32> = #graph.file<"network.onnx", 580>
  tile.variable frozen @table : memref<10x8xf32> = #graph.file<"network.onnx", 1221>
  tile.variable frozen @kernel.pack.0d42b85b42b18a66 : memref<1x1x18x16xf32> = #graph.computed<@kernel.pack.0d42b85b42b18a66.init>
  func.func @main() {
    %image = tile.input "image" : memref<2x2x4x4xf32>
    %ids = tile.input "ids" : memref<2x4xi64>
    %y = tile.output "y" : memref<2x4x8xf32>
    %kernel_pack_0d42b85b42b18a66 = tile.state @kernel.pack.0d42b85b42b18a66 : memref<1x1x18x16xf32>
    %constant_621bb9f674db4616 = tile.state @constant.621bb9f674db4616 : memref<8xf32>
    %0 = tile.alloc at 0 : memref<2x4x4x8xf32>
    %1 = tile.alloc at 1024 : memref<2x4x6x2xf32>
    %2 = tile.view %image : memref<2x2x4x4xf32> -> memref<2x4x4x2xf32, strided<[32, 4, 1, 16]>>
    %3 = tile.view %1 offset 2 : memref<2x4x6x2xf32> -> memref<2x4x4x2xf32, strided<[48, 12, 2, 1]>>
    tile.copy "Conv_0" %2 to %3 : memref<2x4x4x2xf32, strided<[32, 4, 1, 16]>>, memref<2x4x4x2xf32, strided<[48, 12, 2, 1]>>
    %constant_09ddb30b5b8a96e4 = tile.state @constant.09ddb30b5b8a96e4 : memref<1xf32>
    %4 = tile.view %constant_09ddb30b5b8a96e4 : memref<1xf32> -> memref<2x4x1x2xf32, strided<[0, 0, 0, 0]>>
    %5 = tile.view %1 : memref<2x4x6x2xf32> -> memref<2x4x1x2xf32, strided<[48, 12, 0, 1]>>
    tile.copy "Conv_0" %4 to %5 : memref<2x4x1x2xf32, strided<[0, 0, 0, 0]>>, memref<2x4x1x2xf32, strided<[48, 12, 0, 1]>>
    %6 = tile.view %1 offset 10 : memref<2x4x6x2xf32> -> memref<2x4x1x2xf32, strided<[48, 12, 0, 1]>>
    tile.copy "Conv_0" %4 to %6 : memref<2x4x1x2xf32, strided<[0, 0, 0, 0]>>, memref<2x4x1x2xf32, strided<[48, 12, 0, 1]>>
    %7 = tile.view %1 : memref<2x4x6x2xf32> -> memref<2x4x4x6xf32, strided<[48, 12, 2, 1]>>
    %8 = tile.view %constant_621bb9f674db4616 : memref<8xf32> -> memref<2x4x4x8xf32, strided<[0, 0, 0, 1]>>
    tile.compute_set "Conv_0" {
      tile.conv packed taps [3, 1] window<{pad = [1, 1]}, {}> vertex [1, 32, 8] ins(%7, %kernel_pack_0d42b85b42b18a66, %8 : memref<2x4x4x6xf32, strided<[48, 12, 2, 1]>>, memref<1x1x18x16xf32>, memref<2x4x4x8xf32, strided<[0, 0, 0, 1]>>) outs(%0 : memref<2x4x4x8xf32>) body {
      ^bb0(%9: f32, %10: f32):
        %11 = arith.addf %9, %10 : f32
        %12 = arith.constant 0.000000e+00 : f32
        %13 = arith.maximumf %11, %12 : f32
        graph.yield %13 : f32
      }
    }
    %table = tile.state @table : memref<10x8xf32>
    %9 = tile.alloc at 1024 : memref<2x4x8xf32>
    %10 = tile.view %table : memref<10x8xf32> -> memref<8x8x10xf32, strided<[0, 1, 8]>>
    %11 = tile.view %ids : memref<2x4xi64> -> memref<8x8xi64, strided<[1, 0]>>
    %12 = tile.view %9 : memref<2x4x8xf32> -> memref<8x8xf32>
    tile.compute_set "Gather_6" {
      tile.gather vertex [8, 8] ins(%10, %11 : memref<8x8x10xf32, strided<[0, 1, 8]>>, memref<8x8xi64, strided<[1, 0]>>) outs(%12 : memref<8x8xf32>)
    }
    %13 = tile.view %9 : memref<2x4x8xf32> -> memref<2x2x2x8xf32>
    tile.compute_set "MaxPool_2" {
      tile.pool max taps [2, 2] window<{stride = 2}, {stride = 2}> vertex [2, 2, 2, 8] ins(%0, %13 : memref<2x4x4x8xf32>, memref<2x2x2x8xf32>) outs(%13 : memref<2x2x2x8xf32>) body {
      ^bb0(%14: f32, %15: f32):
        %16 = arith.addf %14, %15 : f32
        graph.yield %16 : f32
      }
    }
    %constant_25c04fa884777eb4 = tile.state @constant.25c04fa884777eb4 : memref<8xf32>
    %14 = tile.alloc at 0 : memref<2x4x8xf32>
    %15 = tile.view %constant_25c04fa884777eb4 : memref<8xf32> -> memref<8x8xf32, strided<[0, 1]>>
    %16 = tile.view %14 : memref<2x4x8xf32> -> memref<8x8xf32>
    tile.compute_set "LayerNormalization_8" {
      tile.normalize epsilon 9.9999997473787516e-06 centered vertex [8] ins(%12, %15 : memref<8x8xf32>, memref<8x8xf32, strided<[0, 1]>>) outs(%16 : memref<8x8xf32>) body {
      ^bb0(%17: f32, %18: f32):
        %19 = arith.mulf %17, %18 : f32
        graph.yield %19 : f32
      }
    }
    %17 = tile.view %14 : memref<2x4x8xf32> -> memref<2x8x4xf32, strided<[32, 1, 8]>>
    tile.compute_set "MatMul_12" {
      tile.attention vertex [2, 4] ins(%14, %17, %9 : memref<2x4x8xf32>, memref<2x8x4xf32, strided<[32, 1, 8]>>, memref<2x4x8xf32>) outs(%y : memref<2x4x8xf32>)
    }
    func.return
  }
  func.func private @kernel.pack.0d42b85b42b18a66.init(%0: memref<1x1x18x16xf32>) {
    %kernel = tile.state @kernel : memref<8x2x3x3xf32>
    %1 = tile.view %kernel : memref<8x2x3x3xf32> -> memref<1x1x3x3x2x8xf32, strided<[0, 0, 3, 1, 9, 18]>>
    %2 = tile.view %0 : memref<1x1x18x16xf32> -> memref<1x1x3x3x2x8xf32, strided<[0, 0, 96, 32, 16, 1]>>
    tile.copy "Conv_0" %1 to %2 : memref<1x1x3x3x2x8xf32, strided<[0, 0, 3, 1, 9, 18]>>, memref<1x1x3x3x2x8xf32, strided<[0, 0, 96, 32, 16, 1]>>
    %constant_09ddb30b5b8a96e4 = tile.state @constant.09ddb30b5b8a96e4 : memref<1xf32>
    %3 = tile.view %constant_09ddb30b5b8a96e4 : memref<1xf32> -> memref<1x1x18x8xf32, strided<[0, 0, 0, 0]>>
    %4 = tile.view %0 offset 8 : memref<1x1x18x16xf32> -> memref<1x1x18x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "Conv_0" %3 to %4 : memref<1x1x18x8xf32, strided<[0, 0, 0, 0]>>, memref<1x1x18x8xf32, strided<[0, 0, 16, 1]>>
    func.return
  }
}
