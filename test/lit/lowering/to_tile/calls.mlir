// RUN: abele-opt %s --split-input-file -p lower-to-tile,tile-allocate | filecheck %s

// Both calls share one function, and write straight into their halves of the output.
// CHECK:       func.func private @step(%[[X:.+]]: memref<4xf32>, %[[Y:.+]]: memref<4xf32>) {
// CHECK:         tile.map {{.+}} ins(%[[X]] : memref<4xf32>) outs(%[[Y]] : memref<4xf32>)
// CHECK-LABEL: func.func @main
// CHECK-NOT:     tile.alloc
// CHECK:         tile.call @step({{.+}} {labels = ["first"]}
// CHECK:         tile.call @step({{.+}} {labels = ["second"]}
// CHECK-NEXT:    func.return
func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<8xf32> {
  %a = func.call @step(%x) {labels = ["first"]} : (tensor<4xf32>) -> tensor<4xf32>
  %b = func.call @step(%y) {labels = ["second"]} : (tensor<4xf32>) -> tensor<4xf32>
  %both = graph.concat %a, %b axis 0 : tensor<4xf32>, tensor<4xf32> -> tensor<8xf32>
  return %both : tensor<8xf32>
}

// -----

// A call site with other strides gets a function of its own, and not a copy.
// CHECK:       func.func private @step(%{{.+}}: memref<4xf32>, %{{.+}}: memref<4xf32>)
// CHECK:       func.func private @step.1(%{{.+}}: memref<4xf32, strided<[2]>>, %{{.+}}: memref<4xf32>)
// CHECK-NOT:     tile.copy
func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>, %y: tensor<8xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = func.call @step(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %even = graph.slice %y from [0] by [2] : tensor<8xf32> -> tensor<4xf32>
  %b = func.call @step(%even) : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// -----

// The caller owns the buffers. The argument is dead after the first step, and %b takes its place.
// CHECK-LABEL: func.func @main
// CHECK:         tile.alloc at 0
// CHECK:         tile.alloc at 64
// CHECK:         tile.alloc at 0
// CHECK:         tile.call @steps
func.func private @steps(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.tanh %x : tensor<4xf32>
  %b = graph.exp %a : tensor<4xf32>
  %c = graph.sin %b : tensor<4xf32>
  return %c : tensor<4xf32>
}
func.func @main(%input: tensor<4xf32>) -> tensor<4xf32> {
  %x = graph.neg %input : tensor<4xf32>
  %y = func.call @steps(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
