// RUN: abele-opt %s -p graph-recognize | filecheck %s

!row = tensor<2x8xf32>
!half = tensor<2x4xf32>

// The swapped halves become a view of x, so that nothing copies them.
// CHECK-LABEL: func.func @halves
// CHECK-NOT:     graph.concat {{.*}} -> tensor<2x8xf32>
// CHECK:         graph.reshape %x : tensor<2x8xf32> -> tensor<2x2x4xf32>
// CHECK-NOT:     graph.concat {{.*}} -> tensor<2x8xf32>
// CHECK:         return
func.func @halves(%x: !row, %cos: !row, %sin: !row) -> !row {
  %a = graph.slice %x from [0, 0] by [1, 1] : !row -> !half
  %b = graph.slice %x from [0, 4] by [1, 1] : !row -> !half
  %minus_b = graph.neg %b : !half
  %swapped = graph.concat %minus_b, %a axis 1 : !half, !half -> !row
  %direct = graph.mul %x, %cos : !row
  %crossed = graph.mul %swapped, %sin : !row
  %y = graph.add %direct, %crossed : !row
  return %y : !row
}

// The halves of another tensor are no rotation of x.
// CHECK-LABEL: func.func @unchanged
// CHECK:         %swapped = graph.concat %minus_b, %a
// CHECK-NEXT:    %direct = graph.mul %x, %cos
// CHECK-NEXT:    %crossed = graph.mul %swapped, %sin
// CHECK-NEXT:    %y = graph.add %direct, %crossed
func.func @unchanged(%x: !row, %other: !row, %cos: !row, %sin: !row) -> !row {
  %a = graph.slice %other from [0, 0] by [1, 1] : !row -> !half
  %b = graph.slice %other from [0, 4] by [1, 1] : !row -> !half
  %minus_b = graph.neg %b : !half
  %swapped = graph.concat %minus_b, %a axis 1 : !half, !half -> !row
  %direct = graph.mul %x, %cos : !row
  %crossed = graph.mul %swapped, %sin : !row
  %y = graph.add %direct, %crossed : !row
  return %y : !row
}
