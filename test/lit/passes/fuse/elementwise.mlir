// RUN: abele-opt %s --mlir-print-local-scope -p graph-fuse-elementwise | filecheck %s

// An input is passed once, a splat is a constant in the body, and equal constants are one.
// CHECK-LABEL: func.func @chain
// CHECK-NEXT:    %z = graph.fused %x {name = "z"} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT:    ^bb0(%[[X:.+]]: f32):
// CHECK-NEXT:      %[[NEG:.+]] = arith.negf %[[X]]
// CHECK-NEXT:      %[[EXP:.+]] = math.exp %[[NEG]]
// CHECK-NEXT:      %[[TWO:.+]] = arith.constant 2.0
// CHECK-NEXT:      %[[SUM:.+]] = arith.addf %[[EXP]], %[[TWO]]
// CHECK-NEXT:      %[[TWICE:.+]] = arith.mulf %[[X]], %[[TWO]]
// CHECK-NEXT:      %[[Z:.+]] = arith.mulf %[[SUM]], %[[TWICE]]
// CHECK-NEXT:      graph.yield %[[Z]]
func.func @chain(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = graph.constant 2.0 : tensor<4xf32>
  %also_two = graph.constant 2.0 : tensor<4xf32>
  %twice = graph.mul %also_two, %x : tensor<4xf32>
  %neg = graph.neg %x : tensor<4xf32>
  %exp = graph.exp %neg : tensor<4xf32>
  %sum = graph.add %two, %exp : tensor<4xf32>
  %z = graph.mul %twice, %sum {name = "z"} : tensor<4xf32>
  return %z : tensor<4xf32>
}

graph.variable @velocity : tensor<4xf32> = #graph.bound
graph.variable @weight : tensor<4xf32> = #graph.bound

// An optimizer's step is one kernel with several results, for which the first assignment waits.
// CHECK-LABEL: func.func @update
// CHECK-NEXT:    %v = graph.read @velocity
// CHECK-NEXT:    %w = graph.read @weight
// CHECK-NEXT:    %new_v, %new_w = graph.fused %v, %gradient, %w
// CHECK:         graph.assign @velocity, %new_v
// CHECK-NEXT:    graph.assign @weight, %new_w
func.func @update(%gradient: tensor<4xf32>) {
  %v = graph.read @velocity : tensor<4xf32>
  %new_v = graph.add %v, %gradient : tensor<4xf32>
  graph.assign @velocity, %new_v : tensor<4xf32>
  %w = graph.read @weight : tensor<4xf32>
  %new_w = graph.sub %w, %new_v : tensor<4xf32>
  graph.assign @weight, %new_w : tensor<4xf32>
  return
}

// An assignment cannot wait past a read of its variable.
// CHECK-LABEL: func.func @read_back
// CHECK-NEXT:    %a = graph.fused %x
// CHECK:         graph.assign @weight, %a
// CHECK-NEXT:    %w = graph.read @weight
// CHECK-NEXT:    %b = graph.fused %w, %a
func.func @read_back(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x : tensor<4xf32>
  graph.assign @weight, %a : tensor<4xf32>
  %w = graph.read @weight : tensor<4xf32>
  %b = graph.sub %w, %a : tensor<4xf32>
  return %b : tensor<4xf32>
}

// The residual stream keeps a kernel of its own, which can become the matmul's epilogue.
// CHECK-LABEL: func.func @residual
// CHECK:         %r = graph.fused %product, %x :
// CHECK:         %y = graph.fused %r :
func.func @residual(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %product = graph.matmul %x, %x : tensor<4x4xf32>
  %r = graph.add %product, %x : tensor<4x4xf32>
  %y = graph.exp %r : tensor<4x4xf32>
  return %r, %y : tensor<4x4xf32>, tensor<4x4xf32>
}

// A cast is repeated along a broadcast, but an exponential is not.
// CHECK-LABEL: func.func @smaller
// CHECK-NEXT:    %exp = graph.fused %row :
// CHECK:         %z = graph.fused %x, %exp, %narrow :
func.func @smaller(%x: tensor<3x4xf32>, %row: tensor<4xf32>, %narrow: tensor<4xf16>) -> tensor<3x4xf32> {
  %exp = graph.exp %row : tensor<4xf32>
  %wide = graph.cast %narrow : tensor<4xf16> -> tensor<4xf32>
  %y = graph.sub %x, %exp : tensor<3x4xf32>, tensor<4xf32> -> tensor<3x4xf32>
  %z = graph.sub %y, %wide : tensor<3x4xf32>, tensor<4xf32> -> tensor<3x4xf32>
  return %z : tensor<3x4xf32>
}

// Fusing around the softmax would make a cycle, and other annotations keep the last op apart.
// CHECK-LABEL: func.func @apart
// CHECK-NEXT:    %a = graph.fused %x :
// CHECK:         %p = graph.softmax %a
// CHECK-NEXT:    %b = graph.fused %a, %p :
// CHECK:         %c = graph.fused %b {device = 1 : i64} :
func.func @apart(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = graph.exp %x : tensor<4xf32>
  %p = graph.softmax %a axis 0 : tensor<4xf32>
  %b = graph.sub %a, %p : tensor<4xf32>
  %c = graph.neg %b {device = 1} : tensor<4xf32>
  return %c : tensor<4xf32>
}

// CHECK-LABEL: func.func @unchanged
// CHECK-NEXT:    %y = graph.softmax %x
// CHECK-NEXT:    func.return %y
func.func @unchanged(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = graph.softmax %x axis 0 : tensor<4xf32>
  return %y : tensor<4xf32>
}
