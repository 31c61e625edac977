"""Loading and storing the variables that lie on disk."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from ....dialects.graph import (
    LOCATION,
    AssignOp,
    ReadOp,
    Slot,
    VariableOp,
    location_of,
    place,
    placement_of,
)
from ....dialects.transfers import LoadOp, StoreOp
from ....support.location import Location, is_optimizer_state
from ...analysis import AliasAnalysis
from ...analysis.blocks import entry_block
from ...analysis.variables import variables_of
from ...base import Pass
from .timeline import Timeline, load_for, tag


@dataclass(frozen=True)
class StreamVariablesPass(Pass):
    """Afterwards each variable with a remote `location` is `remote`, and is loaded and stored.

    Its uses are cut into stretches wherever two are more than its `gap` phases apart. Each
    stretch starts with a load, which a preload tags one phase early. An assignment has become a
    store. In a loop, a branch or another function, each read is a load.
    """

    name = "graph-stream-variables"

    def rewrite(self, module: ModuleOp) -> None:
        variables = variables_of(module)
        located = ((symbol, location_of(op)) for symbol, op in variables.items())
        locations = {symbol: at for symbol, at in located if at and at.remote}
        if not locations or (block := entry_block(module)) is None:
            return
        versions = _versions(block, locations, AliasAnalysis(module))
        timeline = Timeline(block)
        readers = timeline.readers(version.read.result for version in versions)
        positions = {op: position for position, op in enumerate(block.ops)}
        for version in versions:
            read, end = version.read, version.overwritten_by
            variable, location = variables[read.symbol], locations[read.symbol]
            ops = readers[read.result]
            # What is read after the variable has changed must be loaded before that.
            late = [op for op in ops if end and positions[op] > positions[end]]
            early = ops[: len(ops) - len(late)]
            stretches = timeline.stretches([*early, end] if end and late else early, location.gap)
            for stretch in stretches[-1:]:
                stretch += late
            for stretch in stretches:
                load = load_for(stretch, read.result, variable, location, version.written_in)
                place(load, device=placement_of(read).device, micro_batch=None)
                _schedule_state(load, variable, Slot.OPTIMIZER)
            Rewriter.erase_op(read)
        for op in list(module.walk()):
            if isinstance(op, ReadOp | AssignOp) and op.symbol in locations:
                _transfer_in_place(op, variables[op.symbol], locations[op.symbol])
        for symbol in locations:
            variables[symbol].remote = UnitAttr()
            del variables[symbol].attributes[LOCATION]


@dataclass
class _Version:
    """What a variable holds on disk between two writes."""

    read: ReadOp
    written_in: int | None
    overwritten_by: Operation | None = None


def _versions(
    block: Block, locations: Mapping[str, Location], aliases: AliasAnalysis
) -> list[_Version]:
    """Leaves one read of each version, and none of a value that the block itself has assigned."""
    versions: list[_Version] = []
    current: dict[str, _Version] = {}
    writers: dict[str, Operation] = {}
    for op in list(block.ops):
        if not isinstance(op, ReadOp):
            for access in aliases.accesses(op):
                if access.writes and isinstance(symbol := access.place.root, str):
                    writers[symbol] = op
                    if symbol in current:
                        current.pop(symbol).overwritten_by = op
        elif op.symbol in current:
            Rewriter.replace_op(op, [], current[op.symbol].read.results)
        elif op.symbol in locations:
            if isinstance(writer := writers.get(op.symbol), AssignOp):
                Rewriter.replace_op(op, [], [writer.value])
            else:
                current[op.symbol] = _Version(op, writer and placement_of(writer).phase)
                versions.append(current[op.symbol])
    return versions


def _transfer_in_place(op: ReadOp | AssignOp, variable: VariableOp, location: Location) -> None:
    is_read = isinstance(op, ReadOp)
    transfer = LoadOp(variable) if is_read else StoreOp(op.value, variable)
    tag(transfer, op, location, Slot.COMPUTE if is_read else Slot.STORE)
    _schedule_state(transfer, variable, Slot.OPTIMIZER if is_read else Slot.STORE)
    Rewriter.replace_op(op, transfer)


def _schedule_state(transfer: Operation, variable: VariableOp, slot: Slot) -> None:
    """Only the optimizer wants its state, so on demand that moves in these slots."""
    at = placement_of(transfer)
    is_state = is_optimizer_state(variable.variable_name)
    if is_state and at.phase is not None and at.slot is Slot.COMPUTE:
        place(transfer, slot=slot)
