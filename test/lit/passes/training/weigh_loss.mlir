// RUN: abele-opt %s --split-input-file -p graph-weigh-loss | filecheck %s

// A mean counts by its elements.
// CHECK-LABEL: func.func @mean
// CHECK:         %[[COUNT:.+]] = graph.constant 12.0 : tensor<f64>
// CHECK-NEXT:    exchange.host_store "loss.weight", %[[COUNT]]
func.func @mean() {
  %x = exchange.host_load "x" : tensor<12xf32>
  %loss = graph.reduce mean %x [0] : tensor<12xf32> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// A ratio of sums counts by its divisor.
// CHECK-LABEL: func.func @ratio
// CHECK:         graph.reshape %count
// CHECK:         exchange.host_store "loss.weight"
func.func @ratio() {
  %x = exchange.host_load "x" : tensor<12xf32>
  %mask = exchange.host_load "mask" : tensor<12xf32>
  %total = graph.reduce sum %x [0] : tensor<12xf32> -> tensor<1xf32>
  %count = graph.reduce sum %mask [0] : tensor<12xf32> -> tensor<1xf32>
  %loss = graph.div %total, %count : tensor<1xf32>, tensor<1xf32> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// A sum needs no weight.
// CHECK-LABEL: func.func @sum
// CHECK-NOT:     loss.weight
// CHECK:         exchange.host_store "loss", %loss {summed}
func.func @sum() {
  %x = exchange.host_load "x" : tensor<12xf32>
  %loss = graph.reduce sum %x [0] : tensor<12xf32> -> tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  return
}

// -----

// Without a loss nothing changes.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    return
func.func @unchanged() {
  return
}
