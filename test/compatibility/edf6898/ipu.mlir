builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-stream-variables", "graph-stream-activations", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-outline", "graph-inplace", "tile-set-chip", "lower-to-tile", "tile-allocate", "tile-map", "tile-estimate"], abele.chip = #tile.chip<target = "ipu-mk2", tiles_per_ipu = 1472, workers = 6>, abele.estimate = #tile.estimate<compute = 72, exchange = 197, sync = 576, fullest_tile = 9024>} {
  tile.variable frozen @constant.4cc41c4b3612efb1 : memref<64xf32> = #graph.literal<[-0.7498994, 0.6787859, -0.031842016, -0.2712176, 0.37458703, 0.5299495, 0.3848977, 0.9997519, 0.540363, 0.6417533, -0.26993197, 0.053261887, 0.28149128, -0.008871119, 0.15081762, 0.21305238, 0.42212197, -0.050804444, -0.17489961, -0.41415784, -0.44586617, 0.5862256, -0.042260744, 0.3934722, -0.64868194, -0.969084, -0.5245456, 0.5733135, 0.5340387, 0.1660193, -0.40108508, -0.06540132, -0.14888024, -0.17248668, -1.253035, -0.42896318, -0.09505444, 0.7582139, 0.08037153, 0.70044416, -0.19685346, -0.1263443, -1.9497108, 0.23166516, 0.27354783, 0.8818795, -0.2433806, 0.04707708, -0.35276398, -0.5881285, -0.35655397, -0.17249927, 0.677719, 0.0011058013, -0.3952724, 0.070938915, 0.10878568, -0.33811602, 0.5716168, -0.94417447, -0.10677231, 0.33253303, -0.6692163, 0.18062687] : f32>
  tile.variable frozen @constant.f6e999508c70311c : memref<64xf32> = #graph.literal<[0.3671238, 0.6836893, -0.5472482, -0.30164593, 0.4713109, 0.35947028, 0.11334943, 0.5812106, -0.5441059, -0.7395689, -0.43325368, 0.061272047, -0.3980434, -0.24360907, -0.48750007, -0.31021458, -0.5023936, 0.1837331, 0.39744553, -0.24022298, -0.1036329, -0.2905163, 0.2656256, 0.04452802, 0.79707843, -0.547736, 0.18125124, 0.2219957, -0.18022008, 0.29176706, -0.71926135, 1.0594015, -0.67102224, 0.45990363, -0.56056136, 0.57544154, -0.19238701, 0.07921145, 0.026671877, 0.55036706, -0.16077372, -1.4835919, -0.38002938, 0.09185616, -0.2202341, 0.38491043, 0.5076635, -0.0738859, -0.7448227, 0.6920826, 0.54152673, -0.14959557, 1.0541443, -0.17443773, -0.5685599, -0.07793672, 0.5389169, -0.46872672, 0.9756125, -0.4482631, 0.47721115, 0.2722312, -0.07702853, 0.5402665] : f32>
  tile.variable frozen @constant.09ddb30b5b8a96e4 : memref<1xf32> = #graph.literal<0.0 : f32>
  tile.variable frozen @constant.c1015e0a8dc29a39 : memref<64xf32> = #graph.literal<[0.027682487, 0.2060587, -0.13189408, -0.23166206, 0.6148769, -0.55268353, 0.5150776, 0.088406235, -0.40215284, -0.14499095, -0.4599968, 0.33753225, 0.17395088, -0.2783981, -0.55110914, 0.15085804, 0.4786928, -0.056918174, 0.20917626, -0.18801357, 0.0337846, -0.14564146, 0.14702107, -0.75488627, 0.32209527, -0.11496624, 0.17930403, -0.17015506, 0.1601806, -0.5362814, 0.5945772, -0.8517723, -0.5196194, 0.11783303, 0.7314211, 0.13906315, -0.12395423, -0.7125451, -0.095638335, -0.0099385055, 0.84528434, 0.3110626, -0.76454645, 1.0133896, -0.19750494, -0.43972987, 0.7374113, -0.02487788, -0.1837013, 0.10939299, 0.4224444, 0.4966681, -0.6876012, 0.99924076, 0.47343078, -0.18960053, -0.40932992, -0.48450622, 0.06168922, -0.32400814, -0.382437, 0.4056272, 0.18228367, -0.19728562] : f32>
  tile.variable frozen @constant.pack.95bba3f0579db420 : memref<1x1x8x16xf32> = #graph.computed<@constant.pack.95bba3f0579db420.init> {mapping = #tile.mapping<grain = 32>}
  tile.variable frozen @constant.pack.d3e3b5f2c1b3f5e4 : memref<1x1x8x16xf32> = #graph.computed<@constant.pack.d3e3b5f2c1b3f5e4.init> {mapping = #tile.mapping<grain = 32, first = 4>}
  tile.variable frozen @constant.pack.7424778c8bd4d27f : memref<1x1x8x16xf32> = #graph.computed<@constant.pack.7424778c8bd4d27f.init> {mapping = #tile.mapping<grain = 32, first = 8>}
  func.func @main() {
    %x = tile.input "x" {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
    %y = tile.output "y" {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
    %constant_pack_95bba3f0579db420 = tile.state @constant.pack.95bba3f0579db420 : memref<1x1x8x16xf32>
    %0 = tile.alloc at 0 {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
    tile.compute_set "MatMul_0" {
      tile.matmul packed vertex [1, 4, 8] ins(%x, %constant_pack_95bba3f0579db420 : memref<4x8xf32>, memref<1x1x8x16xf32>) outs(%0 : memref<4x8xf32>) attributes {split = #tile.split<box = [1, 8, 1]>}
    }
    %1 = tile.alloc at 128 {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
    %2 = tile.view %0 : memref<4x8xf32> -> memref<32xf32>
    %3 = tile.view %1 : memref<4x8xf32> -> memref<32xf32>
    tile.compute_set "Relu_1" {
      tile.map vertex [32] ins(%2 : memref<32xf32>) outs(%3 : memref<32xf32>) body {
      ^bb0(%4: f32):
        %5 = arith.constant 0.000000e+00 : f32
        %6 = arith.maximumf %4, %5 : f32
        graph.yield %6 : f32
      }
    }
    %constant_pack_d3e3b5f2c1b3f5e4 = tile.state @constant.pack.d3e3b5f2c1b3f5e4 : memref<1x1x8x16xf32>
    %4 = tile.alloc at 256 {mapping = #tile.mapping<grain = 32>} : memref<4x8xf32>
    tile.compute_set "MatMul_2" {
      tile.matmul packed vertex [1, 4, 8] ins(%1, %constant_pack_d3e3b5f2c1b3f5e4 : memref<4x8xf32>, memref<1x1x8x16xf32>) outs(%4 : memref<4x8xf32>) attributes {split = #tile.split<box = [1, 8, 1]>} body {
      ^bb0(%5: f32):
        %6 = arith.constant 0.000000e+00 : f32
        %7 = arith.maximumf %5, %6 : f32
        graph.yield %7 : f32
      }
    }
    %constant_pack_7424778c8bd4d27f = tile.state @constant.pack.7424778c8bd4d27f : memref<1x1x8x16xf32>
    tile.compute_set "MatMul_4" {
      tile.matmul packed vertex [1, 4, 8] ins(%4, %constant_pack_7424778c8bd4d27f, %0 : memref<4x8xf32>, memref<1x1x8x16xf32>, memref<4x8xf32>) outs(%y : memref<4x8xf32>) attributes {split = #tile.split<box = [1, 8, 1]>} body {
      ^bb0(%5: f32, %6: f32):
        %7 = arith.constant 0.000000e+00 : f32
        %8 = arith.maximumf %5, %7 : f32
        %9 = arith.subf %8, %6 : f32
        graph.yield %9 : f32
      }
    }
    func.return
  }
  func.func private @constant.pack.95bba3f0579db420.init(%0: memref<1x1x8x16xf32>) {
    %constant_c1015e0a8dc29a39 = tile.state @constant.c1015e0a8dc29a39 : memref<64xf32>
    %1 = tile.view %constant_c1015e0a8dc29a39 : memref<64xf32> -> memref<1x1x8x8xf32>
    %2 = tile.view %0 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_0" %1 to %2 : memref<1x1x8x8xf32>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    %constant_09ddb30b5b8a96e4 = tile.state @constant.09ddb30b5b8a96e4 : memref<1xf32>
    %3 = tile.view %constant_09ddb30b5b8a96e4 : memref<1xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>
    %4 = tile.view %0 offset 8 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_0" %3 to %4 : memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    func.return
  }
  func.func private @constant.pack.d3e3b5f2c1b3f5e4.init(%0: memref<1x1x8x16xf32>) {
    %constant_f6e999508c70311c = tile.state @constant.f6e999508c70311c : memref<64xf32>
    %1 = tile.view %constant_f6e999508c70311c : memref<64xf32> -> memref<1x1x8x8xf32>
    %2 = tile.view %0 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_2" %1 to %2 : memref<1x1x8x8xf32>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    %constant_09ddb30b5b8a96e4 = tile.state @constant.09ddb30b5b8a96e4 : memref<1xf32>
    %3 = tile.view %constant_09ddb30b5b8a96e4 : memref<1xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>
    %4 = tile.view %0 offset 8 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_2" %3 to %4 : memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    func.return
  }
  func.func private @constant.pack.7424778c8bd4d27f.init(%0: memref<1x1x8x16xf32>) {
    %constant_4cc41c4b3612efb1 = tile.state @constant.4cc41c4b3612efb1 : memref<64xf32>
    %1 = tile.view %constant_4cc41c4b3612efb1 : memref<64xf32> -> memref<1x1x8x8xf32>
    %2 = tile.view %0 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_4" %1 to %2 : memref<1x1x8x8xf32>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    %constant_09ddb30b5b8a96e4 = tile.state @constant.09ddb30b5b8a96e4 : memref<1xf32>
    %3 = tile.view %constant_09ddb30b5b8a96e4 : memref<1xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>
    %4 = tile.view %0 offset 8 : memref<1x1x8x16xf32> -> memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    tile.copy "MatMul_4" %3 to %4 : memref<1x1x8x8xf32, strided<[0, 0, 0, 0]>>, memref<1x1x8x8xf32, strided<[0, 0, 16, 1]>>
    func.return
  }
}
