// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the view must stay within elements [0, 4) of its source, got [1, 5)
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a offset 1 : memref<4xf32> -> memref<4xf32>
  func.return
}

// -----

// CHECK: the view must stay within elements [0, 4) of its source, got [-3, 1)
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[-1]>>
  func.return
}

// -----

// CHECK: the view must stay within elements [0, 8) of its source, got [0, 12)
func.func @f(%a: memref<2x4xf32>) {
  tile.repeat 3 {
  ^bb0(%i: index):
    %v = tile.view %a plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
  }
  func.return
}

// -----

// CHECK: an index must be that of a tile.repeat
func.func @f(%a: memref<2x4xf32>, %i: index) {
  %v = tile.view %a plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
  func.return
}

// -----

// CHECK: each index needs one step, got 2
func.func @f(%a: memref<2x4xf32>, %i: index) {
  %v = tile.view %a plus %i times [4, 1] : memref<2x4xf32> -> memref<4xf32>
  func.return
}

// -----

// CHECK: a view keeps the element type, got float64
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a : memref<4xf32> -> memref<4xf64>
  func.return
}

// -----

// CHECK: a memref needs a static stride for each axis
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[?]>>
  func.return
}

// -----

// CHECK: an offset belongs to tile.view, not its type
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[1], offset: 9>>
  func.return
}

// -----

// CHECK: storage is row-major, and only a view has strides
func.func @f() {
  %a = tile.alloc : memref<4xf32, strided<[9]>>
  func.return
}

// -----

// CHECK: the offset must be a multiple of 64, from 0 on, got -64
func.func @f() {
  %a = tile.alloc at -64 : memref<4xf32>
  func.return
}

// -----

// CHECK: expected a memref, got tensor<4xf32>
tile.variable @v : tensor<4xf32> = #graph.bound

// -----

// CHECK: the count must not be negative, got -1
func.func @f() {
  tile.repeat -1 {
  ^bb0(%i: index):
  }
  func.return
}

// -----

// CHECK: the body must take one index
func.func @f() {
  tile.repeat 1 {
  ^bb0(%i: i64):
  }
  func.return
}

// -----

// CHECK: the condition must hold one i1
func.func @f(%a: memref<0xi1>) {
  tile.if %a : memref<0xi1> {} else {}
  func.return
}

// -----

// CHECK: the frame's offset must not be negative, got -64
func.func @f() {
  tile.call @f() at -64 : ()
  func.return
}

// -----

// CHECK: these operands must have one shape
func.func @f(%a: memref<4xf32>, %b: memref<2x4xf32>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<2x4xf32>
  func.return
}

// -----

// CHECK: these operands must have one element type
func.func @f(%a: memref<4xf32>, %b: memref<4xf16>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf16>
  func.return
}

// -----

// CHECK: no element may be written twice
func.func @f(%a: memref<4xf32>, %b: memref<4xf32, strided<[0]>>) {
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32, strided<[0]>>
  func.return
}

// -----

// CHECK: a compute set holds only codelets, got tile.alloc
func.func @f() {
  tile.compute_set "s" {
    %a = tile.alloc : memref<4xf32>
  }
  func.return
}

// -----

// CHECK: a vertex must be a box within [4], got [5]
func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    tile.map vertex [5] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

