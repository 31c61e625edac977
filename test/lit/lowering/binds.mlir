// RUN: abele-opt %s --split-input-file -p lower-to-tile,tile-allocate | filecheck %s

// A part of a concatenation goes straight to its place, unless that depends on a later bind.
#n = #graph.dims<n[0:8]>
#all = #graph.dims<n[0:8] + 8>
func.func @main() {
  %x = exchange.host_load "x" : tensor<4xi64>
  %count = exchange.host_load "count" : tensor<i64>
  %first = graph.neg %x : tensor<4xi64>
  %last = graph.abs %x : tensor<4xi64>
  graph.bind %count to "n" in [0, 8] : tensor<i64>
  %middle = graph.iota : tensor<?xi64, #n>
  %y = graph.concat %first, %middle, %last axis 0
    : tensor<4xi64>, tensor<?xi64, #n>, tensor<4xi64> -> tensor<?xi64, #all>
  exchange.host_store "y", %y : tensor<?xi64, #all>
  func.return
}
// CHECK:      %[[Y:.+]] = tile.output "y"
// CHECK:      %[[FIRST:.+]] = tile.view %[[Y]] :
// CHECK:      outs(%[[FIRST]] :
// CHECK:      %[[LAST:.+]] = tile.alloc at 0 : memref<4xi64>
// CHECK:      outs(%[[LAST]] :
// CHECK:      tile.bind "graph.bind" %{{.+}} to "n" in [0, 8] : memref<i64>
// CHECK:      tile.iota
// CHECK:      tile.copy "graph.concat" %[[LAST]] to
