"""Leaving each replica only its part of a variable."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.collectives import AllGatherOp
from ...dialects.graph import LOCATION, AssignOp, ReadOp, VariableOp, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.transfers import LoadOp, RowAccessOp, StoreOp
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.location import Location, is_optimizer_state
from ...support.replicas import Sharding
from ..analysis.blocks import entry_block
from ..analysis.variables import variables_of
from ..streaming.by_phase.locate import LocationsPass
from ..streaming.by_phase.timeline import Timeline, bring_in
from ..utils.rewriting import erase_dead, inherit
from .conventions import ReplicaPass, Scalars
from .updates import ShardedUpdates


@dataclass(frozen=True)
class ShardPass(ReplicaPass, LocationsPass):
    """Afterwards each variable whose location is `sharded` is declared as a shard.

    The optimizer works on shards, so the all-reduce of its gradient becomes a reduce-scatter. Other
    ops read an all-gather, which follows each load or, for a resident shard, is scheduled as a load
    would be. A whole weight with sharded state is updated in shards, which are then gathered.
    Optimizer state and accumulators of at most `state-up-to` elements are sharded in any case.
    """

    name = "graph-shard"

    state_up_to: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        if (block := entry_block(module)) is None or self.replicas == 1:
            return
        variables, locations = variables_of(module), dict[str, Location]()
        rules = replace(self.rules, sharded_state=self.state_up_to)
        for symbol, op in variables.items():
            location = rules.of_variable(op.variable_name, shape_of(op.type))
            if location.sharded and not (op.shard or isinstance(op.source, graph.ComputedAttr)):
                locations[symbol] = (
                    location if self.io_tiles else replace(location, load_tiles="compute")
                )
                sharding = Sharding(shape_of(op.type), self.replicas)
                op.shard = graph.ShardAttr(sharding)
                op.type = tensor_type([sharding.length], dtype_of(op.type))
        if not locations:
            return
        gathers = _gather(module, block, locations)
        writes = [op for op in module.walk() if isinstance(op, AssignOp | StoreOp)]
        updates = ShardedUpdates(self.replicas, Scalars(module), gathers)
        on_shards = updates.downstream_of(
            op.result for op, name in gathers.items() if is_optimizer_state(name)
        )
        for op in writes:
            if op.symbol not in locations and op.value not in on_shards:
                updates.keep_whole(op.value)
        for op in writes:
            if op.symbol in locations:
                op.operands[0] = updates.shard(op.value)
            elif op.value in on_shards and UPDATE in op.attributes:
                gather = AllGatherOp(updates.shard(op.value), self.replicas, shape_of(op.value))
                _insert_like(gather, op.value.owner, InsertPoint.before(op))
                op.operands[0] = gather.result
        updates.shard_norms(block)
        erase_dead(module.walk())
        updates.settle()


def _insert_like(new: Operation, old: Operation | Block, point: InsertPoint) -> None:
    assert isinstance(old, Operation)
    inherit(new, old)
    new.attributes.pop(LOCATION, None)
    Rewriter.insert_op(new, point)


def _gather(
    module: ModuleOp, block: Block, locations: Mapping[str, Location]
) -> dict[AllGatherOp, str]:
    """Makes every read and load give a shard. Gives the gathers, each with its variable's name."""
    variables, gathers = variables_of(module), dict[AllGatherOp, str]()
    reads = [
        op for op in module.walk() if isinstance(op, ReadOp | LoadOp) and op.symbol in locations
    ]
    resident = [op for op in reads if isinstance(op, ReadOp) and op.parent is block]
    timeline = Timeline(block)
    readers = timeline.readers(op.result for op in resident if UPDATE not in op.attributes)
    for op in reads:
        variable, location = variables[op.symbol], locations[op.symbol]
        shard = _shard_read(op, variable)
        Rewriter.insert_op(shard, InsertPoint.before(op))
        new: list[AllGatherOp] = []
        for stretch in timeline.stretches(readers.get(op.result, ()), location.gap) or [None]:
            new.append(gather := _gather_of(shard.results[0], variable))
            if stretch:
                bring_in(gather, stretch, op.result, location)
                place(gather, device=placement_of(op).device, micro_batch=None)
            else:
                _insert_like(gather, op, InsertPoint.before(op))
                op.result.replace_all_uses_with(gather.result)
            gather.location = shard.location
        first = placement_of(new[0])
        place(shard, phase=first.phase, slot=first.slot)
        gathers |= dict.fromkeys(new, variable.variable_name)
        Rewriter.erase_op(op)
    return gathers


def _shard_read(op: ReadOp | RowAccessOp, variable: VariableOp) -> Operation:
    new = type(op).create(
        operands=op.operands, result_types=[variable.type], properties=dict(op.properties)
    )
    inherit(new, op)
    new.results[0].name_hint = op.results[0].name_hint
    return new


def _gather_of(shard: SSAValue, variable: VariableOp) -> AllGatherOp:
    assert variable.sharding is not None
    gather = AllGatherOp(shard, variable.sharding.replicas, variable.sharding.whole)
    gather.result.name_hint = shard.name_hint
    return gather
