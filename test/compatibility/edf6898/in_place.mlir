builtin.module attributes {abele.format = 1 : i64} {
  graph.variable @w : tensor<8x8xf32> = #graph.literal<[-0.16557018, 0.9069928, 0.4059108, -0.10170567, -0.78859955, 0.18647577, -0.57187, -0.857973, -0.13957575, 0.14073555, 0.6412406, 0.14122592, 0.40300977, -0.6129413, -0.011266089, 0.06210566, 0.43112308, 0.058030337, 0.40203947, -0.25209963, 0.17897746, 0.2074332, -0.6248879, 0.087769315, -0.16018127, -0.95204395, 0.47920334, -0.18092933, -0.42619503, -0.18865837, 0.06910015, 0.75395477, -0.0829666, 0.23620375, 0.6867897, 0.26677528, 0.5342821, -0.23825493, 0.38552466, -0.028988, 0.53720564, -0.5017798, -0.38977888, 0.6343658, -0.09804199, -0.17948033, 0.03878621, -0.34474874, 0.6659707, -0.62458134, -0.075299, 0.1734764, -0.052223533, -0.40114376, -0.4341946, 0.21269721, -0.51524025, 0.32312134, -0.7620742, -0.27749154, 0.018153012, -0.626076, 0.32600543, -0.009269407] : f32> {declared}
  graph.variable @counts : tensor<2x3xf32> = #graph.literal<0.0 : f32> {declared}
  exchange.buffer @rows rows 2 : tensor<4x8xf32>
  func.func private @fn.layer(%h: tensor<4x8xf32>, %counts: tensor<2x3xf32>, %w: tensor<8x8xf32>) -> tensor<4x8xf32> {
    %0 = graph.constant 1.0 {order = #graph.order<0, 0>} : tensor<f32>
    %1 = graph.add %counts, %0 inplace 0 {order = #graph.order<0, 1>} : tensor<2x3xf32>, tensor<f32> -> tensor<2x3xf32>
    %2 = graph.matmul %h, %w {order = #graph.order<0, 2>} : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32>
    %3 = graph.relu %2 {order = #graph.order<0, 3>} : tensor<4x8xf32>
    func.return %3 : tensor<4x8xf32>
  }
  func.func private @fn.repeat_layer(%tensors: tensor<4x8xf32>, %counts: tensor<2x3xf32>, %w: tensor<8x8xf32>) -> tensor<4x8xf32> {
    %0 = arith.constant {order = #graph.order<0, 1>} 0 : index
    %1 = arith.constant {order = #graph.order<0, 2>} 2 : index
    %2 = arith.constant {order = #graph.order<0, 3>} 1 : index
    %3 = scf.for %4 = %0 to %1 step %2 iter_args(%5 = %tensors) -> (tensor<4x8xf32>) {
      %6 = func.call @fn.layer(%5, %counts, %w) {order = #graph.order<0, 0>} : (tensor<4x8xf32>, tensor<2x3xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
      scf.yield %6 : tensor<4x8xf32>
    } {order = #graph.order<0, 4>}
    func.return %3 : tensor<4x8xf32>
  }
  func.func @main() {
    %x = exchange.host_load "x" : tensor<4x8xf32>
    %w = graph.borrow @w : tensor<8x8xf32>
    %counts = graph.borrow @counts : tensor<2x3xf32>
    %0 = graph.transpose %counts [1, 0] {order = #graph.order<0, 0>} : tensor<2x3xf32> -> tensor<3x2xf32>
    %1 = graph.slice %0 from [0, 0] by [1, 1] {order = #graph.order<0, 1>} : tensor<3x2xf32> -> tensor<1x2xf32>
    %2 = graph.reshape %1 {order = #graph.order<0, 2>} : tensor<1x2xf32> -> tensor<2xf32>
    %3 = graph.constant 1.0 {order = #graph.order<0, 3>} : tensor<f32>
    %4 = graph.add %2, %3 inplace 0 {order = #graph.order<0, 4>} : tensor<2xf32>, tensor<f32> -> tensor<2xf32>
    %5 = graph.slice %0 from [0, 0] by [1, 1] {order = #graph.order<0, 5>} : tensor<3x2xf32> -> tensor<1x2xf32>
    %6 = graph.reshape %5 {order = #graph.order<0, 6>} : tensor<1x2xf32> -> tensor<2xf32>
    %7 = graph.copy %4 into %6 {order = #graph.order<0, 7>} : tensor<2xf32>
    %8 = func.call @fn.layer(%x, %counts, %w) {order = #graph.order<0, 8>} : (tensor<4x8xf32>, tensor<2x3xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
    %9 = func.call @fn.repeat_layer(%8, %counts, %w) {order = #graph.order<0, 9>} : (tensor<4x8xf32>, tensor<2x3xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
    exchange.store %9 to @rows row 1 {order = #graph.order<0, 10>} : tensor<4x8xf32>
    %10 = graph.slice %9 from [1, 0] by [1, 1] {order = #graph.order<0, 11>} : tensor<4x8xf32> -> tensor<2x8xf32>
    %11 = graph.neg %10 inplace 0 {order = #graph.order<0, 12>} : tensor<2x8xf32>
    %12 = exchange.load @rows row 1 {order = #graph.order<0, 13>} : tensor<4x8xf32>
    %13 = graph.add %9, %12 {order = #graph.order<0, 14>} : tensor<4x8xf32>
    exchange.host_store "y", %13 {order = #graph.order<0, 15>} : tensor<4x8xf32>
    exchange.host_store "counted", %counts {order = #graph.order<0, 16>} : tensor<2x3xf32>
    func.return
  }
}