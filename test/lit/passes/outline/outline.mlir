// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p graph-outline | filecheck %s
// RUN: abele-opt %s --mlir-print-local-scope --split-input-file -p 'graph-outline{threshold=-1.0}' | filecheck %s --check-prefix ALL

// Names do not matter, and a variable matches a constant. Each call keeps its ops' labels.
// CHECK:       func.func private @[[F:outlined0]](%[[X:.+]]: tensor<2x2xf32>, %[[W:.+]]: tensor<2x2xf32>)
// CHECK-NEXT:    %[[P:.+]] = graph.matmul %[[X]], %[[W]]
// CHECK-NEXT:    %[[Y:.+]] = graph.relu %[[P]]
// CHECK-NEXT:    func.return %[[Y]]
// CHECK-LABEL: func.func @layers
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %b = func.call @[[F]](%x, %w) {labels = ["a", "b"]}
// CHECK-NEXT:    %v = graph.constant
// CHECK-NEXT:    %d = func.call @[[F]](%b, %v) {labels = ["c", "d"]}
// CHECK-NEXT:    func.return %d
graph.variable @w : tensor<2x2xf32> = #graph.bound
func.func @layers(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = graph.read @w : tensor<2x2xf32>
  %a = graph.matmul %x, %w {name = "a"} : tensor<2x2xf32>
  %b = graph.relu %a {name = "b"} : tensor<2x2xf32>
  %v = graph.constant [1.0, 2.0, 3.0, 4.0] : tensor<2x2xf32>
  %c = graph.matmul %b, %v {name = "c"} : tensor<2x2xf32>
  %d = graph.relu %c {name = "d"} : tensor<2x2xf32>
  return %d : tensor<2x2xf32>
}

// -----

// Reads move ahead of the call and assignments behind it. It returns all that either site needs.
// CHECK-LABEL: func.func @updates
// CHECK-NEXT:    %v = graph.read @v
// CHECK-NEXT:    %a, %b = func.call @[[F:outlined0]](%x, %v)
// CHECK-NEXT:    graph.assign @u, %a {deferred}
// CHECK-NEXT:    %w = graph.read @w
// CHECK-NEXT:    %c, %d = func.call @[[F]](%b, %w)
// CHECK-NEXT:    func.return %d
graph.variable @u : tensor<2x2xf32> = #graph.bound
graph.variable @v : tensor<2x2xf32> = #graph.bound
graph.variable @w : tensor<2x2xf32> = #graph.bound
func.func @updates(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %a = graph.matmul %x, %x : tensor<2x2xf32>
  graph.assign @u, %a : tensor<2x2xf32>
  %v = graph.read @v : tensor<2x2xf32>
  %b = graph.add %a, %v : tensor<2x2xf32>
  %c = graph.matmul %b, %b : tensor<2x2xf32>
  %w = graph.read @w : tensor<2x2xf32>
  %d = graph.add %c, %w : tensor<2x2xf32>
  return %d : tensor<2x2xf32>
}

// -----

// A mask that the first layer makes for all layers moves ahead of it.
// CHECK-LABEL: func.func @mask
// CHECK-NEXT:    %mask = graph.neg %m
// CHECK-NEXT:    %b = func.call @[[F:outlined0]](%x, %mask)
// CHECK-NEXT:    %d = func.call @[[F]](%b, %mask)
func.func @mask(%x: tensor<2x2xf32>, %m: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %a = graph.matmul %x, %x : tensor<2x2xf32>
  %mask = graph.neg %m : tensor<2x2xf32>
  %b = graph.add %a, %mask : tensor<2x2xf32>
  %c = graph.matmul %b, %b : tensor<2x2xf32>
  %d = graph.add %c, %mask : tensor<2x2xf32>
  return %d : tensor<2x2xf32>
}

// -----

// Four micro-batches are four calls, with a phase and a device but no tag. Under a negative
// threshold they pair up.
// CHECK-LABEL:   func.func @micro_batches
// CHECK-COUNT-4:   func.call @outlined0({{.+}}#graph.placement<phase = 1, device = 0>
// ALL:           func.func private @outlined1
// ALL-COUNT-2:     func.call @outlined0
// ALL-LABEL:     func.func @micro_batches
// ALL-NEXT:        func.call @outlined1({{.+}}#graph.placement<phase = 1, device = 0>
// ALL-NEXT:        func.call @outlined1({{.+}}#graph.placement<phase = 1, device = 0>
// ALL-NEXT:        func.return
func.func @micro_batches(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %a = graph.matmul %x, %w {placement = #graph.placement<phase = 1, device = 0, micro_batch = 0>} : tensor<2x2xf32>
  %b = graph.matmul %a, %w {placement = #graph.placement<phase = 1, device = 0, micro_batch = 1>} : tensor<2x2xf32>
  %c = graph.matmul %b, %w {placement = #graph.placement<phase = 1, device = 0, micro_batch = 2>} : tensor<2x2xf32>
  %d = graph.matmul %c, %w {placement = #graph.placement<phase = 1, device = 0, micro_batch = 3>} : tensor<2x2xf32>
  return %d : tensor<2x2xf32>
}

// -----

// Cheap ops are outlined only under a lower threshold, and never across a phase or a stream.
// CHECK-LABEL: func.func @boundaries
// CHECK-NOT:     func.call
// ALL-LABEL:   func.func @boundaries
// ALL-NEXT:      %a = func.call @[[EXP:.+]](%x)
// ALL-NEXT:      %b = func.call @[[NEG:.+]](%a)
// ALL-NEXT:      %c = func.call @[[EXP]](%b)
// ALL-NEXT:      exchange.host_store
// ALL-NEXT:      %d = func.call @[[NEG]](%c)
// ALL-NEXT:      %e = func.call @[[EXP]](%d)
// ALL-NEXT:      %f = func.call @[[NEG]](%e)
func.func @boundaries(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = graph.exp %x : tensor<2xf32>
  %b = graph.neg %a : tensor<2xf32>
  %c = graph.exp %b : tensor<2xf32>
  exchange.host_store "c", %c : tensor<2xf32>
  %d = graph.neg %c : tensor<2xf32>
  %e = graph.exp %d {placement = #graph.placement<phase = 0>} : tensor<2xf32>
  %f = graph.neg %e {placement = #graph.placement<phase = 1>} : tensor<2xf32>
  return %f : tensor<2xf32>
}

// -----

// Nothing changes: these differ in wiring, device or tile set, and initializers are left alone.
// CHECK-LABEL: func.func @unlike
// CHECK-NOT:     func.call
// ALL-LABEL:   func.func @unlike
// ALL-NOT:       func.call
func.func @unlike(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %a = graph.matmul %x, %x : tensor<2x2xf32>
  %b = graph.matmul %a, %x : tensor<2x2xf32>
  %c = graph.matmul %b, %x {placement = #graph.placement<device = 1>} : tensor<2x2xf32>
  %d = graph.matmul %c, %x {placement = #graph.placement<tiles = io>} : tensor<2x2xf32>
  return %d : tensor<2x2xf32>
}
graph.variable frozen @square : tensor<2x2xf32> = #graph.computed<@square.init>
func.func private @square.init() -> tensor<2x2xf32> {
  %w = graph.constant [1.0, 2.0, 3.0, 4.0] : tensor<2x2xf32>
  %square = graph.matmul %w, %w : tensor<2x2xf32>
  return %square : tensor<2x2xf32>
}
