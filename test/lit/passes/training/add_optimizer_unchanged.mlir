// RUN: abele-opt %s -p graph-add-optimizer > %t.once
// RUN: abele-opt %t.once -p 'graph-add-optimizer{optimizer=sgd}' 2> %t.said | diff %t.once -
// RUN: filecheck %s --check-prefix=SAID < %t.said
// RUN: filecheck %s < %t.once

// A step that has its updates gets no second set.
// SAID: graph-add-optimizer is skipped: the IR has updates already

// A weight without a gradient gets no state and no update, and the ops that read it stay.
// CHECK-NOT:   @optimizer.{{.*}}.idle
// CHECK:       graph.variable trainable @idle : tensor<4xf32> = #graph.bound{{$}}
// CHECK-NOT:   @optimizer.{{.*}}.idle
// CHECK:       %idle = graph.read @idle : tensor<4xf32>{{$}}
// CHECK-NEXT:  %y = graph.neg %idle : tensor<4xf32>{{$}}
// CHECK-NOT:   graph.assign @idle
graph.variable trainable @w : tensor<4xf32> = #graph.bound
graph.variable trainable @idle : tensor<4xf32> = #graph.bound
func.func @step() {
  %loss = exchange.host_load "x" : tensor<f32>
  %g = exchange.host_load "g" : tensor<4xf32>
  %idle = graph.read @idle : tensor<4xf32>
  %y = graph.neg %idle : tensor<4xf32>
  exchange.host_store "y", %y : tensor<4xf32>
  exchange.host_store "loss", %loss : tensor<f32>
  graph.gradient @w, %g : tensor<4xf32>
  return
}
