// RUN: abele-opt %s --split-input-file -p graph-legalize | filecheck %s
// RUN: abele-opt %s --split-input-file -p graph-legalize,graph-legalize | filecheck %s

// The entry function gets host streams, an elementwise op gets a scalar body, and dead work goes.
// CHECK-LABEL: func.func @main() {
// CHECK-NEXT:    %[[X:.+]] = exchange.host_load "x"
// CHECK-NEXT:    %[[Y:.+]] = graph.fused %[[X]]
// CHECK-NEXT:    ^{{.+}}(%[[E:.+]]: f32):
// CHECK-NEXT:      %[[T:.+]] = math.tanh %[[E]]
// CHECK-NEXT:      graph.yield %[[T]]
// CHECK-NEXT:    }
// CHECK-NEXT:    exchange.host_store "result0", %[[Y]]
// CHECK-NEXT:    func.return
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %unused = graph.exp %x : tensor<4xf32>
  %y = graph.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// Each call becomes a copy of its callee between two marks, which nest as the calls did.
// CHECK-NOT:   func.func private
// CHECK-LABEL: func.func @calls() {
// CHECK-NEXT:    %[[X:.+]] = exchange.host_load "x"
// CHECK-NEXT:    graph.call_mark begin "fourth"
// CHECK-NEXT:    graph.call_mark begin "square"
// CHECK-NEXT:    %[[A:.+]] = graph.matmul %[[X]], %[[X]]
// CHECK-NEXT:    graph.call_mark end
// CHECK-NEXT:    %[[B:.+]] = graph.matmul %[[A]], %[[A]]
// CHECK-NEXT:    graph.call_mark end
// CHECK-NEXT:    exchange.host_store "result0", %[[B]]
func.func private @square(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = graph.matmul %x, %x : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
func.func private @fourth(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = func.call @square(%x) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %b = graph.matmul %a, %a : tensor<4x4xf32>
  return %b : tensor<4x4xf32>
}
func.func @calls(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = func.call @fourth(%x) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// The write to %a is read afterwards under the old name, so it becomes a value of its own.
// CHECK-LABEL: func.func private @visible_write
// CHECK-NOT:     inplace
// CHECK:         %[[B:.+]] = graph.softmax
// CHECK-NOT:     inplace
// CHECK:         func.return %[[B]]
func.func private @visible_write(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = graph.matmul %x, %x : tensor<4x4xf32>
  %b = graph.softmax %a axis 1 inplace 0 : tensor<4x4xf32>
  return %a : tensor<4x4xf32>
}

// -----

// Only a run can check an index that is data, so the slice becomes a gather, which checks it.
// CHECK-LABEL: func.func private @index_from_data
// CHECK-NOT:     graph.dynamic_slice
// CHECK:         %[[Y:.+]] = graph.gather %x
// CHECK-NEXT:    func.return %[[Y]]
func.func private @index_from_data(%x: tensor<8xf32>, %i: tensor<i64>) -> tensor<2xf32> {
  %y = graph.dynamic_slice %x axis 0 at %i : tensor<8xf32>, tensor<i64> -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// Legal IR stays as it is, with a write that nothing can see.
// CHECK-LABEL: func.func private @legal(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
// CHECK-NEXT:    %a = graph.matmul %x, %x : tensor<4x4xf32>
// CHECK-NEXT:    %b = graph.softmax %a axis 1 inplace 0 : tensor<4x4xf32>
// CHECK-NEXT:    func.return %b
func.func private @legal(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = graph.matmul %x, %x : tensor<4x4xf32>
  %b = graph.softmax %a axis 1 inplace 0 : tensor<4x4xf32>
  return %b : tensor<4x4xf32>
}
