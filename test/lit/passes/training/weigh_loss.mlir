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

// A sum that a size divides is a mean, whatever other factors it has.
// CHECK-LABEL: func.func @scaled
// CHECK:         %[[COUNT:.+]] = graph.constant 12.0 : tensor<f64>
// CHECK-NEXT:    exchange.host_store "loss.weight", %[[COUNT]]
func.func @scaled() {
  %x = exchange.host_load "x" : tensor<12xf32>
  %total = graph.reduce sum %x [0] : tensor<12xf32> -> tensor<1xf32>
  %size = graph.constant 12 : tensor<i64>
  %rows = graph.cast %size : tensor<i64> -> tensor<f32>
  %half = graph.constant 0.5 : tensor<f32>
  %factor = graph.div %half, %rows : tensor<f32>, tensor<f32> -> tensor<f32>
  %loss = graph.mul %total, %factor : tensor<1xf32>, tensor<f32> -> tensor<1xf32>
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
