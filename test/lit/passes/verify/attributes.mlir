// RUN: abele-opt %s --split-input-file --verify-diagnostics

// A value of the wrong kind.
func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{placement must be a #graph.placement, got 3}}
  %y = graph.relu %x {placement = 3} : tensor<2xf32>
  func.return
}

// -----

// On an op of another dialect too.
func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{backward must be without a value, got false}}
  %c = arith.constant {backward = false} 0 : index
  func.return
}

// -----

// A right value in the wrong place.
func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{spill belongs on an exchange.buffer, got graph.relu}}
  %y = graph.relu %x {spill} : tensor<2xf32>
  func.return
}

// -----

// Labels are a call's.
func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{labels belongs on a call}}
  %y = graph.relu %x {labels = ["a"]} : tensor<2xf32>
  func.return
}

// -----

// A role is one of a few.
// expected-error @+1 {{role must be one of "parameter", "buffer"}}
graph.variable @w : tensor<2xf32> = #graph.bound {role = "weight"}

// -----

// A function has no placement.
// expected-error @+1 {{placement belongs on a variable, a buffer or an op inside a function}}
func.func @main() attributes {placement = #graph.placement<phase = 1>} {
  func.return
}

// -----

// The module's attributes.
// expected-error @+1 {{abele.passes must be an array of strings}}
builtin.module attributes {abele.passes = "graph-freeze"} {
}

// -----

// The prefix is abele's own.
// expected-error @+1 {{abele has no attribute abele.pases}}
builtin.module attributes {abele.pases = []} {
}

// -----

// Other attributes are left alone.
func.func @main(%x: tensor<2xf32>) {
  %y = graph.relu %x {acme.placement = 3, note = 1} : tensor<2xf32>
  func.return
}

// -----

// A failed step's stores to a buffer are taken back, as its assignments are.
exchange.buffer @rows rows 8 : tensor<4xf32> {speculative}
