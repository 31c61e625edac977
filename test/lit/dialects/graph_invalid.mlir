// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the result must be tensor<2x3xf32>, got tensor<3x2xf32>}}
  %r = graph.neg %a : tensor<2x3xf32> -> tensor<3x2xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi32>) {
  // expected-error @+1 {{elements must be floats, got int32}}
  %r = graph.exp %a : tensor<2x3xi32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi1>) {
  // expected-error @+1 {{elements must be numbers, got bool}}
  %r = graph.add %a, %a : tensor<2x3xi1>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{elements must be integers or booleans, got float32}}
  %r = graph.not %a : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi1>) {
  // expected-error @+1 {{elements must be integers, got bool}}
  %r = graph.shift_left %a, %a : tensor<2x3xi1>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  // expected-error @+1 {{operands must have one element type, got [float32, int32]}}
  %r = graph.add %a, %b : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{shapes must broadcast together, got [2, 3] and [2]}}
  %r = graph.mul %a, %b : tensor<2x3xf32>, tensor<2xf32> -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the condition must be boolean, got float32}}
  %r = graph.select %a, %a, %a : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2xi4>) {
  // expected-error @+1 {{the element type must be one of}}
  %r = graph.neg %a : tensor<2xi4>
  func.return
}

// -----

func.func @f(%a: tensor<?xf32>) {
  // expected-error @+1 {{each ? in a shape needs a size from the type's #graph.dims}}
  %r = graph.neg %a : tensor<?xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{a tensor of shape [1099511627776, 1024] is too large to address}}
  %r = graph.constant 0.0 : tensor<1099511627776x1024xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{at most 32 axes are supported, got 33}}
  %r = graph.constant 0.0 : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the type needs 6 elements, or one to fill it, got 2}}
  %r = graph.constant [1.0, 2.0] : tensor<2x3xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the result must be a vector}}
  %r = graph.iota : tensor<2x3xi64>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the new shape must hold 6 elements, got [5]}}
  %r = graph.reshape %a : tensor<2x3xf32> -> tensor<5xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{perm must name each axis once, got [0, 0]}}
  %r = graph.transpose %a [0, 0] : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the result must be tensor<2x3xf32>, got tensor<3xf32>}}
  %r = graph.broadcast %a : tensor<2x3xf32> -> tensor<3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{starts, steps and the result must each have 2 axes, got [1, 2, 2]}}
  %r = graph.slice %a from [0] by [1, 1] : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{steps must not be zero, got [1, 0]}}
  %r = graph.slice %a from [0, 0] by [1, 0] : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{positions on axis 1 must lie in [0, 3), got 3}}
  %r = graph.slice %a from [0, 1] by [1, 1] : tensor<2x3xf32>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{there must be an input}}
  %r = "graph.concat"() <{axis = 0 : i64}> : () -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{shapes may differ only on axis 0}}
  %r = graph.concat %a, %b axis 0 : tensor<2x3xf32>, tensor<2x2xf32> -> tensor<4x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the axis must be one of the operand's 2, got 2}}
  %r = graph.softmax %a axis 2 : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the result needs #graph.panels}}
  %r = graph.pack %a : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the panels' order must name each axis once, got [1]}}
  %r = graph.pack %a : tensor<2x3xf32> -> tensor<2x3xf32, #graph.panels<[1], 1>>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the panels' groups must divide the columns, got 2}}
  %r = graph.pack %a : tensor<2x3xf32> -> tensor<2x3xf32, #graph.panels<[0, 1], 2>>
  func.return
}

// -----

func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{operand 0 cannot be packed this way}}
  %r = graph.neg %a : tensor<3x8xf32, #graph.panels<[0, 1], 1>> -> tensor<3x8xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x8xf32>, %b: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{operand 1 cannot be packed this way}}
  %r = graph.matmul %a, %b transpose_rhs : tensor<2x8xf32>, tensor<3x8xf32, #graph.panels<[0, 1], 1>> -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  // expected-error @+1 {{indices must address some of the input's 2 axes, got 1 from axis 2}}
  %r = graph.gather %a[%b] axis 2 : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{indices must be i32 or i64, got float32}}
  %r = graph.gather %a[%a] axis 0 : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  // expected-error @+1 {{updates must have shape [2, 3, 3], got [2, 3]}}
  %r = graph.scatter sum %a into %a[%b] axis 0 : tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the combiner must be sum or prod, got max}}
  %r = graph.scan max %a axis 0 : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{axes must ascend, got [1, 0]}}
  %r = graph.reduce sum %a [1, 0] : tensor<2x3xf32> -> tensor<1x1xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi32>) {
  // expected-error @+1 {{elements must be floats, got int32}}
  %r = graph.reduce mean %a [1] : tensor<2x3xi32> -> tensor<2x1xi32>
  func.return
}

// -----

func.func @f(%a: tensor<0xf32>) {
  // expected-error @+1 {{rows must not be empty, got [0]}}
  %r = graph.arg_reduce max %a axis 0 : tensor<0xf32> -> tensor<1xi64>
  func.return
}

// -----

