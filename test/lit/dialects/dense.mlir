// RUN: abele-opt %s --split-input-file --parsing-diagnostics --verify-diagnostics | filecheck %s

// `dense<...>` stands wherever a literal does, and every bit survives.
// CHECK:      graph.variable @bare : tensor<2xi32> = #graph.literal<[1, -2] : i32>
// CHECK-NEXT: graph.variable @typed : tensor<2xf32> = #graph.literal<0.5 : f32>
// CHECK-NEXT: graph.variable @generic : tensor<2xi1> = #graph.literal<[true, false] : i1>
graph.variable @bare : tensor<2xi32> = dense<[1, -2]>
graph.variable @typed : tensor<2xf32> = dense<0.5> : tensor<2xf32>
"graph.variable"() <{sym_name = "generic", type = tensor<2xi1>, source = dense<[true, false]> : tensor<2xi1>}> : () -> ()

// CHECK-LABEL: func.func @constants
// CHECK-NEXT:    graph.constant [1.0, 2.0, 3.0, 4.0] : tensor<2x2xf32>
// CHECK-NEXT:    graph.constant [-inf, 0.0, -0.0] : tensor<3xf32>
// CHECK-NEXT:    graph.constant [inf, 1.0] : tensor<2xbf16>
// CHECK-NEXT:    graph.constant "0x0100C0FF" : tensor<3xf32>
// CHECK-NEXT:    graph.constant [1.0, 2.0] : tensor<2xf32>
// CHECK-NEXT:    graph.constant 16 : tensor<2xi64>
// CHECK-NEXT:    graph.constant [true, false, true] : tensor<3xi1>
// CHECK-NEXT:    graph.constant [] : tensor<0x2xf32>
// CHECK-NEXT:    graph.constant [-inf, nan] : tensor<2xf16>
// CHECK-NEXT:    graph.constant true : tensor<2xi1>
func.func @constants() {
  %nested = graph.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %signs = graph.constant dense<[0xFF800000, 0.0, -0.0]> : tensor<3xf32>
  %narrow = graph.constant dense<[0x7F80, 1.0]> : tensor<2xbf16>
  %payload = graph.constant dense<0xFFC00001> : tensor<3xf32>
  %bytes = graph.constant dense<"0x0000803F00000040"> : tensor<2xf32>
  %number = graph.constant dense<0x10> : tensor<2xi64>
  %packed = graph.constant dense<"0x05"> : tensor<3xi1>
  %empty = graph.constant dense<> : tensor<0x2xf32>
  %generic = "graph.constant"() <{value = dense<[0xFC00, 0x7E00]> : tensor<2xf16>}> : () -> tensor<2xf16>
  %true = "graph.constant"() <{value = dense<true> : tensor<2xi1>}> : () -> tensor<2xi1>
  return
}

// -----
// CHECK: the lists have shape [1, 2], but the type is tensor<2x1xf32>
%c = graph.constant dense<[[1.0, 2.0]]> : tensor<2x1xf32>

// -----
// CHECK: the rows of a list must have one shape
%c = graph.constant dense<[[1.0, 2.0, 3.0], [4.0]]> : tensor<2x2xf32>

// -----
// CHECK: a bit pattern is too wide for an element of tensor<f16>
%c = graph.constant dense<0xFF800000> : tensor<f16>

// -----
// CHECK: i1 elements must be true or false
%c = graph.constant dense<2> : tensor<i1>

// -----
// CHECK: the elements must be those of tensor<2x1xi32>, got tensor<1x2xi32>
%c = "graph.constant"() <{value = dense<[[1, 2]]> : tensor<1x2xi32>}> : () -> tensor<2x1xi32>
