// RUN: abele-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: call marks come in pairs within a block, got no end
func.func @unclosed() {
  graph.call_mark begin "outer"
  graph.call_mark begin "inner"
  graph.call_mark end
  func.return
}

// -----

// CHECK: call marks come in pairs within a block, got no begin
func.func @across_blocks() {
  tile.repeat 2 {
  ^body(%i: index):
    graph.call_mark end
  }
  graph.call_mark begin "f"
  func.return
}
