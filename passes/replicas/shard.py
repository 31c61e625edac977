"""Leaving each replica only its part of a variable."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.exchange.collectives import AllGatherOp
from ...dialects.exchange.transfers import LoadOp, StoreOp
from ...dialects.graph import LOCATION, AssignOp, ReadOp, VariableOp, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.types import dtype_of, shape_of, static_shape_of, tensor_type
from ...support.conventions.location import Location, is_optimizer_state
from ...support.conventions.replicas import Sharding
from ..analysis.blocks import main_block
from ..analysis.variables import variables_of
from ..needs import BEFORE_SPLITTING, PROGRAM, UPDATES
from ..streaming.intervals import direct_users, live_intervals, load_placement, times_of
from ..streaming.locations import LocationsPass
from ..streaming.patterns import Annotations, LiveInterval, Reload
from ..utils.rewriting import apply_once, erase_dead, inherit
from .conventions import ReplicaPass, ReplicaVariables
from .updates import ShardedUpdates


@dataclass
class GatherShards(RewritePattern):
    """read @w -> all_gather(read @w), and likewise a load, once @w is declared as a shard"""

    variables: Mapping[str, VariableOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReadOp | LoadOp, rewriter: PatternRewriter) -> None:
        if (variable := self.variables.get(op.symbol)) and (sharding := variable.sharding):
            read = op.create(
                operands=op.operands, result_types=[variable.type], properties=dict(op.properties)
            )
            gather = AllGatherOp(read.result, sharding.replicas, sharding.whole)
            inherit(read, op)
            inherit(gather, op)
            gather.attributes.pop(LOCATION, None)
            rewriter.replace(op, [read, gather])


@dataclass(frozen=True)
class ShardPass(ReplicaPass, LocationsPass):
    """Afterwards each variable whose location is `sharded` is declared as a shard.

    The optimizer works on shards, so the all-reduce of its gradient becomes a reduce-scatter. Other
    ops read an all-gather, which follows each load or, for a resident shard, is scheduled as a load
    would be. A whole weight with sharded state is updated in shards, which are then gathered.
    Optimizer state and accumulators of at most `state-up-to` elements are sharded in any case.
    """

    name = "graph-shard"
    needs = (*PROGRAM, UPDATES, BEFORE_SPLITTING)
    is_essential = True

    state_up_to: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        if self.replicas == 1:
            return
        block = main_block(module)
        variables, locations = variables_of(module), dict[str, Location]()
        rules = replace(self.rules, sharded_state=self.state_up_to)
        for symbol, op in variables.items():
            location = rules.of_variable(op.variable_name, static_shape_of(op.type))
            if location.sharded and not (op.shard or isinstance(op.source, graph.ComputedAttr)):
                tiles = location.load_tiles if self.io_tiles else "compute"
                locations[symbol] = replace(location, load_tiles=tiles)
                sharding = Sharding(static_shape_of(op.type), self.replicas)
                op.shard = graph.ShardAttr(sharding)
                op.type = tensor_type([sharding.length], dtype_of(op.type))
        if not locations:
            return
        apply_once(module, GatherShards({symbol: variables[symbol] for symbol in locations}))
        _gather_for_each_interval(module, block, locations)
        gathers = _gathers(module.walk(), locations)
        writes = [op for op in module.walk() if isinstance(op, AssignOp | StoreOp)]
        updates = ShardedUpdates(self.replicas, ReplicaVariables(module), gathers)
        state = {s for s in locations if is_optimizer_state(variables[s].variable_name)}
        on_shards = updates.downstream_of(g.result for g in gathers if gathers[g].symbol in state)
        for op in writes:
            if op.symbol not in locations and op.value not in on_shards:
                updates.keep_whole(op.value)
        for op in writes:
            if op.symbol in locations:
                op.operands[0] = updates.shard(op.value)
            elif op.value in on_shards and UPDATE in op.attributes:
                gather = AllGatherOp(updates.shard(op.value), self.replicas, shape_of(op.value))
                assert isinstance(op.value.owner, Operation)
                inherit(gather, op.value.owner)
                gather.attributes.pop(LOCATION, None)
                Rewriter.insert_op(gather, InsertPoint.before(op))
                op.operands[0] = gather.result
        updates.shard_norms(block)
        erase_dead(module.walk())
        updates.resolve_placeholders()


def _gathers(
    ops: Iterable[Operation], symbols: Container[str]
) -> dict[AllGatherOp, ReadOp | LoadOp]:
    """The all-gathers of these variables, each with the read or the load of its shard."""
    found = ((op, op.input.owner) for op in ops if isinstance(op, AllGatherOp))
    return {op: x for op, x in found if isinstance(x, ReadOp | LoadOp) and x.symbol in symbols}


def _gather_for_each_interval(
    module: ModuleOp, block: Block, locations: Mapping[str, Location]
) -> None:
    """Gathers a resident shard anew for each live interval, as a remote variable is loaded."""
    gathers = {
        gather: read
        for gather, read in _gathers(block.ops, locations).items()
        if isinstance(read, ReadOp) and UPDATE not in read.attributes
    }
    times, intervals = times_of(block), list[LiveInterval]()
    users = direct_users(block, {gather.result for gather in gathers}, times)
    for gather, read in gathers.items():
        location, device = locations[read.symbol], placement_of(read).device
        for number, ops in enumerate(live_intervals(users[gather.result], times, location.gap)):
            at = replace(load_placement(ops, location), device=device, micro_batch=None)
            annotations = Annotations(read.location, at)
            intervals.append(LiveInterval(gather.result, ops, gather, ops[0], annotations))
            if number == 0:
                place(read, phase=at.phase, slot=at.slot)
    apply_once(module, Reload(intervals))
    for gather in gathers:
        if users[gather.result]:
            block.erase_op(gather)
