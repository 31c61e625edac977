// RUN: abele-opt %s -p graph-schedule-phases | filecheck %s --check-prefix INTERLEAVING
// RUN: abele-opt %s -p 'graph-schedule-phases{order=batch}' | filecheck %s --check-prefix BATCH
// RUN: abele-opt %s -p 'graph-schedule-phases{order="batch-clustered-io"}' | filecheck %s --check-prefix CLUSTERED
// RUN: abele-opt %s -p graph-schedule-phases,graph-merge-exchanges,lower-to-tile | filecheck %s --check-prefix TILE

// One weight is finished before the next is begun.
// INTERLEAVING:      %g = graph.exp
// INTERLEAVING-NEXT: exchange.load @next
// INTERLEAVING-NEXT: exchange.load @u
// INTERLEAVING-NEXT: graph.add
// INTERLEAVING-NEXT: exchange.store %new_u
// INTERLEAVING-NEXT: exchange.load @v
// INTERLEAVING-NEXT: graph.add
// INTERLEAVING-NEXT: exchange.store %new_v
// INTERLEAVING-NEXT: %y = graph.neg

// BATCH:         %g = graph.exp
// BATCH-COUNT-3: exchange.load
// BATCH-NEXT:    graph.add
// BATCH-NEXT:    graph.add
// BATCH-NEXT:    exchange.store %new_u
// BATCH-NEXT:    exchange.store %new_v

// CLUSTERED-COUNT-3: exchange.load
// CLUSTERED-NEXT:    %g = graph.exp
// CLUSTERED-NEXT:    graph.add
// CLUSTERED-NEXT:    graph.add
// CLUSTERED-NEXT:    exchange.store %new_u

// Under any schedule the preload starts before the work, and the loads on demand after it.
// TILE: tile.start_load {{.*}} from @next
// TILE: math.exp
// TILE: tile.start_load {{.*}} from @u
!t = tensor<4xf32>
#optimizer = #graph.placement<phase = 0, slot = optimizer>
#store = #graph.placement<phase = 0, slot = store>
exchange.buffer @u rows 1 : !t
exchange.buffer @v rows 1 : !t
exchange.buffer @next rows 1 : !t
func.func @main(%x: !t) -> !t {
  %g = graph.exp %x {placement = #graph.placement<phase = 0, slot = compute>} : !t
  %u = exchange.load @u {placement = #optimizer} : !t
  %new_u = graph.add %u, %g {placement = #optimizer} : !t
  exchange.store %new_u to @u {placement = #store} : !t
  %v = exchange.load @v {placement = #optimizer} : !t
  %new_v = graph.add %v, %g {placement = #optimizer} : !t
  exchange.store %new_v to @v {placement = #store} : !t
  %next = exchange.load @next {placement = #graph.placement<phase = 0, slot = load>} : !t
  %y = graph.neg %next {placement = #graph.placement<phase = 1, slot = compute>} : !t
  return %y : !t
}
