// RUN: abele-opt %s | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | abele-opt | filecheck %s
// RUN: abele-opt %s -p cse,dce | filecheck %s

// An unused input stays, and so does every store.
func.func @main() {
  %x = exchange.host_load "x" : tensor<2x3xf32>
  %unused = exchange.host_load "gr%C3%B6%C3%9Fe:0" : tensor<i64>
  exchange.host_store "y", %x : tensor<2x3xf32>
  exchange.host_store "y", %x : tensor<2x3xf32>
  func.return
}
// CHECK:      %x = exchange.host_load "x" : tensor<2x3xf32>
// CHECK-NEXT: %unused = exchange.host_load "gr%C3%B6%C3%9Fe:0" : tensor<i64>
// CHECK-NEXT: exchange.host_store "y", %x : tensor<2x3xf32>
// CHECK-NEXT: exchange.host_store "y", %x : tensor<2x3xf32>
