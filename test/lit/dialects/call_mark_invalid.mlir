// RUN: abele-opt %s --split-input-file --verify-diagnostics

func.func @unclosed() {
  // expected-error @+1 {{call marks come in pairs within a block, got no end}}
  graph.call_mark begin "outer"
  graph.call_mark begin "inner"
  graph.call_mark end
  func.return
}

// -----

func.func @across_blocks() {
  tile.repeat 2 {
  ^body(%i: index):
    // expected-error @+1 {{call marks come in pairs within a block, got no begin}}
    graph.call_mark end
  }
  graph.call_mark begin "f"
  func.return
}
