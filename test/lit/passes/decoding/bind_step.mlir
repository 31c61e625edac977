// RUN: abele-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope -p 'graph-bind-step{tokens=ids logits=y ones=mask zeros=types positions=at}' | filecheck %s

#past = #graph.dims<past[0:63]>
#total = #graph.dims<past[0:63] + 1>

// Of the five inputs only the token and the past are left, and the logits become one row of f32.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %tokens = exchange.host_load "tokens" : tensor<1xi64>
// CHECK-NEXT: graph.cast %tokens : tensor<1xi64> -> tensor<1xi32>
// CHECK:      %[[ONE:.+]] = graph.constant 1 : tensor<i64>
// CHECK-NEXT: %mask = graph.broadcast %[[ONE]]
// CHECK-NEXT: %types = graph.constant 0 : tensor<1x1xi64>
// CHECK-NEXT: graph.sizes #graph.dims<past[0:63]> : tensor<i64>
// CHECK:      exchange.host_load "past"
// CHECK:      exchange.host_store "logits", %{{.+}} : tensor<1x1xf32>
func.func @main() {
  %ids = exchange.host_load "ids" : tensor<1x1xi32>
  %mask = exchange.host_load "mask" : tensor<1x?xi64, #total>
  %types = exchange.host_load "types" : tensor<1x1xi64>
  %at = exchange.host_load "at" : tensor<1x1xi64>
  %past = exchange.host_load "past" : tensor<1x1x?x8xf32, #past>
  %y = graph.cast %ids : tensor<1x1xi32> -> tensor<1x1xf16>
  exchange.host_store "y", %y : tensor<1x1xf16>
  return
}

// -----

// Without an open past, the program is no step of a decoder.
// expected-error @+1 {{import a decoder at batch 1, length 1 and an open past}}
func.func @main() {
  %ids = exchange.host_load "ids" : tensor<1x1xi64>
  return
}
