// RUN: abele-opt %s --split-input-file -p graph-legalize,graph-bufferize | filecheck %s
// Run by itself, the pass legalizes first.
// RUN: abele-opt %s --split-input-file -p graph-bufferize | filecheck %s

// The transpose is a view, the product gets scratch memory, and the result is a further argument.
// CHECK-LABEL: func.func private @views(%x: memref<4x4xf32>,
// CHECK-SAME:      %[[Y:.+]]: memref<4x4xf32>) {
// CHECK-NEXT:    %[[H:.+]] = tile.alloc : memref<4x4xf32>
// CHECK-NEXT:    %[[T:.+]] = tile.view %x : memref<4x4xf32> -> memref<4x4xf32, strided<[1, 4]>>
// CHECK:         tile.matmul {{.*}}ins(%x, %[[T]] : {{.+}}) outs(%[[H]] :
// CHECK:         tile.softmax {{.*}}ins(%[[H]] : {{.+}}) outs(%[[Y]] :
// CHECK-NOT:     tile.copy
// CHECK:         func.return{{$}}
func.func private @views(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %t = graph.transpose %x [1, 0] : tensor<4x4xf32>
  %h = graph.matmul %x, %t : tensor<4x4xf32>
  %y = graph.softmax %h axis 1 : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// The callee's step writes straight into the caller's output, and its marks stay around it.
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:    %[[X:.+]] = tile.input "x"
// CHECK-NEXT:    %[[Y:.+]] = tile.output "result0"
// CHECK-NEXT:    graph.call_mark begin "step"
// CHECK-NEXT:    tile.compute_set "graph.tanh"
// CHECK-NEXT:      tile.map {{.+}} ins(%[[X]] : memref<4xf32>) outs(%[[Y]] : memref<4xf32>)
// CHECK:         graph.call_mark end
// CHECK-NEXT:    func.return
func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = func.call @step(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// A load is only started, and the function says that its waits are still to come.
// CHECK-LABEL: func.func private @loads(
// CHECK-SAME:      %[[Y:.+]]: memref<4xf32>) attributes {needs_waits} {
// CHECK-NEXT:    %[[W:.+]] = tile.alloc
// CHECK-NEXT:    tile.start_load "exchange.load" %[[W]] from @b
// CHECK-NEXT:    tile.copy "exchange.load" %[[W]] to %[[Y]]
// CHECK-NEXT:    func.return
exchange.buffer @b rows 1 : tensor<4xf32>
func.func private @loads() -> tensor<4xf32> {
  %w = exchange.load @b : tensor<4xf32>
  return %w : tensor<4xf32>
}

// -----

// Tile IR stays as it is.
// CHECK-LABEL: func.func private @tile_ir(%x: memref<4xf32>, %y: memref<4xf32>) {
// CHECK-NEXT:    tile.copy "move" %x to %y
// CHECK-NEXT:    func.return
func.func private @tile_ir(%x: memref<4xf32>, %y: memref<4xf32>) {
  tile.copy "move" %x to %y : memref<4xf32>, memref<4xf32>
  func.return
}
