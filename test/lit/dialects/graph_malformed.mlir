// RUN: abele-opt %s --split-input-file --verify-diagnostics

%r = graph.constant 1.5 : tensor<i32>

// expected-error @+1 {{these are not i32 elements: a float was given}}
// -----

%r = graph.constant 256 : tensor<ui8>

// expected-error @+1 {{these are not ui8 elements}}
// -----

%r = graph.constant "0x00" : tensor<f32>

// expected-error @+1 {{these are not f32 elements}}
// -----

%a = graph.iota : tensor<2xi64>
%r = graph.add %a, %a : tensor<2xi64>, tensor<2xi64>
// expected-error @+1 {{expected '->' and the result type}}
