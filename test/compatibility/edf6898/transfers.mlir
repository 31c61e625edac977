builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx", "graph-check-ambiguity", "graph-functionalize", "graph-annotate-locations", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-order-phases", "graph-locate", "graph-stream-variables", "graph-stream-activations", "graph-copy-through-io-tiles", "graph-schedule-phases", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-assign-rows", "graph-inplace", "lower-to-tile", "tile-allocate"]} {
  tile.variable frozen remote @w0 : memref<8x8xf32> = #graph.file<"layers.onnx", 174>
  tile.variable frozen remote @w1 : memref<8x8xf32> = #graph.file<"layers.onnx", 446>
  tile.variable frozen remote @w2 : memref<8x8xf32> = #graph.file<"layers.onnx", 718>
  exchange.buffer @spill.0 rows 1 : tensor<4x8xf32> {spill}
  func.func @main() {
    %x = tile.input "x" : memref<4x8xf32>
    %y = tile.output "y" : memref<4x8xf32>
    %0 = tile.alloc at 0 : memref<8x8xf32>
    tile.start_load "MatMul_0" %0 from @w0 : memref<8x8xf32>
    %1 = tile.alloc at 4096 : memref<8x8xf32>
    tile.wait %0 : memref<8x8xf32>
    tile.copy "MatMul_0" %0 to %1 : memref<8x8xf32>, memref<8x8xf32>
    %2 = tile.alloc at 0 : memref<8x8xf32>
    tile.start_load "MatMul_2" %2 from @w1 : memref<8x8xf32>
    %3 = tile.alloc at 8192 : memref<4x8xf32>
    tile.compute_set "MatMul_0" {
      tile.matmul vertex [1, 4, 8] ins(%x, %1 : memref<4x8xf32>, memref<8x8xf32>) outs(%3 : memref<4x8xf32>)
    }
    %4 = tile.alloc at 4096 : memref<4x8xf32>
    %5 = tile.view %3 : memref<4x8xf32> -> memref<32xf32>
    %6 = tile.view %4 : memref<4x8xf32> -> memref<32xf32>
    tile.compute_set "Relu_1" {
      tile.map vertex [32] ins(%5 : memref<32xf32>) outs(%6 : memref<32xf32>) body {
      ^bb0(%7: f32):
        %8 = arith.constant 0.000000e+00 : f32
        %9 = arith.maximumf %7, %8 : f32
        graph.yield %9 : f32
      }
    }
    %7 = tile.alloc at 12288 : memref<8x8xf32>
    tile.wait %2 : memref<8x8xf32>
    tile.copy "MatMul_2" %2 to %7 : memref<8x8xf32>, memref<8x8xf32>
    %8 = tile.alloc at 0 : memref<4x8xf32>
    tile.copy "Relu_1" %3 to %8 : memref<4x8xf32>, memref<4x8xf32>
    tile.start_store "Relu_1" %8 to @spill.0 : memref<4x8xf32>
    %9 = tile.alloc at 8192 : memref<8x8xf32>
    tile.start_load "MatMul_4" %9 from @w2 : memref<8x8xf32>
    %10 = tile.alloc at 16384 : memref<4x8xf32>
    tile.start_load "Sub_6" %10 from @spill.0 : memref<4x8xf32>
    %11 = tile.alloc at 20480 : memref<4x8xf32>
    tile.compute_set "MatMul_2" {
      tile.matmul vertex [1, 4, 8] ins(%4, %7 : memref<4x8xf32>, memref<8x8xf32>) outs(%11 : memref<4x8xf32>) body {
      ^bb0(%12: f32):
        %13 = arith.constant 0.000000e+00 : f32
        %14 = arith.maximumf %12, %13 : f32
        graph.yield %14 : f32
      }
    }
    %12 = tile.alloc at 0 : memref<8x8xf32>
    tile.wait %8, %9 : memref<4x8xf32>, memref<8x8xf32>
    tile.copy "MatMul_4" %9 to %12 : memref<8x8xf32>, memref<8x8xf32>
    %13 = tile.alloc at 4096 : memref<4x8xf32>
    tile.wait %10 : memref<4x8xf32>
    tile.copy "Sub_6" %10 to %13 : memref<4x8xf32>, memref<4x8xf32>
    tile.compute_set "MatMul_4" {
      tile.matmul vertex [1, 4, 8] ins(%11, %12, %13 : memref<4x8xf32>, memref<8x8xf32>, memref<4x8xf32>) outs(%y : memref<4x8xf32>) body {
      ^bb0(%14: f32, %15: f32):
        %16 = arith.constant 0.000000e+00 : f32
        %17 = arith.maximumf %14, %16 : f32
        %18 = arith.subf %17, %15 : f32
        graph.yield %18 : f32
      }
    }
    func.return
  }
}
