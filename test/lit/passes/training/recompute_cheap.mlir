// RUN: abele-opt %s -p 'graph-recompute{cheap=true}' | filecheck %s

// The activation is made again from the product, which is kept anyway. No product is repeated.
// CHECK:      %z = graph.matmul
// CHECK-NEXT: %[[Y:.+]] = graph.tanh %h {recomputed
// CHECK-NEXT: %a = graph.matmul %[[Y]], %z {backward}
// CHECK-NEXT: %b = graph.mul %a, %h {backward}
func.func @main() {
  %x = exchange.host_load "x" : tensor<4x4xf32>
  %h = graph.matmul %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %y = graph.tanh %h : tensor<4x4xf32>
  %z = graph.matmul %y, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %a = graph.matmul %y, %z {backward} : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  %b = graph.mul %a, %h {backward} : tensor<4x4xf32>
  exchange.host_store "b", %b : tensor<4x4xf32>
  func.return
}
