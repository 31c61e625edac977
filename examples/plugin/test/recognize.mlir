// RUN: abele-opt %s -p example-recognize-softsign | filecheck %s
// RUN: abele-opt %s -p example-recognize-softsign,lower-to-tile --check-numerics

// The first division is a softsign. The second has another dividend, and must not change.
// CHECK-LABEL: func.func @main
// CHECK:         %y = example.softsign %x
// CHECK-NEXT:    %z = graph.div %y, %divisor
func.func @main() {
  %x = exchange.host_load "x" : tensor<4x8xf32>
  %one = graph.constant 1.0 : tensor<f32>
  %magnitude = graph.abs %x : tensor<4x8xf32>
  %divisor = graph.add %one, %magnitude : tensor<f32>, tensor<4x8xf32> -> tensor<4x8xf32>
  %y = graph.div %x, %divisor : tensor<4x8xf32>
  %z = graph.div %y, %divisor : tensor<4x8xf32>
  exchange.host_store "z", %z : tensor<4x8xf32>
  return
}
