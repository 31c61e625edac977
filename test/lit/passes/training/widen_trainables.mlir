// RUN: abele-opt %s -p graph-widen-trainables | filecheck %s

// A weight that trains and is only ever cast to f32 becomes f32, and is widened as it is loaded.
// CHECK:      graph.variable trainable @w : tensor<4xf32> = #graph.file<"m.safetensors", 0, bf16>{{$}}
graph.variable trainable @w : tensor<4xbf16> = #graph.file<"m.safetensors", 0> {stored_narrow}

// One that does not train, one without the mark, and one that is used narrow stay as they are.
// CHECK-NEXT: graph.variable @fixed : tensor<4xbf16>
// CHECK-NEXT: graph.variable trainable @unmarked : tensor<4xbf16>
// CHECK-NEXT: graph.variable trainable @narrow : tensor<4xf16>
graph.variable @fixed : tensor<4xbf16> = #graph.file<"m.safetensors", 8> {stored_narrow}
graph.variable trainable @unmarked : tensor<4xbf16> = #graph.file<"m.safetensors", 16>
graph.variable trainable @narrow : tensor<4xf16> = #graph.file<"m.safetensors", 24> {stored_narrow}

// CHECK-LABEL: func.func @main
// CHECK-NEXT:    %[[W:.+]] = graph.read @w : tensor<4xf32>
// CHECK-NEXT:    %[[N:.+]] = graph.read @narrow : tensor<4xf16>
// CHECK-NEXT:    %[[C:.+]] = graph.cast %[[N]]
// CHECK-NEXT:    return %[[W]], %[[W]], %[[C]], %[[N]]
func.func @main() -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf16>) {
  %w = graph.read @w : tensor<4xbf16>
  %a = graph.cast %w : tensor<4xbf16> -> tensor<4xf32>
  %b = graph.cast %w : tensor<4xbf16> -> tensor<4xf32>
  %n = graph.read @narrow : tensor<4xf16>
  %c = graph.cast %n : tensor<4xf16> -> tensor<4xf32>
  return %a, %b, %c, %n : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf16>
}
