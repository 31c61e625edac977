builtin.module attributes {abele.format = 1 : i64, abele.passes = ["graph-check-ambiguity", "graph-functionalize", "graph-freeze", "graph-simplify", "graph-recognize", "graph-assign-phases", "graph-place", "graph-decompose-conv", "graph-copy-between-devices", "graph-fold-scales", "graph-stream-variables", "graph-stream-activations", "graph-spread-taps", "graph-winograd", "graph-pack-weights", "graph-hoist-invariants", "graph-fuse-elementwise", "graph-fuse-epilogues", "graph-fuse-attention", "graph-merge-exchanges", "graph-outline", "graph-inplace"]} {
  func.func private @outlined0(%0: tensor<2x3xf32>, %1: tensor<4x8xf32>, %2: tensor<8x8xf32, #graph.panels<[0, 1], 1>>) -> (tensor<2x3xf32>, tensor<4x8xf32>) {
    %3 = graph.fused %0 : (tensor<2x3xf32>) -> tensor<2x3xf32> {
    ^bb0(%4: f32):
      %5 = arith.constant 1.000000e+00 : f32
      %6 = arith.addf %4, %5 : f32
      graph.yield %6 : f32
    }
    %4 = graph.matmul %1, %2 : tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>> -> tensor<4x8xf32> epilogue {
    ^bb0(%5: f32):
      %6 = arith.constant 0.000000e+00 : f32
      %7 = arith.maximumf %5, %6 : f32
      graph.yield %7 : f32
    }
    func.return %3, %4 : tensor<2x3xf32>, tensor<4x8xf32>
  }
  graph.variable @counts : tensor<2x3xf32> = #graph.literal<0.0 : f32> {declared}
  exchange.buffer @rows rows 2 : tensor<4x8xf32>
  graph.variable frozen @constant.pack.f71c401d62a32e8a : tensor<8x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@constant.pack.f71c401d62a32e8a.init>
  func.func @main() attributes {in_sequence} {
    %x = exchange.host_load "x" : tensor<4x8xf32>
    %counts = graph.read @counts : tensor<2x3xf32>
    %0 = graph.transpose %counts [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    %1 = graph.slice %0 from [0, 0] by [1, 1] : tensor<3x2xf32> -> tensor<1x2xf32>
    %2 = graph.reshape %1 : tensor<1x2xf32> -> tensor<2xf32>
    %3 = graph.fused %2 : (tensor<2xf32>) -> tensor<2xf32> {
    ^bb0(%4: f32):
      %5 = arith.constant 1.000000e+00 : f32
      %6 = arith.addf %4, %5 : f32
      graph.yield %6 : f32
    }
    %4 = graph.reshape %3 : tensor<2xf32> -> tensor<1x2xf32>
    %5 = graph.constant 0 : tensor<1xi64>
    %6 = graph.scatter replace %4 into %0[%5] axis 0 : tensor<1x2xf32>, tensor<3x2xf32>, tensor<1xi64> -> tensor<3x2xf32>
    %7 = graph.scatter replace %4 into %6[%5] axis 0 inplace 1 : tensor<1x2xf32>, tensor<3x2xf32>, tensor<1xi64> -> tensor<3x2xf32>
    %8 = graph.transpose %7 [1, 0] : tensor<3x2xf32> -> tensor<2x3xf32>
    %constant_pack_f71c401d62a32e8a = graph.read @constant.pack.f71c401d62a32e8a : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    %9, %10 = func.call @outlined0(%8, %x, %constant_pack_f71c401d62a32e8a) {labels = ["in_place.mlir:7", "in_place.mlir:8"]} : (tensor<2x3xf32>, tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>>) -> (tensor<2x3xf32>, tensor<4x8xf32>)
    %11 = arith.constant 0 : index
    %12 = arith.constant 2 : index
    %13 = arith.constant 1 : index
    %14, %15 = scf.for %16 = %11 to %12 step %13 iter_args(%17 = %10, %counts_1 = %9) -> (tensor<4x8xf32>, tensor<2x3xf32>) {
      %constant_pack_f71c401d62a32e8a_1 = graph.read @constant.pack.f71c401d62a32e8a : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
      %18, %19 = func.call @outlined0(%counts_1, %17, %constant_pack_f71c401d62a32e8a_1) {labels = ["in_place.mlir:7", "in_place.mlir:8"]} : (tensor<2x3xf32>, tensor<4x8xf32>, tensor<8x8xf32, #graph.panels<[0, 1], 1>>) -> (tensor<2x3xf32>, tensor<4x8xf32>)
      scf.yield %19, %18 : tensor<4x8xf32>, tensor<2x3xf32>
    }
    exchange.store %14 to @rows row 1 : tensor<4x8xf32>
    %20 = graph.slice %14 from [1, 0] by [1, 1] : tensor<4x8xf32> -> tensor<2x8xf32>
    %21 = graph.fused %20 : (tensor<2x8xf32>) -> tensor<2x8xf32> {
    ^bb0(%22: f32):
      %23 = arith.negf %22 : f32
      graph.yield %23 : f32
    }
    %22 = exchange.load @rows row 1 : tensor<4x8xf32>
    %23 = graph.constant [1, 2] : tensor<2xi64>
    %24 = graph.scatter replace %21 into %14[%23] axis 0 inplace 1 : tensor<2x8xf32>, tensor<4x8xf32>, tensor<2xi64> -> tensor<4x8xf32>
    %25 = graph.fused %24, %22 inplace 0 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32> {
    ^bb0(%26: f32, %27: f32):
      %28 = arith.addf %26, %27 : f32
      graph.yield %28 : f32
    }
    exchange.host_store "y", %25 : tensor<4x8xf32>
    exchange.host_store "counted", %15 : tensor<2x3xf32>
    graph.assign @counts, %15 : tensor<2x3xf32>
    func.return
  }
  func.func private @constant.pack.f71c401d62a32e8a.init() -> tensor<8x8xf32, #graph.panels<[0, 1], 1>> {
    %w = graph.constant [-0.16557018, 0.9069928, 0.4059108, -0.10170567, -0.78859955, 0.18647577, -0.57187, -0.857973, -0.13957575, 0.14073555, 0.6412406, 0.14122592, 0.40300977, -0.6129413, -0.011266089, 0.06210566, 0.43112308, 0.058030337, 0.40203947, -0.25209963, 0.17897746, 0.2074332, -0.6248879, 0.087769315, -0.16018127, -0.95204395, 0.47920334, -0.18092933, -0.42619503, -0.18865837, 0.06910015, 0.75395477, -0.0829666, 0.23620375, 0.6867897, 0.26677528, 0.5342821, -0.23825493, 0.38552466, -0.028988, 0.53720564, -0.5017798, -0.38977888, 0.6343658, -0.09804199, -0.17948033, 0.03878621, -0.34474874, 0.6659707, -0.62458134, -0.075299, 0.1734764, -0.052223533, -0.40114376, -0.4341946, 0.21269721, -0.51524025, 0.32312134, -0.7620742, -0.27749154, 0.018153012, -0.626076, 0.32600543, -0.009269407] : tensor<8x8xf32>
    %0 = graph.pack %w : tensor<8x8xf32> -> tensor<8x8xf32, #graph.panels<[0, 1], 1>>
    func.return %0 : tensor<8x8xf32, #graph.panels<[0, 1], 1>>
  }
}
