// RUN: abele-opt %s -o %t && filecheck %s --input-file %t
// RUN: abele-opt %s --print-op-generic | tee %t.generic | abele-opt | cmp %t -
// RUN: filecheck %s --input-file %t.generic
// RUN: abele-opt %t --mlir-print-local-scope | filecheck %s --check-prefix LOCAL

// A placement of two or more parts is defined once, under a name that spells it.
// CHECK:      #phase-1_load = #graph.placement<phase = -1, slot = load>
// CHECK-NEXT: #phase0_device1_micro_batch2_compute_io_tiles = #graph.placement<phase = 0, device = 1, micro_batch = 2, slot = compute, tiles = io>
// CHECK-NEXT: builtin.module
// CHECK:      {placement = #phase-1_load}
// CHECK-NEXT: {placement = #phase0_device1_micro_batch2_compute_io_tiles}
// CHECK-NEXT: {placement = #phase-1_load}
// CHECK-NEXT: {placement = #graph.placement<phase = 3>}

// LOCAL-NOT: #phase
// LOCAL:     graph.neg %x {placement = #graph.placement<phase = -1, slot = load>}
#mine = #graph.placement<slot = load, phase = -1>
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = graph.neg %x {placement = #mine} : tensor<2xf32>
  %b = graph.neg %a {placement = #graph.placement<phase = 0, device = 1, micro_batch = 2, slot = compute, tiles = io>} : tensor<2xf32>
  %c = graph.neg %b {placement = #graph.placement<phase = -1, slot = load>} : tensor<2xf32>
  %d = graph.neg %c {placement = #graph.placement<phase = 3>} : tensor<2xf32>
  return %d : tensor<2xf32>
}
