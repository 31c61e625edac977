// RUN: abele-opt %s -p lower-to-tile,tile-allocate | filecheck %s

// The output holds anything, which the verifier would refuse without the mark.
// CHECK: {undefined} : memref<4xf32>
func.func @main() {
  %y = graph.init : tensor<4xf32>
  exchange.host_store "y", %y : tensor<4xf32>
  func.return
}
