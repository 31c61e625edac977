// RUN: abele-opt %s --split-input-file -p 'graph-share-loss{replicas=3}' | filecheck %s

// A mean is weighed by this replica's part of all the elements.
// CHECK-LABEL: func.func @mean
// CHECK:         %[[MEAN:.+]] = graph.select %{{.+}}, %mean,
// CHECK:         graph.constant 4 : tensor<i64>
// CHECK:         exchange.all_reduce %{{.+}} over 3 : tensor<i64>
// CHECK:         %[[PART:.+]] = graph.div
// CHECK-NEXT:    %[[SHARE:.+]] = graph.mul %[[MEAN]], %[[PART]]
// CHECK-NEXT:    exchange.host_store "loss", %[[SHARE]]
func.func @mean() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %mean = graph.reduce mean %x [0] : tensor<4xf32> -> tensor<1xf32>
  exchange.host_store "loss", %mean : tensor<1xf32>
  func.return
}

// -----

// A count is added up before it is kept from being zero.
// CHECK-LABEL: func.func @ratio
// CHECK:         %[[TOTAL:.+]] = graph.select %{{.+}}, %total,
// CHECK:         %[[ALL:.+]] = exchange.all_reduce %{{.+}} over 3 : tensor<1xf32>
// CHECK:         %[[DIVISOR:.+]] = graph.max %[[ALL]], %one
// CHECK-NEXT:    %[[SHARE:.+]] = graph.div %[[TOTAL]], %[[DIVISOR]]
// CHECK-NEXT:    exchange.host_store "loss", %[[SHARE]]
func.func @ratio() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %mask = exchange.host_load "mask" : tensor<4xf32>
  %total = graph.reduce sum %x [0] : tensor<4xf32> -> tensor<1xf32>
  %count = graph.reduce sum %mask [0] : tensor<4xf32> -> tensor<1xf32>
  %one = graph.constant 1.0 : tensor<1xf32>
  %divisor = graph.max %count, %one : tensor<1xf32>
  %loss = graph.div %total, %divisor : tensor<1xf32>
  exchange.host_store "loss", %loss : tensor<1xf32>
  func.return
}

// -----

// A sum is its own share, on a replica that has examples.
// CHECK-LABEL: func.func @sum
// CHECK-NOT:     exchange.all_reduce
// CHECK:         graph.read @training.active
// CHECK:         %[[SHARE:.+]] = graph.select %{{.+}}, %total,
// CHECK-NEXT:    exchange.host_store "loss", %[[SHARE]]
func.func @sum() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %total = graph.reduce sum %x [0] : tensor<4xf32> -> tensor<1xf32>
  exchange.host_store "loss", %total : tensor<1xf32>
  func.return
}

// -----

// A loss that is a share already, as its read of @training.active shows, stays as it is.
// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %x = exchange.host_load "x"
// CHECK-NEXT:    %active = graph.read @training.active
// CHECK-NEXT:    %mean = graph.reduce mean %x
// CHECK-NEXT:    exchange.host_store "loss", %mean
graph.variable mutable @training.active : tensor<i64> = dense<1>
func.func @unchanged() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %active = graph.read @training.active : tensor<i64>
  %mean = graph.reduce mean %x [0] : tensor<4xf32> -> tensor<1xf32>
  exchange.host_store "loss", %mean : tensor<1xf32>
  func.return
}
