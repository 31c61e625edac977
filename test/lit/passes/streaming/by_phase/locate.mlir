// RUN: abele-opt %s -p 'graph-annotate-locations{weights="remote" own="b@remote+gap=0"}' | filecheck %s --check-prefix EARLY
// RUN: abele-opt %s -p 'graph-locate{weights="remote+min_remote_elements=5" activations="remote+load_tiles=io" optimizer_state="remote" own="small@remote+io=on-demand"}' | filecheck %s

// At first only float weights and named tensors are marked.
// EARLY:      @w : {{.*}} {location = #graph.location<"remote+io=preload">}
// EARLY:      @indices : tensor<8xi64> = #graph.bound{{$}}
// EARLY:      %a = graph.add %x, %w : tensor<8xf32>
// EARLY-NEXT: %b = graph.exp %a {name = "b", location = #graph.location<"remote+gap=0">}

// A class has a threshold and a schedule, and a tensor's own location overrides the threshold.
// CHECK:      @w : {{.*}} {location = #graph.location<"remote+io=preload">}
// CHECK-NEXT: @tiny : tensor<4xf32> = #graph.bound{{$}}
// CHECK-NEXT: @small : {{.*}} {location = #graph.location<"remote+io=on-demand">}
// CHECK-NEXT: @indices : {{.*}} {location = #graph.location<"remote+io=preload">}
// CHECK-NEXT: @optimizer.velocity.w : {{.*}} {location = #graph.location<"remote+io=on-demand">}
// CHECK-NEXT: @optimizer.accumulator.w : tensor<8xf32> = #graph.bound{{$}}
// A decoder's cache is no weight: tokens are appended to it where it lies.
// CHECK-NEXT: @cache : tensor<1x1x16x16xf32> = #graph.bound{{$}}
// Inputs, views and scalars have none, and nor has %c, which says so. There are no IO tiles.
// CHECK:      %x = exchange.host_load "x" : tensor<8xf32>
// CHECK:      %a = graph.add %x, %w {location = #graph.location<"remote+io=preload">}
// CHECK:      %c = graph.neg %b : tensor<8xf32>
// CHECK-NEXT: %view = graph.reshape %c : tensor<8xf32>
// CHECK-NEXT: %sum = graph.reduce sum %c [0] : tensor<8xf32>
!t = tensor<8xf32>
graph.variable @w : !t = #graph.bound
graph.variable @tiny : tensor<4xf32> = #graph.bound
graph.variable @small : tensor<4xf32> = #graph.bound
graph.variable @indices : tensor<8xi64> = #graph.bound
graph.variable @optimizer.velocity.w : !t = #graph.bound
graph.variable @optimizer.accumulator.w : !t = #graph.bound
graph.variable mutable @cache : tensor<1x1x16x16xf32> = #graph.bound
func.func @main() {
  %x = exchange.host_load "x" : !t
  %w = graph.read @w : !t
  %a = graph.add %x, %w : !t
  %b = graph.exp %a {name = "b"} : !t
  %c = graph.neg %b {location = #graph.location<"">} : !t
  %view = graph.reshape %c : !t -> tensor<2x4xf32>
  %sum = graph.reduce sum %c [0] : !t -> tensor<1xf32>
  %new = graph.reshape %x : !t -> tensor<1x1x8xf32>
  %places = exchange.host_load "places" : tensor<1xi64>
  graph.append @cache, %new at %places : tensor<1x1x8xf32>, tensor<1xi64>
  return
}
