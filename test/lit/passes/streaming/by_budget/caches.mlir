// RUN: abele-opt %s --split-input-file -p 'graph-fit-variables{cache_piece=4096},graph-fit-scratch{bytes=100000 window=50000}' | filecheck %s

!new = tensor<3x2x16xf32>
!index = tensor<3xi64>
!rows = tensor<3x2x4x16xf32>
!keys = tensor<2x8x16x16xf32>
!values = tensor<2x1x128x16xf32>

// A layer's keys and values become one variable for each piece of the heads. Each loads the earlier
// places in the window, as soon as those are known, and stores the tokens' own.
// CHECK-NOT:   graph.variable @
// CHECK:       graph.variable mutable remote @[[FIRST:.+]] : tensor<128x1x32xf32>
// CHECK-NEXT:  graph.variable mutable remote @[[SECOND:.+]] : tensor<128x1x32xf32>
// CHECK:         graph.constant {{.*}}9
// CHECK:         %[[SEEN:.+]] = graph.concat {{.*}} -> tensor<3x2xi64>
// CHECK-NEXT:    %[[OLD:.+]] = exchange.load @[[FIRST]] spans (%[[SEEN]] : tensor<3x2xi64>)
// CHECK-NEXT:    exchange.load @[[SECOND]] spans (%[[SEEN]] :
// CHECK:         %[[OWN:.+]] = graph.concat {{.*}} -> tensor<3x2xi64>
// CHECK:         %[[BOTH:.+]] = graph.scatter replace %{{.+}} into %[[OLD]][%places] axis 0
// CHECK:         graph.cached_attention {{.*}} window 10 : tensor<3x1x4x16xf32>, tensor<128x1x16xf32>, tensor<128x1x16xf32>,
// CHECK-NEXT:    exchange.store %[[BOTH]] to @[[FIRST]] spans (%[[OWN]] :
// CHECK:         exchange.store %{{.+}} to @[[SECOND]] spans (%[[OWN]] :
// CHECK:         graph.concat {{.*}} axis 1 {{.*}} -> tensor<3x2x4x16xf32>
// CHECK-NEXT:    exchange.wait %[[BOTH]]
// CHECK-NEXT:    exchange.wait
// CHECK-NEXT:    return
graph.variable @k : !keys = dense<0.0>
graph.variable @v : !values = dense<0.0>
func.func @main(%q: !rows, %new: !new, %places: !index, %positions: !index) -> !rows {
  graph.append keys @k, %new at %places : !new, !index
  graph.append @v, %new at %places : !new, !index
  %k = graph.read @k : !keys
  %v = graph.read @v : !values
  %y = graph.cached_attention %q, %k, %v at %places, %positions window 10
    : !rows, !keys, !values, !index, !index -> !rows
  return %y : !rows
}

// -----

!new = tensor<3x2x16xf32>
!index = tensor<3xi64>
!rows = tensor<3x2x4x16xf32>
!keys = tensor<2x8x16x16xf32>
!values = tensor<2x1x128x16xf32>

// A cache that something else reads keeps its layout, and so stays in memory.
// CHECK:       graph.variable @k
// CHECK-NEXT:  graph.variable @v
// CHECK-NOT:     exchange.
graph.variable @k : !keys = dense<0.0>
graph.variable @v : !values = dense<0.0>
func.func @main(%q: !rows, %new: !new, %places: !index, %positions: !index) -> (!rows, !keys) {
  graph.append keys @k, %new at %places : !new, !index
  graph.append @v, %new at %places : !new, !index
  %k = graph.read @k : !keys
  %v = graph.read @v : !values
  %y = graph.cached_attention %q, %k, %v at %places, %positions
    : !rows, !keys, !values, !index, !index -> !rows
  return %y, %k : !rows, !keys
}

// -----

!spans = tensor<1024x2xi64>
!row = tensor<64x64xf32>
!wide = tensor<64x256xf32>

// Spans are not spilled, however large: a load that starts early would not find them.
// CHECK:       remote @second
// CHECK:         %spans = graph.abs
// CHECK-NOT:     exchange.store %spans
// CHECK:         exchange.load @second spans (%spans :
graph.variable mutable remote @first : !row = dense<0.0>
graph.variable mutable remote @second : !row = dense<0.0>
func.func @main(%given: !spans, %u: !wide) -> !row {
  %spans = graph.abs %given : !spans
  %a = exchange.load @first spans (%spans : !spans) : !row
  %wide = graph.matmul %a, %u : !row, !wide -> !wide
  %b = graph.matmul %wide, %u transpose_rhs : !wide, !wide -> !row
  %c = graph.matmul %b, %b : !row
  %d = graph.matmul %c, %c : !row
  %e = graph.matmul %d, %d : !row
  %f = graph.matmul %e, %e : !row
  %later = exchange.load @second spans (%spans : !spans) : !row
  %y = graph.matmul %f, %later : !row
  return %y : !row
}
