// RUN: abele-opt %s -p 'graph-select-loss{loss="cross-entropy"}' | filecheck %s
// RUN: abele-opt %s -p 'graph-select-loss{loss="mse" keep="z"}' | filecheck %s --check-prefix=MSE

// The labels become an input, the divisor comes from them alone, and the other outputs go.
// CHECK-LABEL: func.func @classifier
// CHECK:         %labels = exchange.host_load "labels" : tensor<4xi64>
// CHECK-NOT:     graph.exp
// CHECK:         graph.compare ne %labels
// CHECK:         %count = graph.max
// CHECK-NEXT:    graph.cross_entropy %y, %labels ignore -100
// CHECK:         %loss = graph.div
// CHECK-NEXT:    exchange.host_store "loss", %loss : tensor<f32>
// CHECK-NEXT:    return

// A mean error takes labels like the first output. An output that is kept stays.
// MSE-LABEL: func.func @classifier
// MSE:         %labels = exchange.host_load "labels" : tensor<4x3xf32>
// MSE-NOT:     exchange.host_store "y"
// MSE:         exchange.host_store "z"
// MSE-NEXT:    %[[ERROR:.+]] = graph.sub %y, %labels
// MSE-NEXT:    %[[SQUARE:.+]] = graph.mul %[[ERROR]], %[[ERROR]]
// MSE-NEXT:    graph.reduce mean %[[SQUARE]] [0, 1]
func.func @classifier() {
  %x = exchange.host_load "x" : tensor<4x3xf32>
  %y = graph.tanh %x : tensor<4x3xf32>
  exchange.host_store "y", %y : tensor<4x3xf32>
  %z = graph.exp %x : tensor<4x3xf32>
  exchange.host_store "z", %z : tensor<4x3xf32>
  return
}
