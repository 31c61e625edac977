// RUN: abele-opt %s --split-input-file --verify-diagnostics -p 'graph-cache-in-place{capacity=32}' | filecheck %s

#past = #graph.dims<past[0:63]>
#total = #graph.dims<past[0:63] + 1>
!past = tensor<1x1x?x8xf32, #past>
!present = tensor<1x1x?x8xf32, #total>
!row = tensor<1x1x1x8xf32>
!repeated = tensor<1x2x?x8xf32, #total>
!scores = tensor<1x2x1x?xf32, #total>
!keys = tensor<?xi64, #total>

graph.variable frozen @table : tensor<64x8xf32> = #graph.bound

// Two queries share a head, which is not repeated. The slice at the past's length becomes a gather
// at the position, the mask a window, and what is left of the scores their body.
// CHECK:      graph.variable mutable @past.value : tensor<1x1x32x16xf32>
// CHECK-NEXT: graph.variable mutable @past.key : tensor<1x2x8x16xf32>
// CHECK:      %positions = exchange.host_load "positions" : tensor<1xi64>
// CHECK-NEXT: %places = exchange.host_load "places" : tensor<1xi64>
// CHECK-NOT:  host_load
// CHECK:      %at = graph.{{gather|reshape|broadcast}}
// CHECK-NOT:  graph.concat
// CHECK:      graph.append keys @past.key, %{{.+}} at %places
// CHECK:      graph.append @past.value, %{{.+}} at %places
// CHECK:      graph.cached_attention {{.*}} at %places, %positions window 5 : tensor<1x1x2x8xf32>,
// CHECK-NEXT: ^bb0(%[[PRODUCT:.+]]: f32, %{{.+}}: i32, %{{.+}}: i32):
// CHECK-NEXT: %[[CAPPED:.+]] = math.tanh %[[PRODUCT]]
// CHECK-NEXT: graph.yield %[[CAPPED]]
// CHECK-NOT:  present
// CHECK:      return
func.func @main() {
  %tokens = exchange.host_load "tokens" : tensor<1xi64>
  %old_keys = exchange.host_load "past.key" : !past
  %old_values = exchange.host_load "past.value" : !past
  %table = graph.read @table : tensor<64x8xf32>
  %word = graph.gather %table[%tokens] axis 0 : tensor<64x8xf32>, tensor<1xi64> -> tensor<1x8xf32>
  %at = graph.slice %table from #graph.dims<past[0:63], 0> by [1, 1] : tensor<64x8xf32> -> tensor<1x8xf32>
  %x = graph.add %word, %at : tensor<1x8xf32>
  %new = graph.reshape %x : tensor<1x8xf32> -> !row
  %query = graph.broadcast %new : !row -> tensor<1x2x1x8xf32>
  %keys = graph.concat %old_keys, %new axis 2 : !past, !row -> !present
  %values = graph.concat %old_values, %new axis 2 : !past, !row -> !present
  %k = graph.broadcast %keys : !present -> !repeated
  %v = graph.broadcast %values : !present -> !repeated
  %products = graph.matmul %query, %k transpose_rhs : tensor<1x2x1x8xf32>, !repeated -> !scores
  %capped = graph.tanh %products : !scores
  %key = graph.iota : !keys
  %edge = graph.sizes #graph.dims<past[0:63] - 5> : tensor<i64>
  %seen = graph.compare gt %key, %edge : !keys, tensor<i64> -> tensor<?xi1, #total>
  %hidden = graph.constant -inf : tensor<f32>
  %scores = graph.select %seen, %capped, %hidden : tensor<?xi1, #total>, !scores, tensor<f32> -> !scores
  %shares = graph.softmax %scores axis 3 : !scores
  %y = graph.matmul %shares, %v : !scores, !repeated -> tensor<1x2x1x8xf32>
  %logits = graph.reshape %y : tensor<1x2x1x8xf32> -> tensor<1x16xf32>
  exchange.host_store "logits", %logits : tensor<1x16xf32>
  exchange.host_store "present.key", %keys : !present
  exchange.host_store "present.value", %values : !present
  return
}

// -----

#past = #graph.dims<past[0:63]>
!past = tensor<1x1x?x8xf32, #past>
!present = tensor<1x1x?x8xf32, #graph.dims<past[0:63] + 1>>

// Only attention can read a cache.
func.func @main() {
  %tokens = exchange.host_load "tokens" : tensor<1xi64>
  %old = exchange.host_load "past" : !past
  %new = graph.constant 1.0 : tensor<1x1x1x8xf32>
  %all = graph.concat %old, %new axis 2 : !past, tensor<1x1x1x8xf32> -> !present
  // expected-error @+1 {{it reads the whole of the past, and is no attention, so the model cannot generate}}
  %y = graph.reduce sum %all [2] : !present -> tensor<1x1x1x8xf32>
  exchange.host_store "logits", %y : tensor<1x1x1x8xf32>
  exchange.host_store "present", %all : !present
  return
}
