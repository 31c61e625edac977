// RUN: abele-opt %s | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | abele-opt | filecheck %s

graph.variable frozen @stored : tensor<4x8xf32> = #graph.file<"/models/m%C3%BC.data", 4096>
graph.variable @counts : tensor<2xi64> = #graph.file<"/models/m.onnx", 17, varint>
graph.variable @"layer/bias" : tensor<2xf32> = #graph.literal<[1.0, -2.5] : f32>
graph.variable @given : tensor<3xui8> = #graph.bound
graph.variable frozen @packed : tensor<4x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@pack>
// CHECK:      graph.variable frozen @stored : tensor<4x8xf32> = #graph.file<"/models/m%C3%BC.data", 4096>
// CHECK:      graph.variable @counts : tensor<2xi64> = #graph.file<"/models/m.onnx", 17, varint>
// CHECK:      graph.variable @"layer/bias" : tensor<2xf32> = #graph.literal<[1.0, -2.5] : f32>
// CHECK:      graph.variable @given : tensor<3xui8> = #graph.bound
// CHECK:      graph.variable frozen @packed : tensor<4x8xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@pack>

func.func private @pack() -> tensor<4x8xf32, #graph.panels<[0, 1], 1>> {
  %w = graph.read @stored : tensor<4x8xf32>
  %panels = graph.pack %w : tensor<4x8xf32> -> tensor<4x8xf32, #graph.panels<[0, 1], 1>>
  func.return %panels : tensor<4x8xf32, #graph.panels<[0, 1], 1>>
}
// CHECK:      %w = graph.read @stored : tensor<4x8xf32>
// CHECK:      %panels = graph.pack %w : tensor<4x8xf32> -> tensor<4x8xf32, #graph.panels<[0, 1], 1>>

func.func @state() {
  %count = graph.iota : tensor<2xi64>
  graph.assign @counts, %count : tensor<2xi64>
  func.return
}
// CHECK:      %count = graph.iota : tensor<2xi64>
// CHECK:      graph.assign @counts, %count : tensor<2xi64>

func.func @elementwise(%x: tensor<2x3xf32>, %y: tensor<3xf32>, %n: tensor<3xi32>) {
  %neg = graph.neg %y : tensor<3xf32>
  %abs = graph.abs %y : tensor<3xf32>
  %relu = graph.relu %y : tensor<3xf32>
  %exp = graph.exp %y : tensor<3xf32>
  %expm1 = graph.expm1 %y : tensor<3xf32>
  %log = graph.log %y : tensor<3xf32>
  %log1p = graph.log1p %y : tensor<3xf32>
  %sqrt = graph.sqrt %y : tensor<3xf32>
  %sin = graph.sin %y : tensor<3xf32>
  %cos = graph.cos %y : tensor<3xf32>
  %tanh = graph.tanh %y : tensor<3xf32>
  %erf = graph.erf %y : tensor<3xf32>
  %floor = graph.floor %y : tensor<3xf32>
  %ceil = graph.ceil %y : tensor<3xf32>
  %round = graph.round %y : tensor<3xf32>
  %held = graph.stop_gradient %y : tensor<3xf32>
  %sigmoid = graph.sigmoid %y : tensor<3xf32>
  %gelu = graph.gelu %y : tensor<3xf32>
  %gelu_tanh = graph.gelu_tanh %y : tensor<3xf32>
  %add = graph.add %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %sub = graph.sub %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %mul = graph.mul %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %div = graph.div %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %rem = graph.rem %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %pow = graph.pow %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %atan2 = graph.atan2 %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %max = graph.max %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %min = graph.min %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
  %and = graph.and %n, %n : tensor<3xi32>
  %or = graph.or %n, %n : tensor<3xi32>
  %xor = graph.xor %n, %n : tensor<3xi32>
  %shift_left = graph.shift_left %n, %n : tensor<3xi32>
  %shift_right = graph.shift_right %n, %n : tensor<3xi32>
  %not = graph.not %n {name = "bits"} : tensor<3xi32>
  %less = graph.compare lt %y, %y : tensor<3xf32>, tensor<3xf32> -> tensor<3xi1>
  %select = graph.select %less, %n, %n : tensor<3xi1>, tensor<3xi32>, tensor<3xi32> -> tensor<3xi32>
  %cast = graph.cast %n : tensor<3xi32> -> tensor<3xbf16>
  %left, %same = graph.fused %x, %cast : (tensor<2x3xf32>, tensor<3xbf16>) -> (tensor<2x3xf32>, tensor<2x3xf16>) {
  ^bb0(%a: f32, %b: f32):
    %r = graph.remf %a, %b : f32
    graph.yield %r, %b : f32, f32
  }
  func.return
}
// CHECK:      %neg = graph.neg %y : tensor<3xf32>
// CHECK:      %abs = graph.abs %y : tensor<3xf32>
// CHECK:      %relu = graph.relu %y : tensor<3xf32>
// CHECK:      %exp = graph.exp %y : tensor<3xf32>
// CHECK:      %expm1 = graph.expm1 %y : tensor<3xf32>
// CHECK:      %log = graph.log %y : tensor<3xf32>
// CHECK:      %log1p = graph.log1p %y : tensor<3xf32>
// CHECK:      %sqrt = graph.sqrt %y : tensor<3xf32>
// CHECK:      %sin = graph.sin %y : tensor<3xf32>
// CHECK:      %cos = graph.cos %y : tensor<3xf32>
// CHECK:      %tanh = graph.tanh %y : tensor<3xf32>
// CHECK:      %erf = graph.erf %y : tensor<3xf32>
// CHECK:      %floor = graph.floor %y : tensor<3xf32>
// CHECK:      %ceil = graph.ceil %y : tensor<3xf32>
// CHECK:      %round = graph.round %y : tensor<3xf32>
// CHECK:      %held = graph.stop_gradient %y : tensor<3xf32>
// CHECK:      %sigmoid = graph.sigmoid %y : tensor<3xf32>
// CHECK:      %gelu = graph.gelu %y : tensor<3xf32>
// CHECK:      %gelu_tanh = graph.gelu_tanh %y : tensor<3xf32>
// CHECK:      %add = graph.add %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %sub = graph.sub %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %mul = graph.mul %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %div = graph.div %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %rem = graph.rem %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %pow = graph.pow %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %atan2 = graph.atan2 %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %max = graph.max %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %min = graph.min %x, %y : tensor<2x3xf32>, tensor<3xf32> -> tensor<2x3xf32>
// CHECK:      %and = graph.and %n, %n : tensor<3xi32>
// CHECK:      %or = graph.or %n, %n : tensor<3xi32>
// CHECK:      %xor = graph.xor %n, %n : tensor<3xi32>
// CHECK:      %shift_left = graph.shift_left %n, %n : tensor<3xi32>
// CHECK:      %shift_right = graph.shift_right %n, %n : tensor<3xi32>
// CHECK:      %not = graph.not %n {name = "bits"} : tensor<3xi32>
// CHECK:      %less = graph.compare lt %y, %y : tensor<3xf32>, tensor<3xf32> -> tensor<3xi1>
// CHECK:      %select = graph.select %less, %n, %n : tensor<3xi1>, tensor<3xi32>, tensor<3xi32> -> tensor<3xi32>
// CHECK:      %cast = graph.cast %n : tensor<3xi32> -> tensor<3xbf16>
// CHECK:      %left, %same = graph.fused %x, %cast : (tensor<2x3xf32>, tensor<3xbf16>) -> (tensor<2x3xf32>, tensor<2x3xf16>) {
// CHECK:      %r = graph.remf %a, %b : f32
// CHECK:      graph.yield %r, %b : f32, f32

