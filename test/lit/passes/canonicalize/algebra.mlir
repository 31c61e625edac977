// RUN: abele-opt %s -p graph-simplify | filecheck %s

// CHECK-LABEL: func.func @identities
// CHECK-NEXT:    func.return %x
func.func @identities(%x: tensor<4xf16>, %other: tensor<4xf16>) -> tensor<4xf16> {
  %one = graph.constant 1.0 : tensor<4xf16>
  %zero = graph.constant 0.0 : tensor<4xf16>
  %true = graph.constant true : tensor<4xi1>
  %a = graph.mul %one, %x : tensor<4xf16>
  %b = graph.sub %a, %zero : tensor<4xf16>
  %c = graph.neg %b : tensor<4xf16>
  %d = graph.neg %c : tensor<4xf16>
  %e = graph.cast %d : tensor<4xf16> -> tensor<4xf32>
  %f = graph.cast %e : tensor<4xf32> -> tensor<4xf16>
  %g = graph.select %true, %f, %other : tensor<4xi1>, tensor<4xf16>, tensor<4xf16> -> tensor<4xf16>
  return %g : tensor<4xf16>
}

// Powers and divisions become cheaper ops.
// CHECK-LABEL: func.func @cheaper
// CHECK-NEXT:    %[[ROOT:.+]] = graph.sqrt %x
// CHECK-NEXT:    %[[ONE:.+]] = graph.constant 1.0
// CHECK-NEXT:    %a = graph.div %[[ONE]], %[[ROOT]]
// CHECK-NEXT:    %b = graph.mul %a, %a
// CHECK-NEXT:    %[[HALF:.+]] = graph.constant 0.5
// CHECK-NEXT:    %c = graph.mul %b, %[[HALF]]
func.func @cheaper(%x: tensor<f32>) -> tensor<f32> {
  %exponent = graph.constant -0.5 : tensor<f32>
  %two = graph.constant 2.0 : tensor<f32>
  %a = graph.pow %x, %exponent : tensor<f32>
  %b = graph.pow %a, %two : tensor<f32>
  %c = graph.div %b, %two : tensor<f32>
  return %c : tensor<f32>
}

// Adding zero changes -0.0, multiplying by it keeps NaN, a third is inexact, and narrowing rounds.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %a = graph.add %x, %zero
// CHECK-NEXT:    %b = graph.mul %a, %zero
// CHECK-NEXT:    %c = graph.div %b, %three
// CHECK-NEXT:    %d = graph.cast %c
// CHECK-NEXT:    %e = graph.cast %d
func.func @unchanged(%x: tensor<f32>) -> tensor<f32> {
  %zero = graph.constant 0.0 : tensor<f32>
  %three = graph.constant 3.0 : tensor<f32>
  %a = graph.add %x, %zero : tensor<f32>
  %b = graph.mul %a, %zero : tensor<f32>
  %c = graph.div %b, %three : tensor<f32>
  %d = graph.cast %c : tensor<f32> -> tensor<f16>
  %e = graph.cast %d : tensor<f16> -> tensor<f32>
  return %e : tensor<f32>
}