// CHECK: no element may be written by two vertices
func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32, strided<[2, 1]>>) {
  tile.compute_set "s" {
    tile.map vertex [1, 4] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32, strided<[2, 1]>>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

// CHECK: tile.map needs a body
func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    tile.map vertex [4] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: the output must be a vector of i64
func.func @f(%a: memref<4xf32>) {
  tile.compute_set "s" {
    tile.iota vertex [4] outs(%a : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: the input must have further axes after [4], got [2, 4]
func.func @f(%a: memref<2x4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    tile.reduce sum vertex [4] ins(%a : memref<2x4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: tile.reduce takes no body
func.func @f(%a: memref<2x4xf32>, %b: memref<2xf32>) {
  tile.compute_set "s" {
    tile.reduce sum vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<2xf32>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

// CHECK: the table must have the axes [4] and then one per index, got [4]
func.func @f(%a: memref<4xf32>, %b: memref<4xi64>, %c: memref<4xf32>) {
  tile.compute_set "s" {
    tile.gather vertex [4] ins(%a, %b : memref<4xf32>, memref<4xi64>) outs(%c : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: no element may be written by two vertices
func.func @f(%a: memref<4xf32>, %b: memref<4xi64>, %c: memref<4x8xf32, strided<[0, 1]>>) {
  tile.compute_set "s" {
    tile.scatter sum vertex [2] ins(%a, %b : memref<4xf32>, memref<4xi64>) outs(%c : memref<4x8xf32, strided<[0, 1]>>)
  }
  func.return
}

// -----

// CHECK: the output must have shape [2, 4], got [4]
func.func @f(%a: memref<2x4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    tile.softmax vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

// CHECK: positions are i64, got float32
func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>) {
  tile.compute_set "s" {
    tile.arg_sort vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32>)
  }
  func.return
}

// -----

// CHECK: only a body takes further inputs
func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    tile.normalize epsilon 0.0 vertex [2] ins(%a, %b : memref<2x4xf32>, memref<2x4xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

// CHECK: tile.matmul needs 2 inputs and an output, got 1 and 1
func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>) {
  tile.compute_set "s" {
    tile.matmul vertex [1, 2, 4] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32>)
  }
  func.return
}

// -----

// CHECK: the second input must have shape [4, 4], got [2, 4]
func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    tile.matmul vertex [1, 2, 4] ins(%a, %b : memref<2x4xf32>, memref<2x4xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

// CHECK: without a body the output must hold float32, got float64
func.func @f(%a: memref<2x4xf32>, %b: memref<4x4xf32>, %c: memref<2x4xf64>) {
  tile.compute_set "s" {
    tile.matmul vertex [1, 2, 4] ins(%a, %b : memref<2x4xf32>, memref<4x4xf32>) outs(%c : memref<2x4xf64>)
  }
  func.return
}

// -----

// CHECK: a vertex must take whole panels, got 2 columns
func.func @f(%a: memref<2x4xf32>, %b: memref<1x1x4x16xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    tile.matmul packed vertex [1, 2, 2] ins(%a, %b : memref<2x4xf32>, memref<1x1x4x16xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

// CHECK: the output must start with the axes [1, 2], got [1, 4, 2]
func.func @f(%a: memref<1x4x2xf32>, %b: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    tile.pool max taps [3] window<{}> vertex [1, 4, 2] ins(%a : memref<1x4x2xf32>) outs(%b : memref<1x4x2xf32>)
  }
  func.return
}

// -----

// CHECK: kernels take only pad, kernel_dilation and stride
func.func @f(%a: memref<1x4x2xf32>, %b: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    tile.pool max taps [1] window<{flip}> vertex [1, 4, 2] ins(%a : memref<1x4x2xf32>) outs(%b : memref<1x4x2xf32>)
  }
  func.return
}

// -----

// CHECK: the kernel must have shape [1, 2]
func.func @f(%a: memref<1x4x2xf32>, %b: memref<2x4xf32>, %c: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    tile.depthwise taps [1] window<{}> vertex [1, 4, 2] ins(%a, %b : memref<1x4x2xf32>, memref<2x4xf32>) outs(%c : memref<1x4x2xf32>)
  }
  func.return
}

// -----

// CHECK: the input needs adjacent channels of float32
func.func @f(%a: memref<1x4x2xf32, strided<[0, 1, 4]>>, %b: memref<1x2x2xf32>, %c: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    tile.conv taps [1] window<{}> vertex [1, 4, 2] ins(%a, %b : memref<1x4x2xf32, strided<[0, 1, 4]>>, memref<1x2x2xf32>) outs(%c : memref<1x4x2xf32>)
  }
  func.return
}

// -----

// CHECK: the offset and steps must fit an address, got 4611686018427387904
func.func @f(%a: memref<4xf32>) {
  %v = tile.view %a offset 4611686018427387904 : memref<4xf32> -> memref<4x0xf32>
  func.return
}

// -----

// CHECK: the offset and steps must fit an address, got -4611686018427387904
func.func @f(%a: memref<4xf32>) {
  tile.repeat 1 {
  ^body(%i: index):
    %v = tile.view %a plus %i times [-4611686018427387904] : memref<4xf32> -> memref<4xf32>
  }
  func.return
}

// -----

// CHECK: the input needs a spatial axis, got [3, 4]
func.func @f(%x: memref<3x4xf32>, %w: memref<4xf32>, %y: memref<3x4xf32>) {
  tile.compute_set "depthwise" {
    tile.depthwise taps [] window<> vertex [3, 4] ins(%x, %w : memref<3x4xf32>, memref<4xf32>) outs(%y : memref<3x4xf32>)
  }
  return
}

// -----

// CHECK: the input needs adjacent channels, got memref<1x3x4xf32, strided<[0, 1, 3]>>
func.func @f(%x: memref<1x3x4xf32, strided<[0, 1, 3]>>, %w: memref<1x4xf32>, %y: memref<1x3x4xf32>) {
  tile.compute_set "depthwise" {
    tile.depthwise taps [1] window<{}> vertex [1, 3, 4] ins(%x, %w : memref<1x3x4xf32, strided<[0, 1, 3]>>, memref<1x4xf32>) outs(%y : memref<1x3x4xf32>)
  }
  return
}

// -----

// CHECK: the channels and a vertex must hold whole groups of 4, got [8, 6]
func.func @f(%x: memref<1x3x8xf32>, %w: memref<1x4x8xf32>, %y: memref<1x3x8xf32>) {
  tile.compute_set "depthwise" {
    tile.depthwise taps [1] window<{}> vertex [1, 3, 6] ins(%x, %w : memref<1x3x8xf32>, memref<1x4x8xf32>) outs(%y : memref<1x3x8xf32>)
  }
  return
}
