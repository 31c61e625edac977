// RUN: abele-opt %s --split-input-file -p graph-legalize,graph-bufferize --verify-diagnostics | filecheck %s

// A value that the test passes on keeps one buffer, and the loop tests a flag of its own.
// CHECK-LABEL: func.func @conditional
// CHECK:         tile.while %[[FLAG:.+]] : memref<i1> {
// CHECK:           tile.copy "scf.while" %{{.+}} to %[[FLAG]]
// CHECK-NEXT:      tile.if %[[FLAG]] : memref<i1> {
// CHECK:             arith.addf
// CHECK:           } else {
func.func @conditional(%x: tensor<f32>, %most: tensor<f32>) -> tensor<f32> {
  %y = scf.while (%s = %x) : (tensor<f32>) -> tensor<f32> {
    %is_small = graph.compare lt %s, %most : tensor<f32>, tensor<f32> -> tensor<i1>
    %more = tensor.extract %is_small[] : tensor<i1>
    scf.condition(%more) %s : tensor<f32>
  } do {
  ^bb0(%t: tensor<f32>):
    %u = graph.add %t, %t : tensor<f32>
    scf.yield %u : tensor<f32>
  }
  func.return %y : tensor<f32>
}

// -----

// An open trip count stays open. Rows that a counter picks are views, with no gather or scatter.
// CHECK-LABEL: func.func @main
// CHECK:         tile.repeat #{{.+}} {
// CHECK-NEXT:    ^{{.+}}(%[[I:.+]]: index):
// CHECK-NOT:       tile.gather
// CHECK:           tile.view %{{.+}} plus %[[I]] times [4]
// CHECK-NOT:       tile.{{gather|scatter}}
// CHECK:         return
#n = #graph.dims<n[0:8]>
func.func @main() {
  %x = exchange.host_load "x" : tensor<?x4xf32, #n>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = graph.extent #n
  %zero = graph.constant dense<0> : tensor<i64>
  %one = graph.constant dense<1> : tensor<i64>
  %count, %y = scf.for %i = %c0 to %n step %c1 iter_args(%k = %zero, %all = %x) -> (tensor<i64>, tensor<?x4xf32, #n>) {
    %row = graph.gather %x[%k] axis 0 : tensor<?x4xf32, #n>, tensor<i64> -> tensor<4xf32>
    %new = graph.neg %row : tensor<4xf32>
    %more = graph.scatter replace %new into %all[%k] axis 0 : tensor<4xf32>, tensor<?x4xf32, #n>, tensor<i64> -> tensor<?x4xf32, #n>
    %next = graph.add %k, %one : tensor<i64>
    scf.yield %next, %more : tensor<i64>, tensor<?x4xf32, #n>
  }
  exchange.host_store "y", %y : tensor<?x4xf32, #n>
  func.return
}

// -----

func.func @main(%x: tensor<f32>, %other: tensor<2xf32>, %go: i1) {
  // expected-error @+1 {{scf.yield must give (tensor<f32>), got (tensor<2xf32>)}}
  %y = scf.while (%s = %x) : (tensor<f32>) -> tensor<f32> {
    scf.condition(%go) %s : tensor<f32>
  } do {
  ^bb0(%t: tensor<f32>):
    scf.yield %other : tensor<2xf32>
  }
  func.return
}

// -----

func.func @main(%flag: memref<i1>) {
  // expected-error @+1 {{a step of the body must write the condition}}
  tile.while %flag : memref<i1> {
    %unused = tile.alloc : memref<i1>
  }
  func.return
}
