// RUN: abele-opt %s | filecheck %s
// RUN: abele-opt %s --print-op-generic | abele-opt | abele-opt | filecheck %s

// Infinities, NaN and the sign of zero survive in every float type.
%half = graph.constant [-inf, inf, nan, -0.0, 0.0, 65504.0] : tensor<6xf16>
%brain = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.5] : tensor<6xbf16>
%single = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.0e-45] : tensor<6xf32>
%double = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.0e+300] : tensor<6xf64>
// CHECK:      %half = graph.constant [-inf, inf, nan, -0.0, 0.0, 65504.0] : tensor<6xf16>
// CHECK-NEXT: %brain = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.5] : tensor<6xbf16>
// CHECK-NEXT: %single = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.0e-45] : tensor<6xf32>
// CHECK-NEXT: %double = graph.constant [-inf, inf, nan, -0.0, 0.0, 1.0e+300] : tensor<6xf64>

// One element fills any shape, but zeros of either sign are not one element.
%mask = graph.constant -inf : tensor<1024x1024xf32>
%negative = graph.constant -0.0 : tensor<2xf16>
%zeros = graph.constant [0.0, -0.0] : tensor<2xf32>
// CHECK:      %mask = graph.constant -inf : tensor<1024x1024xf32>
// CHECK-NEXT: %negative = graph.constant -0.0 : tensor<2xf16>
// CHECK-NEXT: %zeros = graph.constant [0.0, -0.0] : tensor<2xf32>

// A NaN with a payload has no decimal form.
%payload = graph.constant "0x0100C07F" : tensor<f32>
// CHECK:      %payload = graph.constant "0x0100C07F" : tensor<f32>

%flags = graph.constant [true, false] : tensor<2xi1>
%signed = graph.constant [-9223372036854775808, 9223372036854775807] : tensor<2xi64>
%unsigned = graph.constant 18446744073709551615 : tensor<ui64>
%empty = graph.constant [] : tensor<0x3xf32>
// CHECK:      %flags = graph.constant [true, false] : tensor<2xi1>
// CHECK-NEXT: %signed = graph.constant [-9223372036854775808, 9223372036854775807] : tensor<2xi64>
// CHECK-NEXT: %unsigned = graph.constant 18446744073709551615 : tensor<ui64>
// CHECK-NEXT: %empty = graph.constant [] : tensor<0x3xf32>
