// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the result must be tensor<2x3xf32>, got tensor<3x2xf32>
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.neg %a : tensor<2x3xf32> -> tensor<3x2xf32>
  func.return
}

// -----

// CHECK: elements must be floats, got int32
func.func @f(%a: tensor<2x3xi32>) {
  %r = graph.exp %a : tensor<2x3xi32>
  func.return
}

// -----

// CHECK: elements must be numbers, got bool
func.func @f(%a: tensor<2x3xi1>) {
  %r = graph.add %a, %a : tensor<2x3xi1>
  func.return
}

// -----

// CHECK: elements must be integers or booleans, got float32
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.not %a : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: elements must be integers, got bool
func.func @f(%a: tensor<2x3xi1>) {
  %r = graph.shift_left %a, %a : tensor<2x3xi1>
  func.return
}

// -----

// CHECK: operands must have one element type, got [float32, int32]
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  %r = graph.add %a, %b : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: shapes must broadcast together, got [2, 3] and [2]
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  %r = graph.mul %a, %b : tensor<2x3xf32>, tensor<2xf32> -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the condition must be boolean, got float32
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.select %a, %a, %a : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the element type must be one of
func.func @f(%a: tensor<2xi4>) {
  %r = graph.neg %a : tensor<2xi4>
  func.return
}

// -----

// CHECK: sizes must be static and not negative
func.func @f(%a: tensor<?xf32>) {
  %r = graph.neg %a : tensor<?xf32>
  func.return
}

// -----

// CHECK: a tensor of shape [1099511627776, 1024] is too large to address
func.func @f() {
  %r = graph.constant 0.0 : tensor<1099511627776x1024xf32>
  func.return
}

// -----

// CHECK: at most 32 axes are supported, got 33
func.func @f() {
  %r = graph.constant 0.0 : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
  func.return
}

// -----

// CHECK: the type needs 6 elements, or one to fill it, got 2
func.func @f() {
  %r = graph.constant [1.0, 2.0] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the result must be a vector
func.func @f() {
  %r = graph.iota : tensor<2x3xi64>
  func.return
}

// -----

// CHECK: the new shape must hold 6 elements, got [5]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.reshape %a : tensor<2x3xf32> -> tensor<5xf32>
  func.return
}

// -----

// CHECK: perm must name each axis once, got [0, 0]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.transpose %a [0, 0] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the result must be tensor<2x3xf32>, got tensor<3xf32>
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.broadcast %a : tensor<2x3xf32> -> tensor<3xf32>
  func.return
}

// -----

// CHECK: starts, steps and the result must each have 2 axes, got [1, 2, 2]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.slice %a from [0] by [1, 1] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: steps must not be zero, got [1, 0]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.slice %a from [0, 0] by [1, 0] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: positions on axis 1 must lie in [0, 3), got 3
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.slice %a from [0, 1] by [1, 1] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: there must be an input
func.func @f() {
  %r = "graph.concat"() <{axis = 0 : i64}> : () -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: shapes may differ only on axis 0
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x2xf32>) {
  %r = graph.concat %a, %b axis 0 : tensor<2x3xf32>, tensor<2x2xf32> -> tensor<4x3xf32>
  func.return
}

// -----

// CHECK: the axis must be one of the operand's 2, got 2
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.softmax %a axis 2 : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the result needs #graph.panels
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.pack %a : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the panels' order must name each axis once, got [1]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.pack %a : tensor<2x3xf32> -> tensor<2x3xf32, #graph.panels<[1], 1>>
  func.return
}

// -----

// CHECK: the panels' groups must divide the columns, got 2
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.pack %a : tensor<2x3xf32> -> tensor<2x3xf32, #graph.panels<[0, 1], 2>>
  func.return
}

// -----

// CHECK: operand 0 cannot be packed this way
func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  %r = graph.neg %a : tensor<3x8xf32, #graph.panels<[0, 1], 1>> -> tensor<3x8xf32>
  func.return
}

// -----

// CHECK: operand 1 cannot be packed this way
func.func @f(%a: tensor<2x8xf32>, %b: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  %r = graph.matmul %a, %b transpose_rhs : tensor<2x8xf32>, tensor<3x8xf32, #graph.panels<[0, 1], 1>> -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: indices must address some of the input's 2 axes, got 1 from axis 2
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  %r = graph.gather %a[%b] axis 2 : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: indices must be i32 or i64, got float32
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.gather %a[%a] axis 0 : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: updates must have shape [2, 3, 3], got [2, 3]
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  %r = graph.scatter sum %a into %a[%b] axis 0 : tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the combiner must be sum or prod, got max
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.scan max %a axis 0 : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: axes must ascend, got [1, 0]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.reduce sum %a [1, 0] : tensor<2x3xf32> -> tensor<1x1xf32>
  func.return
}

// -----

// CHECK: elements must be floats, got int32
func.func @f(%a: tensor<2x3xi32>) {
  %r = graph.reduce mean %a [1] : tensor<2x3xi32> -> tensor<2x1xi32>
  func.return
}

// -----

// CHECK: rows must not be empty, got [0]
func.func @f(%a: tensor<0xf32>) {
  %r = graph.arg_reduce max %a axis 0 : tensor<0xf32> -> tensor<1xi64>
  func.return
}

// -----

// CHECK: operands need at least two axes
func.func @f(%a: tensor<3xf32>) {
  %r = graph.matmul %a, %a : tensor<3xf32>
  func.return
}

