// RUN: abele-opt %s -p graph-pack-weights | filecheck %s

graph.variable frozen @w : tensor<1x8x4xf32> = #graph.bound
graph.variable frozen @kernel : tensor<4x2x3xf32> = #graph.bound
graph.variable frozen @depthwise : tensor<4x1x3xf32> = #graph.bound
graph.variable @trained : tensor<4x8xf32> = #graph.bound

// A batch of one matrix is that matrix, and the result keeps its rank.
// CHECK-LABEL: func.func @matmul
// CHECK:         %[[X:.+]] = graph.reshape %x : tensor<2x4xf32> -> tensor<1x2x4xf32>
// CHECK-NEXT:    %[[W:.+]] = graph.reshape %w
// CHECK-NEXT:    %[[P:.+]] = graph.pack %[[W]] : tensor<8x4xf32> -> tensor<8x4xf32, #graph.panels<[1, 0], 1>>
// CHECK-NEXT:    %y = graph.matmul %[[X]], %[[P]] transpose_rhs
func.func @matmul(%x: tensor<2x4xf32>) -> tensor<1x2x8xf32> {
  %w = graph.read @w : tensor<1x8x4xf32>
  %y = graph.matmul %x, %w transpose_rhs : tensor<2x4xf32>, tensor<1x8x4xf32> -> tensor<1x2x8xf32>
  return %y : tensor<1x2x8xf32>
}

// CHECK-LABEL: func.func @conv
// CHECK:         %[[P:.+]] = graph.pack %w : {{.*}} #graph.panels<[2, 1, 0], 2>>
// CHECK-NEXT:    %y = graph.conv %x, %[[P]]
func.func @conv(%x: tensor<1x4x3xf32>) -> tensor<1x4x1xf32> {
  %w = graph.read @kernel : tensor<4x2x3xf32>
  %y = graph.conv %x, %w window<{}> groups 2 : tensor<1x4x3xf32>, tensor<4x2x3xf32> -> tensor<1x4x1xf32>
  return %y : tensor<1x4x1xf32>
}

// An embedding that is tied to a head reads the head's panels, however the two see the matrix.
// CHECK-LABEL: func.func @tied
// CHECK:         %[[TABLE:.+]] = graph.pack %w : {{.*}} #graph.panels<[0, 1], 1>>
// CHECK-NEXT:    %x = graph.gather_panels %[[TABLE]][%i]
// CHECK-NEXT:    %[[HEAD:.+]] = graph.pack %w : {{.*}} #graph.panels<[0, 1], 1>>
// CHECK-NEXT:    %y = graph.matmul %x, %[[HEAD]]
// CHECK-NEXT:    %row = graph.gather %w[%i]
graph.variable frozen @head : tensor<4x9xf32> = #graph.bound
func.func @tied(%i: tensor<2xi64>) -> (tensor<2x9xf32>, tensor<2x9xf32>) {
  %w = graph.read @head : tensor<4x9xf32>
  %table = graph.transpose %w [1, 0] : tensor<4x9xf32> -> tensor<9x4xf32>
  %x = graph.gather %table[%i] axis 0 : tensor<9x4xf32>, tensor<2xi64> -> tensor<2x4xf32>
  %y = graph.matmul %x, %w : tensor<2x4xf32>, tensor<4x9xf32> -> tensor<2x9xf32>
  %row = graph.gather %w[%i] axis 0 : tensor<4x9xf32>, tensor<2xi64> -> tensor<2x9xf32>
  return %y, %row : tensor<2x9xf32>, tensor<2x9xf32>
}

// A depthwise kernel is copied with its channels last, and read through a view of that.
// CHECK-LABEL: func.func @channels_last
// CHECK:         %[[MOVED:.+]] = graph.transpose %kernel [2, 1, 0]
// CHECK-NEXT:    %[[COPY:.+]] = graph.concat %[[MOVED]] axis 0 : tensor<3x1x4xf32>
// CHECK-NEXT:    %[[VIEW:.+]] = graph.transpose %[[COPY]] [2, 1, 0]
// CHECK-NEXT:    graph.conv %image, %[[VIEW]]
func.func @channels_last(%image: tensor<1x4x3xf32>) -> tensor<1x4x1xf32> {
  %kernel = graph.read @depthwise : tensor<4x1x3xf32>
  %y = graph.conv %image, %kernel window<{}> groups 4 : tensor<1x4x3xf32>, tensor<4x1x3xf32> -> tensor<1x4x1xf32>
  return %y : tensor<1x4x1xf32>
}

// A weight that changes, and a matrix of four columns.
// CHECK-LABEL: func.func @unchanged
// CHECK-NOT:     graph.pack
func.func @unchanged(%x: tensor<2x4xf32>) -> tensor<1x2x4xf32> {
  %trained = graph.read @trained : tensor<4x8xf32>
  %y = graph.matmul %x, %trained : tensor<2x4xf32>, tensor<4x8xf32> -> tensor<2x8xf32>
  %narrow = graph.read @w : tensor<1x8x4xf32>
  %z = graph.matmul %y, %narrow : tensor<2x8xf32>, tensor<1x8x4xf32> -> tensor<1x2x4xf32>
  return %z : tensor<1x2x4xf32>
}
