// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{the view must stay within elements [0, 4) of its source, got [1, 5)}}
  %v = tile.view %a offset 1 : memref<4xf32> -> memref<4xf32>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{the view must stay within elements [0, 4) of its source, got [-3, 1)}}
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[-1]>>
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>) {
  tile.repeat 3 {
  ^bb0(%i: index):
    // expected-error @+1 {{the view must stay within elements [0, 8) of its source, got [0, 12)}}
    %v = tile.view %a plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %i: index) {
  // expected-error @+1 {{an index must be that of a tile.repeat}}
  %v = tile.view %a plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %i: index) {
  // expected-error @+1 {{each index needs one step, got 2}}
  %v = tile.view %a plus %i times [4, 1] : memref<2x4xf32> -> memref<4xf32>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{a view keeps the element type, got float64}}
  %v = tile.view %a : memref<4xf32> -> memref<4xf64>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{a memref needs a stride for each axis}}
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[?]>>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{an offset belongs to tile.view, not its type}}
  %v = tile.view %a : memref<4xf32> -> memref<4xf32, strided<[1], offset: 9>>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{storage is row-major, and only a view has strides}}
  %a = tile.alloc : memref<4xf32, strided<[9]>>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the offset must be a multiple of 64, from 0 on, got -64}}
  %a = tile.alloc at -64 : memref<4xf32>
  func.return
}

// -----

// expected-error @+1 {{expected a memref, got tensor<4xf32>}}
tile.variable @v : tensor<4xf32> = #graph.bound

// -----

func.func @f() {
  // expected-error @+1 {{the count must not be negative, got -1}}
  tile.repeat -1 {
  ^bb0(%i: index):
  }
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the body must take one index}}
  tile.repeat 1 {
  ^bb0(%i: i64):
  }
  func.return
}

// -----

func.func @f(%a: memref<0xi1>) {
  // expected-error @+1 {{the condition must hold one i1}}
  tile.if %a : memref<0xi1> {} else {}
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{the frame's offset must not be negative, got -64}}
  tile.call @f() at -64 : ()
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<2x4xf32>) {
  // expected-error @+1 {{these operands must have one shape}}
  tile.copy "c" %a to %b : memref<4xf32>, memref<2x4xf32>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xf16>) {
  // expected-error @+1 {{these operands must have one element type}}
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf16>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xf32, strided<[0]>>) {
  // expected-error @+1 {{no element may be written twice}}
  tile.copy "c" %a to %b : memref<4xf32>, memref<4xf32, strided<[0]>>
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{a compute set holds only codelets, got tile.alloc}}
  tile.compute_set "s" {
    %a = tile.alloc : memref<4xf32>
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{a vertex must be a box within [4], got [5]}}
    tile.map vertex [5] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32, strided<[2, 1]>>) {
  tile.compute_set "s" {
    // expected-error @+1 {{no element may be written by two vertices}}
    tile.map vertex [1, 4] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32, strided<[2, 1]>>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{tile.map needs a body}}
    tile.map vertex [4] ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the output must be a vector of i64}}
    tile.iota vertex [4] outs(%a : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the input must have further axes after [4], got [2, 4]}}
    tile.reduce sum vertex [4] ins(%a : memref<2x4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{tile.reduce takes no body}}
    tile.reduce sum vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<2xf32>) body {
    ^bb0(%x: f32):
      graph.yield %x : f32
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xi64>, %c: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the table must have the axes [4] and then one per index, got [4]}}
    tile.gather vertex [4] ins(%a, %b : memref<4xf32>, memref<4xi64>) outs(%c : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xi64>, %c: memref<4x8xf32, strided<[0, 1]>>) {
  tile.compute_set "s" {
    // expected-error @+1 {{no element may be written by two vertices}}
    tile.scatter sum vertex [2] ins(%a, %b : memref<4xf32>, memref<4xi64>) outs(%c : memref<4x8xf32, strided<[0, 1]>>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the output must have shape [2, 4], got [4]}}
    tile.softmax vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{positions are i64, got float32}}
    tile.arg_sort vertex [2] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{only a body takes further inputs}}
    tile.normalize epsilon 0.0 vertex [2] ins(%a, %b : memref<2x4xf32>, memref<2x4xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{tile.matmul needs 2 inputs and an output, got 1 and 1}}
    tile.matmul vertex [1, 2, 4] ins(%a : memref<2x4xf32>) outs(%b : memref<2x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<2x4xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the second input must have shape [4, 4], got [2, 4]}}
    tile.matmul vertex [1, 2, 4] ins(%a, %b : memref<2x4xf32>, memref<2x4xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<4x4xf32>, %c: memref<2x4xf64>) {
  tile.compute_set "s" {
    // expected-error @+1 {{without a body the output must hold float32, got float64}}
    tile.matmul vertex [1, 2, 4] ins(%a, %b : memref<2x4xf32>, memref<4x4xf32>) outs(%c : memref<2x4xf64>)
  }
  func.return
}

