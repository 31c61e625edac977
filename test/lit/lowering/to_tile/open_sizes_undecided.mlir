// RUN: abele-opt %s -p lower-to-tile --verify-diagnostics

// A pass's question about sizes is an error at its op.
#n = #graph.dims<n[1:10]>
func.func @main(%x: tensor<?xf32, #n>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  scf.for %i = %zero to %two step %one {
    // expected-error @+1 {{it needs to know whether 1 <= n - 1; narrow the range of n}}
    %one_of = graph.dynamic_slice %x axis 0 at %i : tensor<?xf32, #n>, index -> tensor<1xf32>
    exchange.host_store "y", %one_of : tensor<1xf32>
  }
  return
}
