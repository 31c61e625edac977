builtin.module attributes {abele.format = 1 : i64, abele.passes = ["import-onnx"]} {
  graph.variable @kernel : tensor<8x2x3x3xf32> = #graph.file<"network.onnx", 580>
  graph.variable @bias : tensor<8xf32> = #graph.file<"network.onnx", 1170>
  graph.variable @table : tensor<10x8xf32> = #graph.file<"network.onnx", 1221>
  graph.variable @scale : tensor<8xf32> = #graph.file<"network.onnx", 1556>
  func.func @main() {
    %image = exchange.host_load "image" : tensor<2x2x4x4xf32>
    %ids = exchange.host_load "ids" : tensor<2x4xi64>
    %kernel = graph.read @kernel : tensor<8x2x3x3xf32>
    %0 = graph.conv %image, %kernel window<{pad = [1, 1]}, {pad = [1, 1]}> : tensor<2x2x4x4xf32>, tensor<8x2x3x3xf32> -> tensor<2x8x4x4xf32>
    %bias = graph.read @bias : tensor<8xf32>
    %1 = graph.reshape %bias : tensor<8xf32> -> tensor<8x1x1xf32>
    %features = graph.add %0, %1 {name = "features"} : tensor<2x8x4x4xf32>, tensor<8x1x1xf32> -> tensor<2x8x4x4xf32>
    %active = graph.relu %features {name = "active"} : tensor<2x8x4x4xf32>
    %pooled = graph.pool max %active taps [2, 2] window<{stride = 2}, {stride = 2}> {name = "pooled"} : tensor<2x8x4x4xf32> -> tensor<2x8x2x2xf32>
    %channels = graph.reshape %pooled {name = "channels"} : tensor<2x8x2x2xf32> -> tensor<2x8x4xf32>
    %patches = graph.transpose %channels [0, 2, 1] {name = "patches"} : tensor<2x8x4xf32> -> tensor<2x4x8xf32>
    %table = graph.read @table : tensor<10x8xf32>
    %words = graph.gather %table[%ids] axis 0 {name = "words"} : tensor<10x8xf32>, tensor<2x4xi64> -> tensor<2x4x8xf32>
    %tokens = graph.add %patches, %words {name = "tokens"} : tensor<2x4x8xf32>
    %2 = graph.normalize %tokens axis 2 epsilon 9.9999997473787516e-06 centered : tensor<2x4x8xf32>
    %scale = graph.read @scale : tensor<8xf32>
    %normal = graph.mul %2, %scale {name = "normal"} : tensor<2x4x8xf32>, tensor<8xf32> -> tensor<2x4x8xf32>
    %keys = graph.transpose %normal [0, 2, 1] {name = "keys"} : tensor<2x4x8xf32> -> tensor<2x8x4xf32>
    %scores = graph.matmul %normal, %keys {name = "scores"} : tensor<2x4x8xf32>, tensor<2x8x4xf32> -> tensor<2x4x4xf32>
    %shares = graph.softmax %scores axis 2 {name = "shares"} : tensor<2x4x4xf32>
    %y = graph.matmul %shares, %tokens {name = "y"} : tensor<2x4x4xf32>, tensor<2x4x8xf32> -> tensor<2x4x8xf32>
    exchange.host_store "y", %y : tensor<2x4x8xf32>
    func.return
  }
}
