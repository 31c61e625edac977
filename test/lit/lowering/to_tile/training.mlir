// RUN: abele-opt %s -p lower-to-tile | abele-opt | filecheck %s

// The rows of all the leading axes are one axis of one kernel.
// CHECK-LABEL: func.func @loss
// CHECK:         tile.cross_entropy ignore -100 vertex [6] ins(%{{.+}} : memref<6x5xf32>, memref<6xi64>) outs(%{{.+}} : memref<6xf32>)
func.func @loss(%x: tensor<2x3x5xf32>, %labels: tensor<2x3xi64>) -> tensor<2x3xf32> {
  %loss = graph.cross_entropy %x, %labels ignore -100 : tensor<2x3x5xf32>, tensor<2x3xi64> -> tensor<2x3xf32>
  return %loss : tensor<2x3xf32>
}

// Windows overlap, so a vertex takes whole images, of some of the channels.
// CHECK-LABEL: func.func @unpool
// CHECK:         tile.unpool taps [2] window<{}> vertex [1, 3]
func.func @unpool(%g: tensor<1x3x3xf32>, %x: tensor<1x3x4xf32>) -> tensor<1x3x4xf32> {
  %d = graph.unpool %g like %x taps [2] window<{}> : tensor<1x3x3xf32>, tensor<1x3x4xf32> -> tensor<1x3x4xf32>
  return %d : tensor<1x3x4xf32>
}

// A gradient that no optimizer took costs no step.
// CHECK-LABEL: func.func @gradient
// CHECK-NEXT:    return
graph.variable trainable @w : tensor<4xf16> = #graph.bound
func.func @gradient(%g: tensor<4xf32>) {
  graph.gradient @w, %g : tensor<4xf32>
  return
}