// -----

func.func @f(%a: memref<2x4xf32>, %b: memref<1x1x4x16xf32>, %c: memref<2x4xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{a vertex must take whole panels, got 2 columns}}
    tile.matmul packed vertex [1, 2, 2] ins(%a, %b : memref<2x4xf32>, memref<1x1x4x16xf32>) outs(%c : memref<2x4xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<1x4x2xf32>, %b: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the output must start with the axes [1, 2], got [1, 4, 2]}}
    tile.pool max taps [3] window<{}> vertex [1, 4, 2] ins(%a : memref<1x4x2xf32>) outs(%b : memref<1x4x2xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<1x4x2xf32>, %b: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{kernels take only pad, kernel_dilation and stride}}
    tile.pool max taps [1] window<{flip}> vertex [1, 4, 2] ins(%a : memref<1x4x2xf32>) outs(%b : memref<1x4x2xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<1x4x2xf32>, %b: memref<2x4xf32>, %c: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the kernel must have shape [1, 2]}}
    tile.depthwise taps [1] window<{}> vertex [1, 4, 2] ins(%a, %b : memref<1x4x2xf32>, memref<2x4xf32>) outs(%c : memref<1x4x2xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<1x4x2xf32, strided<[0, 1, 4]>>, %b: memref<1x2x2xf32>, %c: memref<1x4x2xf32>) {
  tile.compute_set "s" {
    // expected-error @+1 {{the input needs adjacent channels of float32}}
    tile.conv taps [1] window<{}> vertex [1, 4, 2] ins(%a, %b : memref<1x4x2xf32, strided<[0, 1, 4]>>, memref<1x2x2xf32>) outs(%c : memref<1x4x2xf32>)
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @+1 {{the offset and steps must fit an address, got 4611686018427387904}}
  %v = tile.view %a offset 4611686018427387904 : memref<4xf32> -> memref<4x0xf32>
  func.return
}

// -----

func.func @f(%a: memref<4xf32>) {
  tile.repeat 1 {
  ^body(%i: index):
    // expected-error @+1 {{the offset and steps must fit an address, got -4611686018427387904}}
    %v = tile.view %a plus %i times [-4611686018427387904] : memref<4xf32> -> memref<4xf32>
  }
  func.return
}

// -----

func.func @f(%x: memref<3x4xf32>, %w: memref<4xf32>, %y: memref<3x4xf32>) {
  tile.compute_set "depthwise" {
    // expected-error @+1 {{the input needs a spatial axis, got [3, 4]}}
    tile.depthwise taps [] window<> vertex [3, 4] ins(%x, %w : memref<3x4xf32>, memref<4xf32>) outs(%y : memref<3x4xf32>)
  }
  return
}

// -----

func.func @f(%x: memref<1x3x4xf32, strided<[0, 1, 3]>>, %w: memref<1x4xf32>, %y: memref<1x3x4xf32>) {
  tile.compute_set "depthwise" {
    // expected-error @+1 {{the input needs adjacent channels, got memref<1x3x4xf32, strided<[0, 1, 3]>>}}
    tile.depthwise taps [1] window<{}> vertex [1, 3, 4] ins(%x, %w : memref<1x3x4xf32, strided<[0, 1, 3]>>, memref<1x4xf32>) outs(%y : memref<1x3x4xf32>)
  }
  return
}

// -----

func.func @f(%x: memref<1x3x8xf32>, %w: memref<1x4x8xf32>, %y: memref<1x3x8xf32>) {
  tile.compute_set "depthwise" {
    // expected-error @+1 {{the channels and a vertex must hold whole groups of 4, got [8, 6]}}
    tile.depthwise taps [1] window<{}> vertex [1, 3, 6] ins(%x, %w : memref<1x3x8xf32>, memref<1x4x8xf32>) outs(%y : memref<1x3x8xf32>)
  }
  return
}

// -----

func.func @f(%w: memref<1x1x4x16xf32>, %i: memref<3xi64>, %y: memref<3x4xf32>) {
  tile.compute_set "too many columns" {
    // expected-error @+1 {{the panels must have shape [1, 2, 4, 16]}}
    tile.gather_panels 17 vertex [3] ins(%w, %i : memref<1x1x4x16xf32>, memref<3xi64>) outs(%y : memref<3x4xf32>)
  }
  func.return
}
