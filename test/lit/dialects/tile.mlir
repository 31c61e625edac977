// RUN: abele-opt %s | abele-opt | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

// Every tile op keeps its text through the custom and the generic form.
// CHECK: tile.variable frozen @panels : memref<1x1x4x16xf32> = #graph.literal<1.0 : f32>
tile.variable frozen @panels : memref<1x1x4x16xf32> = #graph.literal<1.0 : f32>
// CHECK: tile.variable @sum : memref<4xf32> = #graph.computed<@first>
tile.variable @sum : memref<4xf32> = #graph.computed<@first>
func.func private @first(%value: memref<4xf32>) {
  func.return
}
func.func @main() {
  // CHECK: %x = tile.input "x" : memref<2x4xf32>
  %x = tile.input "x" : memref<2x4xf32>
  // CHECK: %flag = tile.input "flag" : memref<i1>
  %flag = tile.input "flag" : memref<i1>
  // CHECK: %y = tile.output "y" : memref<2x4xf32>
  %y = tile.output "y" : memref<2x4xf32>
  // CHECK: %panels = tile.state @panels : memref<1x1x4x16xf32>
  %panels = tile.state @panels : memref<1x1x4x16xf32>
  // CHECK: %positions = tile.alloc : memref<2x4xi64>
  %positions = tile.alloc : memref<2x4xi64>
  // CHECK: %t = tile.alloc at 64 : memref<2x4xf32>
  %t = tile.alloc at 64 : memref<2x4xf32>
  // CHECK: %turned = tile.view %x : memref<2x4xf32> -> memref<4x2xf32, strided<[1, 4]>>
  %turned = tile.view %x : memref<2x4xf32> -> memref<4x2xf32, strided<[1, 4]>>
  // CHECK: %row = tile.view %y offset 4 : memref<2x4xf32> -> memref<4xf32>
  %row = tile.view %y offset 4 : memref<2x4xf32> -> memref<4xf32>
  // CHECK: %counts = tile.view %positions : memref<2x4xi64> -> memref<4xi64>
  %counts = tile.view %positions : memref<2x4xi64> -> memref<4xi64>
  // CHECK: %best = tile.view %positions : memref<2x4xi64> -> memref<2x1xi64>
  %best = tile.view %positions : memref<2x4xi64> -> memref<2x1xi64>
  // CHECK: %table = tile.view %t : memref<2x4xf32> -> memref<4x8xf32, strided<[0, 1]>>
  %table = tile.view %t : memref<2x4xf32> -> memref<4x8xf32, strided<[0, 1]>>
  // CHECK: %image = tile.view %x : memref<2x4xf32> -> memref<1x2x4xf32>
  %image = tile.view %x : memref<2x4xf32> -> memref<1x2x4xf32>
  // CHECK: %filtered = tile.view %y : memref<2x4xf32> -> memref<1x2x4xf32>
  %filtered = tile.view %y : memref<2x4xf32> -> memref<1x2x4xf32>
  // CHECK: tile.copy "keep" %x to %t : memref<2x4xf32>, memref<2x4xf32>
  tile.copy "keep" %x to %t : memref<2x4xf32>, memref<2x4xf32>
  tile.compute_set "side by side" {
    // CHECK: tile.map vertex [1, 4] ins(%t : memref<2x4xf32>) outs(%t : memref<2x4xf32>) body {
    tile.map vertex [1, 4] ins(%t : memref<2x4xf32>) outs(%t : memref<2x4xf32>) body {
    ^bb0(%a: f32):
      %b = math.exp %a : f32
      graph.yield %b : f32
    }
    // CHECK: tile.iota vertex [2] outs(%counts : memref<4xi64>)
    tile.iota vertex [2] outs(%counts : memref<4xi64>)
    // CHECK: tile.reduce sum vertex [4] ins(%turned : memref<4x2xf32, strided<[1, 4]>>) outs(%row : memref<4xf32>)
    tile.reduce sum vertex [4] ins(%turned : memref<4x2xf32, strided<[1, 4]>>) outs(%row : memref<4xf32>)
  }
  tile.compute_set "gather" {
    // CHECK: tile.gather vertex [4] ins(%table, %counts : memref<4x8xf32, strided<[0, 1]>>, memref<4xi64>) outs(%row : memref<4xf32>)
    tile.gather vertex [4] ins(%table, %counts : memref<4x8xf32, strided<[0, 1]>>, memref<4xi64>) outs(%row : memref<4xf32>)
  }
  tile.compute_set "scatter" {
    // CHECK: tile.scatter sum vertex [4] ins(%row, %counts : memref<4xf32>, memref<4xi64>) outs(%table : memref<4x8xf32, strided<[0, 1]>>)
    tile.scatter sum vertex [4] ins(%row, %counts : memref<4xf32>, memref<4xi64>) outs(%table : memref<4x8xf32, strided<[0, 1]>>)
  }
  tile.compute_set "softmax" {
    // CHECK: tile.softmax log safe vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
    tile.softmax log safe vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
  }
  tile.compute_set "normalize" {
    // CHECK: tile.normalize epsilon 1.000000e-05 centered vertex [2] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
    tile.normalize epsilon 1.000000e-05 centered vertex [2] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
  }
  tile.compute_set "scan" {
    // CHECK: tile.scan prod vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
    tile.scan prod vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
  }
  tile.compute_set "arg_reduce" {
    // CHECK: tile.arg_reduce min last vertex [1] ins(%x : memref<2x4xf32>) outs(%best : memref<2x1xi64>)
    tile.arg_reduce min last vertex [1] ins(%x : memref<2x4xf32>) outs(%best : memref<2x1xi64>)
  }
  tile.compute_set "arg_sort" {
    // CHECK: tile.arg_sort descending vertex [1] ins(%x : memref<2x4xf32>) outs(%positions : memref<2x4xi64>)
    tile.arg_sort descending vertex [1] ins(%x : memref<2x4xf32>) outs(%positions : memref<2x4xi64>)
  }
  tile.compute_set "matmul" {
    // CHECK: tile.matmul packed vertex [1, 1, 4] ins(%x, %panels : memref<2x4xf32>, memref<1x1x4x16xf32>) outs(%y : memref<2x4xf32>)
    tile.matmul packed vertex [1, 1, 4] ins(%x, %panels : memref<2x4xf32>, memref<1x1x4x16xf32>) outs(%y : memref<2x4xf32>)
  }
  tile.compute_set "conv" {
    // CHECK: tile.conv packed taps [1] window<{}> vertex [1, 2, 4] ins(%image, %panels : memref<1x2x4xf32>, memref<1x1x4x16xf32>) outs(%filtered : memref<1x2x4xf32>)
    tile.conv packed taps [1] window<{}> vertex [1, 2, 4] ins(%image, %panels : memref<1x2x4xf32>, memref<1x1x4x16xf32>) outs(%filtered : memref<1x2x4xf32>)
  }
  tile.compute_set "depthwise" {
    // CHECK: tile.depthwise taps [2] window<{pad = [1, 0]}> vertex [1, 1, 4] ins(%image, %t : memref<1x2x4xf32>, memref<2x4xf32>) outs(%filtered : memref<1x2x4xf32>)
    tile.depthwise taps [2] window<{pad = [1, 0]}> vertex [1, 1, 4] ins(%image, %t : memref<1x2x4xf32>, memref<2x4xf32>) outs(%filtered : memref<1x2x4xf32>)
  }
  tile.compute_set "pool" {
    // CHECK: tile.pool max taps [3] window<{pad = [1, 1]}> vertex [1, 2, 4] ins(%image : memref<1x2x4xf32>) outs(%filtered : memref<1x2x4xf32>)
    tile.pool max taps [3] window<{pad = [1, 1]}> vertex [1, 2, 4] ins(%image : memref<1x2x4xf32>) outs(%filtered : memref<1x2x4xf32>)
  }
  // CHECK: tile.repeat 2 {
  tile.repeat 2 {
  ^bb0(%i: index):
    // CHECK: %moving = tile.view %t plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
    %moving = tile.view %t plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
    // CHECK: tile.if %flag : memref<i1> {
    tile.if %flag : memref<i1> {
      // CHECK: tile.call @first(%moving) at 128 : (memref<4xf32>)
      tile.call @first(%moving) at 128 : (memref<4xf32>)
    } else {
    }
  }
  func.return
}
