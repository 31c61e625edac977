// RUN: abele-opt %s --split-input-file -p lower-to-tile | filecheck %s

// A chain of views becomes one view, and the result goes straight into the output.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %x = tile.input "x" : memref<6x4xf32>
// CHECK-NEXT:    %y = tile.output "y" : memref<3x4xf32>
// CHECK-NEXT:    %[[V:.+]] = tile.view %x offset 20 : memref<6x4xf32> -> memref<3x4xf32, strided<[-8, 1]>>
// CHECK-NEXT:    tile.compute_set "negated" {
// CHECK-NEXT:      tile.map vertex [3, 4] ins(%[[V]] : {{.+}}) outs(%y : memref<3x4xf32>)
// CHECK-NOT:     tile.copy
func.func @main() {
  %x = exchange.host_load "x" : tensor<6x4xf32>
  %t = graph.transpose %x [1, 0] : tensor<6x4xf32> -> tensor<4x6xf32>
  %odd = graph.slice %t from [0, 5] by [1, -2] : tensor<4x6xf32> -> tensor<4x3xf32>
  %s = graph.transpose %odd [1, 0] : tensor<4x3xf32> -> tensor<3x4xf32>
  %y = graph.neg %s {name = "negated"} : tensor<3x4xf32>
  exchange.host_store "y", %y : tensor<3x4xf32>
  func.return
}

// -----

// Strides cannot express this reshape, so it is the one view that costs a copy.
// CHECK-LABEL: func.func @main
// CHECK:         tile.copy "graph.reshape"
// CHECK-NEXT:    func.return
func.func @main(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %t = graph.transpose %x [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  %y = graph.reshape %t : tensor<6x4xf32> -> tensor<24xf32>
  func.return %y : tensor<24xf32>
}

// -----

// Attention's heads are written side by side, so that merging them is a view.
// CHECK-LABEL: func.func @main
// CHECK:         tile.matmul {{.+}} outs(%{{.+}} : memref<2x3x4xf32, strided<[4, 8, 1]>>)
// CHECK-NOT:     tile.copy
// CHECK:         tile.softmax
func.func @main(%p: tensor<2x3x3xf32>, %v: tensor<2x3x4xf32>) -> tensor<3x8xf32> {
  %heads = graph.matmul %p, %v : tensor<2x3x3xf32>, tensor<2x3x4xf32> -> tensor<2x3x4xf32>
  %t = graph.transpose %heads [1, 0, 2] : tensor<2x3x4xf32> -> tensor<3x2x4xf32>
  %merged = graph.reshape %t : tensor<3x2x4xf32> -> tensor<3x8xf32>
  %y = graph.softmax %merged axis 1 : tensor<3x8xf32>
  func.return %y : tensor<3x8xf32>
}

// -----

// A convolution writes channels-last, into its part of a concatenation, and a pointwise one is a
// matmul. Only the input and the output are transposed.
// CHECK-LABEL: func.func @main
// CHECK:         tile.alloc : memref<1x5x32xf32>
// CHECK:         tile.copy
// CHECK:         tile.conv taps [3] {{.+}} outs(%{{.+}} : memref<1x5x16xf32, strided<[0, 32, 1]>>)
// CHECK-NOT:     tile.copy
// CHECK:         tile.matmul {{.+}} outs(%{{.+}} : memref<5x16xf32, strided<[32, 1]>>)
// CHECK:         tile.copy "output 'result0'"
// CHECK-NEXT:    func.return
func.func @main(%x: tensor<1x16x5xf32>, %v: tensor<16x16x3xf32>, %w: tensor<16x16x1xf32>) -> tensor<1x32x5xf32> {
  %a = graph.conv %x, %v window<{pad = [1, 1]}> : tensor<1x16x5xf32>, tensor<16x16x3xf32> -> tensor<1x16x5xf32>
  %b = graph.conv %a, %w window<{}> : tensor<1x16x5xf32>, tensor<16x16x1xf32> -> tensor<1x16x5xf32>
  %y = graph.concat %a, %b axis 1 : tensor<1x16x5xf32>, tensor<1x16x5xf32> -> tensor<1x32x5xf32>
  func.return %y : tensor<1x32x5xf32>
}

// -----

// A variable is updated where it lies, and a constant becomes a variable of one element.
// CHECK:       tile.variable frozen @constant.{{.+}} : memref<1xf32> = #graph.literal<2.0 : f32>
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %w = tile.state @w
// CHECK:         tile.map {{.+}} ins(%w, %{{.+}} : memref<8xf32>, memref<8xf32, strided<[0]>>) outs(%w : memref<8xf32>)
// CHECK-NOT:     tile.copy
graph.variable @w : tensor<8xf32> = #graph.bound
func.func @main() {
  %w = graph.read @w : tensor<8xf32>
  %two = graph.constant 2.0 : tensor<8xf32>
  %next = graph.mul %w, %two : tensor<8xf32>
  graph.assign @w, %next : tensor<8xf32>
  func.return
}

// -----

// Results become arguments, and a loop updates its values in place, in scratch memory.
// CHECK-LABEL: func.func private @step(%{{[^:]+}}: memref<4xf32>) {
// CHECK-LABEL: func.func @main
// CHECK:         tile.repeat 3 {
// CHECK:           tile.call @step(
func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.tanh %x : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant 2 : index
  %seven = arith.constant 7 : index
  %y = scf.for %i = %two to %seven step %two iter_args(%h = %x) -> (tensor<4xf32>) {
    %next = func.call @step(%h) : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  func.return %y : tensor<4xf32>
}

// -----

// Tile IR does not change.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %t = tile.alloc : memref<4xf32>
// CHECK-NEXT:    func.return
func.func @main() {
  %t = tile.alloc : memref<4xf32>
  func.return
}