func.func @rearranging(%x: tensor<2x3xf32>, %i: tensor<3xi64>) {
  %reshape = graph.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
  %transpose = graph.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %broadcast = graph.broadcast %x : tensor<2x3xf32> -> tensor<4x2x3xf32>
  %slice = graph.slice %x from [0, 2] by [1, -2] : tensor<2x3xf32> -> tensor<2x2xf32>
  %concat = graph.concat %x, %slice axis 1 : tensor<2x3xf32>, tensor<2x2xf32> -> tensor<2x5xf32>
  %gather = graph.gather %x[%i, %i] axis 0 : tensor<2x3xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3xf32>
  %scatter = graph.scatter sum %gather into %reshape[%i] axis 0 : tensor<3xf32>, tensor<6xf32>, tensor<3xi64> -> tensor<6xf32>
  func.return
}
// CHECK:      %reshape = graph.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
// CHECK:      %transpose = graph.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
// CHECK:      %broadcast = graph.broadcast %x : tensor<2x3xf32> -> tensor<4x2x3xf32>
// CHECK:      %slice = graph.slice %x from [0, 2] by [1, -2] : tensor<2x3xf32> -> tensor<2x2xf32>
// CHECK:      %concat = graph.concat %x, %slice axis 1 : tensor<2x3xf32>, tensor<2x2xf32> -> tensor<2x5xf32>
// CHECK:      %gather = graph.gather %x[%i, %i] axis 0 : tensor<2x3xf32>, tensor<3xi64>, tensor<3xi64> -> tensor<3xf32>
// CHECK:      %scatter = graph.scatter sum %gather into %reshape[%i] axis 0 : tensor<3xf32>, tensor<6xf32>, tensor<3xi64> -> tensor<6xf32>

