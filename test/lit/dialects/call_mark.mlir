// RUN: abele-opt %s | abele-opt --mlir-print-local-scope | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt --mlir-print-local-scope | filecheck %s
// Marks have no results, but they are neither dead nor equal to each other.
// RUN: abele-opt %s --mlir-print-local-scope -p cse,dce | filecheck %s

// CHECK-LABEL: func.func @nested
// CHECK-NEXT:    graph.call_mark begin "outer" {placement = #graph.placement<phase = 1>}
// CHECK-NEXT:    graph.call_mark begin "inner"
// CHECK-NEXT:    graph.call_mark end
// CHECK-NEXT:    graph.call_mark end
// CHECK-NEXT:    func.return
func.func @nested() {
  graph.call_mark begin "outer" {placement = #graph.placement<phase = 1>}
  graph.call_mark begin "inner"
  graph.call_mark end
  graph.call_mark end
  func.return
}
