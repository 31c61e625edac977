// RUN: abele-opt %s | abele-opt | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | filecheck %s

#n = #graph.dims<n[0:8]>
#twice = #graph.dims<2 * n[0:8]>

// CHECK-DAG: #[[N:.+]] = #graph.dims<n[0:8]>
// CHECK-DAG: #[[TWICE:.+]] = #graph.dims<2 * n[0:8]>
func.func @main() {
  %x = tile.input "x" : memref<2x?xf32, #n>
  %y = tile.output "y" : memref<?xf32, #twice>
  %z = tile.output "z" : memref<?x2xf32, #n>
  %sizes = tile.output "sizes" : memref<2xi64>
  %count = tile.output "count" : memref<?xi64, #n>

  // A codelet's vertices follow the run's sizes, or have extents within the upper bounds.
  // CHECK: tile.iota vertex auto outs(%count : memref<?xi64, #[[N]]>)
  // CHECK: tile.iota vertex [8] outs(%count : memref<?xi64, #[[N]]>)
  // CHECK: tile.sizes #{{.+}} vertex [] outs(%sizes : memref<2xi64>)
  tile.compute_set "auto" {
    tile.iota vertex auto outs(%count : memref<?xi64, #n>)
  }
  tile.compute_set "stated" {
    tile.iota vertex [8] outs(%count : memref<?xi64, #n>)
    tile.sizes #graph.dims<n[0:8] + 1, 3> vertex [] outs(%sizes : memref<2xi64>)
  }

  // An offset and a step may be open.
  // CHECK: %second = tile.view %x offset #[[N]] : memref<2x?xf32, #[[N]]> -> memref<?xf32, #[[N]]>
  // CHECK: %half = tile.view %y plus %i times #[[N]] : memref<?xf32, #[[TWICE]]>
  %second = tile.view %x offset #n : memref<2x?xf32, #n> -> memref<?xf32, #n>
  tile.repeat 2 {
  ^bb0(%i: index):
    %half = tile.view %y plus %i times #n : memref<?xf32, #twice> -> memref<?xf32, #n>
    tile.copy "half" %second to %half : memref<?xf32, #n>, memref<?xf32, #n>
  }

  // So may a count and a stride. A view need lie within its source only if its loop runs.
  // CHECK: tile.repeat #[[N]] {
  // CHECK: %from = tile.view %x plus %j times [1] : {{.+}} -> memref<2xf32, strided<[?]>, #[[N]]>
  tile.repeat #n {
  ^bb0(%j: index):
    %from = tile.view %x plus %j times [1] : memref<2x?xf32, #n> -> memref<2xf32, strided<[?]>, #n>
    %to = tile.view %z plus %j times [2] : memref<?x2xf32, #n> -> memref<2xf32>
    tile.copy "column" %from to %to : memref<2xf32, strided<[?]>, #n>, memref<2xf32>
  }
  return
}