func.func @f(%a: tensor<3xf32>) {
  // expected-error @+1 {{operands need at least two axes}}
  %r = graph.matmul %a, %a : tensor<3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the contracted axes must be of one size}}
  %r = graph.matmul %a, %a : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  // expected-error @+1 {{element types must share an accumulator, got [float32, int32, float32]}}
  %r = graph.matmul %a, %b transpose_rhs : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x2xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{the kernel needs output and input channels, got [3]}}
  %r = graph.conv %a, %b window<{}> : tensor<1x4x8xf32>, tensor<3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{the input needs a batch, channels and 2 spatial axes}}
  %r = graph.conv %a, %b window<{}, {}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4xf32>) {
  // expected-error @+1 {{the kernel needs 1 spatial axes}}
  %r = graph.conv %a, %b window<{}> : tensor<1x4x8xf32>, tensor<2x4xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{input and kernel channels must form 2 groups}}
  %r = graph.conv %a, %b window<{}> groups 2 : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{the kernel must span 1 to 8 elements, got 9}}
  %r = graph.conv %a, %b window<{kernel_dilation = 4}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{strides and dilations must be at least 1, got 0}}
  %r = graph.conv %a, %b window<{stride = 0}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{padding and truncation must not be negative, got -1}}
  %r = graph.conv %a, %b window<{pad = [-1, 0]}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{the window is too large, got 2147483648}}
  %r = graph.conv %a, %b window<{stride = 2147483648}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{at most 8 elements can be truncated, got [5, 4]}}
  %r = graph.conv %a, %b window<{truncate = [5, 4]}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @+1 {{an epilogue needs a plain window}}
  %r = graph.conv %a, %b window<{flip}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32> epilogue {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<1x4x8xf32>) {
  // expected-error @+1 {{a pool takes only pad, kernel_dilation and stride}}
  %r = graph.pool max %a taps [1] window<{flip}> : tensor<1x4x8xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{only an epilogue takes extra operands, got 1}}
  %r = graph.normalize %a axis 1 epsilon 0.0 with %a : tensor<2x3xf32>
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<4x2x3xf32>) {
  // expected-error @+1 {{extra operands must broadcast to [2, 3], got [4, 2, 3]}}
  %r = graph.normalize %a axis 1 epsilon 0.0 with %b : tensor<2x3xf32>, tensor<4x2x3xf32> -> tensor<2x3xf32> epilogue {
  ^bb0(%x: f32, %y: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the results must have one shape}}
  %r:2 = graph.fused %a : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<4x2x3xf32>) {
  ^bb0(%x: f32):
    graph.yield %x, %x : f32, f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{inputs must broadcast to [3], got [2, 3]}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<3xf32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  // expected-error @+1 {{tensors must not be packed}}
  %r = graph.fused %a : (tensor<3x8xf32, #graph.panels<[0, 1], 1>>) -> tensor<3x8xf32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the body must take (f32), got [f64]}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f64):
    graph.yield %x : f64
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the body must yield (i32), got [f32]}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xi32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the body must end in graph.yield}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    "test.termop"() : () -> ()
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{operands must be defined earlier, got arith.negf}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.negf %z : f32
    %z = math.exp %x : f32
    graph.yield %y : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{a body needs ops that kernels have, got math.tan}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = math.tan %x : f32
    graph.yield %y : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{a body works on signless scalars, got index}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.constant 0 : index
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{arith.constant needs 16-bit floats widened first, got f16}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.constant 0.0 : f16
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi1>) {
  // expected-error @+1 {{arith.addi needs numbers, got i1}}
  %r = graph.fused %a : (tensor<2x3xi1>) -> tensor<2x3xi1> {
  ^bb0(%x: i1):
    %y = arith.addi %x, %x : i1
    graph.yield %y : i1
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{the predicate must be one of oeq, une, olt, ole, ogt, oge, got uno}}
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.cmpf uno, %x, %x : f32
    graph.yield %x : f32
  }
  func.return
}

// -----

func.func @f(%a: tensor<2x3xi1>) {
  // expected-error @+1 {{i1 has no sign, got slt}}
  %r = graph.fused %a : (tensor<2x3xi1>) -> tensor<2x3xi1> {
  ^bb0(%x: i1):
    %y = arith.cmpi slt, %x, %x : i1
    graph.yield %y : i1
  }
  func.return
}

// -----

// expected-error @+1 {{a variable holds a tensor, got f32}}
graph.variable @v : f32 = #graph.bound

// -----

// expected-error @+1 {{elements must be f32, got i32}}
graph.variable @v : tensor<2xf32> = #graph.literal<1 : i32>

// -----

// expected-error @+1 {{only a computed variable can be packed}}
graph.variable @v : tensor<3x8xf32, #graph.panels<[0, 1], 1>> = #graph.bound

// -----

// expected-error @+1 {{the encoding must be panels}}
graph.variable @v : tensor<2xf32, "other"> = #graph.computed<@f>

// -----

// expected-error @+1 {{the panels' order must name each axis once, got [0, 1]}}
graph.variable @v : tensor<2xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@f>

// -----

func.func @f(%w: tensor<9x4xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{the input must be a matrix in panels}}
  %r = graph.gather_panels %w[%i] : tensor<9x4xf32>, tensor<3xi64> -> tensor<3x4xf32>
  func.return
}
