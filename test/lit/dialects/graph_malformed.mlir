// RUN: abele-opt %s --split-input-file --parsing-diagnostics | filecheck %s

// CHECK: these are not i32 elements: a float was given
%r = graph.constant 1.5 : tensor<i32>

// -----

// CHECK: these are not ui8 elements
%r = graph.constant 256 : tensor<ui8>

// -----

// CHECK: these are not f32 elements
%r = graph.constant "0x00" : tensor<f32>

// -----

// CHECK: expected '->' and the result type
%a = graph.iota : tensor<2xi64>
%r = graph.add %a, %a : tensor<2xi64>, tensor<2xi64>
