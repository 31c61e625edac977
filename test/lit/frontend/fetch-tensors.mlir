// RUN: abele-opt %s --split-input-file -p 'fetch-tensors{tensors="inner"}' | filecheck %s

// The named tensor becomes the only output, and the work after it is erased.
// CHECK-LABEL: func.func @inner_tensor
// CHECK-NEXT:    %x = exchange.host_load "x"
// CHECK-NEXT:    %e = graph.exp %x
// CHECK-NEXT:    exchange.host_store "inner", %e
// CHECK-NEXT:    return
func.func @inner_tensor() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %e = graph.exp %x {name = "inner"} : tensor<4xf32>
  %y = graph.neg %e : tensor<4xf32>
  exchange.host_store "y", %y : tensor<4xf32>
  return
}

// -----

// Fetching the one output that there is changes nothing.
// CHECK-LABEL: func.func @already_an_output
// CHECK-NEXT:    %x = exchange.host_load "x"
// CHECK-NEXT:    %y = graph.neg %x
// CHECK-NEXT:    exchange.host_store "inner", %y
// CHECK-NEXT:    return
func.func @already_an_output() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %y = graph.neg %x : tensor<4xf32>
  exchange.host_store "inner", %y : tensor<4xf32>
  return
}