func.func @rows(%x: tensor<2x3xf32>) {
  %reduce = graph.reduce mean %x [0, 1] : tensor<2x3xf32> -> tensor<1x1xf32>
  %first = graph.arg_reduce max %x axis 1 : tensor<2x3xf32> -> tensor<2x1xi64>
  %last = graph.arg_reduce min %x axis 0 last : tensor<2x3xf32> -> tensor<1x3xi64>
  %order = graph.arg_sort %x axis 1 descending : tensor<2x3xf32> -> tensor<2x3xi64>
  %scan = graph.scan prod %x axis 0 : tensor<2x3xf32>
  %softmax = graph.softmax %x axis 1 : tensor<2x3xf32>
  %flagged = graph.softmax %x axis 1 log safe : tensor<2x3xf32>
  %rms = graph.normalize %x axis 1 epsilon 1.000000e-05 : tensor<2x3xf32>
  %layer = graph.normalize %x axis 1 epsilon 9.9999997473787516e-06 centered with %x : tensor<2x3xf32> epilogue {
  ^bb0(%a: f32, %b: f32):
    %r = arith.mulf %a, %b : f32
    graph.yield %r : f32
  }
  func.return
}
// CHECK:      %reduce = graph.reduce mean %x [0, 1] : tensor<2x3xf32> -> tensor<1x1xf32>
// CHECK:      %first = graph.arg_reduce max %x axis 1 : tensor<2x3xf32> -> tensor<2x1xi64>
// CHECK:      %last = graph.arg_reduce min %x axis 0 last : tensor<2x3xf32> -> tensor<1x3xi64>
// CHECK:      %order = graph.arg_sort %x axis 1 descending : tensor<2x3xf32> -> tensor<2x3xi64>
// CHECK:      %scan = graph.scan prod %x axis 0 : tensor<2x3xf32>
// CHECK:      %softmax = graph.softmax %x axis 1 : tensor<2x3xf32>
// CHECK:      %flagged = graph.softmax %x axis 1 log safe : tensor<2x3xf32>
// CHECK:      %rms = graph.normalize %x axis 1 epsilon 1.000000e-05 : tensor<2x3xf32>
// CHECK:      %layer = graph.normalize %x axis 1 epsilon 9.9999997473787516e-06 centered with %x : tensor<2x3xf32> epilogue {
// CHECK:      %r = arith.mulf %a, %b : f32
// CHECK:      graph.yield %r : f32

func.func @products(%x: tensor<4x4xf32>, %image: tensor<1x4x8xf32>, %k: tensor<6x2x3xf16>) {
  %w = graph.read @packed : tensor<4x8xf32, #graph.panels<[0, 1], 1>>
  %both = graph.matmul %x, %x transpose_lhs transpose_rhs : tensor<4x4xf32>
  %narrowed = graph.matmul %x, %w : tensor<4x4xf32>, tensor<4x8xf32, #graph.panels<[0, 1], 1>> -> tensor<4x8xi8> epilogue {
  ^bb0(%a: f32):
    %r = arith.fptosi %a : f32 to i8
    graph.yield %r : i8
  }
  %plain = graph.conv %image, %k window<{}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x6xf32>
  %input = graph.conv %image, %k window<{truncate = [1, 0], dilation = 2, pad = [0, 1], flip}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x12xf32>
  %kernel = graph.conv %image, %k window<{kernel_truncate = [0, 1], kernel_dilation = 3, kernel_pad = [1, 0], kernel_flip}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x4xf32>
  %output = graph.conv %image, %k window<{output_truncate = [1, 0], stride = 2, output_pad = [0, 2]}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x5xf32>
  %pool = graph.pool max %image taps [3] window<{pad = [1, 1], stride = 2}> : tensor<1x4x8xf32> -> tensor<1x4x4xf32>
  func.return
}
// CHECK:      %w = graph.read @packed : tensor<4x8xf32, #graph.panels<[0, 1], 1>>
// CHECK:      %both = graph.matmul %x, %x transpose_lhs transpose_rhs : tensor<4x4xf32>
// CHECK:      %narrowed = graph.matmul %x, %w : tensor<4x4xf32>, tensor<4x8xf32, #graph.panels<[0, 1], 1>> -> tensor<4x8xi8> epilogue {
// CHECK:      %r = arith.fptosi %a : f32 to i8
// CHECK:      graph.yield %r : i8
// CHECK:      %plain = graph.conv %image, %k window<{}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x6xf32>
// CHECK:      %input = graph.conv %image, %k window<{truncate = [1, 0], dilation = 2, pad = [0, 1], flip}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x12xf32>
// CHECK:      %kernel = graph.conv %image, %k window<{kernel_truncate = [0, 1], kernel_dilation = 3, kernel_pad = [1, 0], kernel_flip}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x4xf32>
// CHECK:      %output = graph.conv %image, %k window<{output_truncate = [1, 0], stride = 2, output_pad = [0, 2]}> groups 2 : tensor<1x4x8xf32>, tensor<6x2x3xf16> -> tensor<1x6x5xf32>
// CHECK:      %pool = graph.pool max %image taps [3] window<{pad = [1, 1], stride = 2}> : tensor<1x4x8xf32> -> tensor<1x4x4xf32>
