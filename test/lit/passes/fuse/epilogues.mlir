// RUN: abele-opt %s -p graph-fuse-elementwise,graph-fuse-epilogues | filecheck %s

// Of two convolutions the later one takes the sum. Its own value is the first argument.
// CHECK-LABEL: func.func @residual
// CHECK-NEXT:    %shortcut = graph.conv %x, %v window<{}> :
// CHECK-NEXT:    %y = graph.conv %x, %w window<{}> with %shortcut {name = "y"} : {{.*}} epilogue {
// CHECK-NEXT:    ^bb0(%[[OWN:.+]]: f32, %[[OTHER:.+]]: f32):
// CHECK-NEXT:      %[[SUM:.+]] = arith.addf %[[OWN]], %[[OTHER]]
// CHECK-NEXT:      %[[ZERO:.+]] = arith.constant 0.0
// CHECK-NEXT:      arith.maximumf %[[SUM]], %[[ZERO]]
func.func @residual(%x: tensor<1x1x4xf32>, %v: tensor<1x1x1xf32>, %w: tensor<1x1x1xf32>) -> tensor<1x1x4xf32> {
  %shortcut = graph.conv %x, %v window<{}> : tensor<1x1x4xf32>, tensor<1x1x1xf32> -> tensor<1x1x4xf32>
  %main = graph.conv %x, %w window<{}> : tensor<1x1x4xf32>, tensor<1x1x1xf32> -> tensor<1x1x4xf32>
  %sum = graph.add %shortcut, %main : tensor<1x1x4xf32>
  %y = graph.relu %sum {name = "y"} : tensor<1x1x4xf32>
  return %y : tensor<1x1x4xf32>
}

// The op moves down to where its extra operand exists, and may change its element type.
// CHECK-LABEL: func.func @later_operand
// CHECK-NEXT:    %p = graph.softmax
// CHECK-NEXT:    %y = graph.normalize %x axis 0 epsilon {{.*}} with %p : {{.*}} -> tensor<4xi1> epilogue
func.func @later_operand(%x: tensor<4xf32>) -> tensor<4xi1> {
  %n = graph.normalize %x axis 0 epsilon 0.0 : tensor<4xf32>
  %p = graph.softmax %x axis 0 : tensor<4xf32>
  %y = graph.compare lt %n, %p : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
  return %y : tensor<4xi1>
}

// One product is needed as it is, one is broadcast, and one wraps around before it is used.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     epilogue
func.func @unchanged(%x: tensor<2x2xf32>, %batch: tensor<3x2x2xf32>, %n: tensor<2x2xi8>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<3x2x2xf32>, tensor<2x2xi8>) {
  %needed = graph.matmul %x, %x : tensor<2x2xf32>
  %a = graph.relu %needed : tensor<2x2xf32>
  %small = graph.matmul %x, %x transpose_lhs : tensor<2x2xf32>
  %b = graph.add %small, %batch : tensor<2x2xf32>, tensor<3x2x2xf32> -> tensor<3x2x2xf32>
  %wrapped = graph.matmul %n, %n : tensor<2x2xi8>
  %c = graph.relu %wrapped : tensor<2x2xi8>
  return %needed, %a, %b, %c : tensor<2x2xf32>, tensor<2x2xf32>, tensor<3x2x2xf32>, tensor<2x2xi8>
}