// -----

// CHECK: the contracted axes must be of one size
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.matmul %a, %a : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: element types must share an accumulator, got [float32, int32, float32]
func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xi32>) {
  %r = graph.matmul %a, %b transpose_rhs : tensor<2x3xf32>, tensor<2x3xi32> -> tensor<2x2xf32>
  func.return
}

// -----

// CHECK: the kernel needs output and input channels, got [3]
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<3xf32>) {
  %r = graph.conv %a, %b window<{}> : tensor<1x4x8xf32>, tensor<3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: the input needs a batch, channels and 2 spatial axes
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{}, {}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: the kernel needs 1 spatial axes
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4xf32>) {
  %r = graph.conv %a, %b window<{}> : tensor<1x4x8xf32>, tensor<2x4xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: input and kernel channels must form 2 groups
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{}> groups 2 : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: the kernel must span 1 to 8 elements, got 9
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{kernel_dilation = 4}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: strides and dilations must be at least 1, got 0
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{stride = 0}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: padding and truncation must not be negative, got -1
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{pad = [-1, 0]}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: the window is too large, got 2147483648
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{stride = 2147483648}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: at most 8 elements can be truncated, got [5, 4]
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{truncate = [5, 4]}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32>
  func.return
}

// -----

// CHECK: an epilogue needs a plain window
func.func @f(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  %r = graph.conv %a, %b window<{flip}> : tensor<1x4x8xf32>, tensor<2x4x3xf32> -> tensor<1x2x6xf32> epilogue {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: a pool takes only pad, kernel_dilation and stride
func.func @f(%a: tensor<1x4x8xf32>) {
  %r = graph.pool max %a taps [1] window<{flip}> : tensor<1x4x8xf32>
  func.return
}

// -----

// CHECK: only an epilogue takes extra operands, got 1
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.normalize %a axis 1 epsilon 0.0 with %a : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: extra operands must broadcast to [2, 3], got [4, 2, 3]
func.func @f(%a: tensor<2x3xf32>, %b: tensor<4x2x3xf32>) {
  %r = graph.normalize %a axis 1 epsilon 0.0 with %b : tensor<2x3xf32>, tensor<4x2x3xf32> -> tensor<2x3xf32> epilogue {
  ^bb0(%x: f32, %y: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: the results must have one shape
func.func @f(%a: tensor<2x3xf32>) {
  %r:2 = graph.fused %a : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<4x2x3xf32>) {
  ^bb0(%x: f32):
    graph.yield %x, %x : f32, f32
  }
  func.return
}

// -----

// CHECK: inputs must broadcast to [3], got [2, 3]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<3xf32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: tensors must not be packed
func.func @f(%a: tensor<3x8xf32, #graph.panels<[0, 1], 1>>) {
  %r = graph.fused %a : (tensor<3x8xf32, #graph.panels<[0, 1], 1>>) -> tensor<3x8xf32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: the body must take (f32), got [f64]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f64):
    graph.yield %x : f64
  }
  func.return
}

// -----

// CHECK: the body must yield (i32), got [f32]
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xi32> {
  ^bb0(%x: f32):
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: the body must end in graph.yield
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    "test.termop"() : () -> ()
  }
  func.return
}

// -----

// CHECK: operands must be defined earlier, got arith.negf
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.negf %z : f32
    %z = math.exp %x : f32
    graph.yield %y : f32
  }
  func.return
}

// -----

// CHECK: a body needs ops that kernels have, got math.tan
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = math.tan %x : f32
    graph.yield %y : f32
  }
  func.return
}

// -----

// CHECK: a body works on signless scalars, got index
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.constant 0 : index
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: arith.constant needs 16-bit floats widened first, got f16
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.constant 0.0 : f16
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: arith.addi needs numbers, got i1
func.func @f(%a: tensor<2x3xi1>) {
  %r = graph.fused %a : (tensor<2x3xi1>) -> tensor<2x3xi1> {
  ^bb0(%x: i1):
    %y = arith.addi %x, %x : i1
    graph.yield %y : i1
  }
  func.return
}

// -----

// CHECK: the predicate must be one of oeq, une, olt, ole, ogt, oge, got uno
func.func @f(%a: tensor<2x3xf32>) {
  %r = graph.fused %a : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%x: f32):
    %y = arith.cmpf uno, %x, %x : f32
    graph.yield %x : f32
  }
  func.return
}

// -----

// CHECK: i1 has no sign, got slt
func.func @f(%a: tensor<2x3xi1>) {
  %r = graph.fused %a : (tensor<2x3xi1>) -> tensor<2x3xi1> {
  ^bb0(%x: i1):
    %y = arith.cmpi slt, %x, %x : i1
    graph.yield %y : i1
  }
  func.return
}

// -----

// CHECK: a variable holds a tensor, got f32
graph.variable @v : f32 = #graph.bound

// -----

// CHECK: elements must be f32, got i32
graph.variable @v : tensor<2xf32> = #graph.literal<1 : i32>

// -----

// CHECK: only a computed variable can be packed
graph.variable @v : tensor<3x8xf32, #graph.panels<[0, 1], 1>> = #graph.bound

// -----

// CHECK: the encoding must be panels
graph.variable @v : tensor<2xf32, "other"> = #graph.computed<@f>

// -----

// CHECK: the panels' order must name each axis once, got [0, 1]
graph.variable @v : tensor<2xf32, #graph.panels<[0, 1], 1>> = #graph.computed<@f>
