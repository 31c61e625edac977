// RUN: python %S/write_adapter.py %t body.up.lora_A.weight=2x4 body.up.lora_B.weight=4x2 head.weight=9x4
// RUN: abele-opt %s -p 'graph-load-adapter{path="%t"}' | filecheck %s

// The adapter has factors for `body.up`, which is `up` here, and a head of its own. All are widened
// as they are read. The head was tied to the table, which stays as it is.
// CHECK:      graph.variable @head.weight : tensor<9x4xf32> = #graph.file<"{{.*}}", {{[0-9]+}}, bf16> {adapter}
// CHECK-NEXT: graph.variable @table : tensor<9x4xf32> = #graph.bound{{$}}
// CHECK:      graph.variable @body.up.lora_A.weight : tensor<2x4xf32> = #graph.file<{{.*}}, bf16> {adapter}
// CHECK-NEXT: graph.variable @body.up.lora_B.weight : tensor<4x2xf32> = #graph.file<{{.*}}, bf16> {adapter}
// CHECK:      %x = graph.gather %table[%ids]
// CHECK:      graph.constant 3.0
// CHECK:      %[[H:.+]] = graph.add
// CHECK-NEXT: %head_weight = graph.read @head.weight
// CHECK-NEXT: graph.matmul %[[H]], %head_weight transpose_rhs
graph.variable @table : tensor<9x4xf32> = #graph.bound
graph.variable @up.weight : tensor<4x4xf32> = #graph.bound
func.func @main() {
  %ids = exchange.host_load "ids" : tensor<3xi64>
  %table = graph.read @table : tensor<9x4xf32>
  %up = graph.read @up.weight : tensor<4x4xf32>
  %x = graph.gather %table[%ids] axis 0 : tensor<9x4xf32>, tensor<3xi64> -> tensor<3x4xf32>
  %h = graph.matmul %x, %up : tensor<3x4xf32>, tensor<4x4xf32> -> tensor<3x4xf32>
  %y = graph.matmul %h, %table transpose_rhs : tensor<3x4xf32>, tensor<9x4xf32> -> tensor<3x9xf32> loc("/head/MatMul")
  exchange.host_store "y", %y : tensor<3x9xf32>
  return
}
