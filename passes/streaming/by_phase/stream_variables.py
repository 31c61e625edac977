"""Loading and storing the variables that lie on disk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ....dialects.graph import (
    AssignOp,
    Placement,
    ReadOp,
    Slot,
    VariableOp,
    location_of,
    placement_of,
)
from ....support.conventions.location import Location, is_optimizer_state
from ...analysis import AliasAnalysis
from ...analysis.blocks import main_block
from ...analysis.variables import variables_of
from ...base import Pass
from ...needs import PROGRAM, WHOLE_UPDATES
from ...utils.rewriting import apply_once
from ..intervals import direct_users, live_intervals, load_placement, times_of, transfer_placement
from ..patterns import (
    Annotations,
    ForwardValue,
    LiveInterval,
    Reload,
    VariableTransfer,
    make_remote,
)

_Remotes = Mapping[str, tuple[VariableOp, Location]]


@dataclass(frozen=True)
class StreamVariablesPass(Pass):
    """Afterwards each variable with a remote `location` is `remote`, and is loaded and stored.

    Its uses are cut into live intervals wherever two are more than its `gap` phases apart. Each
    interval starts with a load, and a preload is placed one phase early. An assignment has become a
    store. In a loop, a branch or another function, each read is a load.
    """

    name = "graph-stream-variables"
    needs = (*PROGRAM, WHOLE_UPDATES)

    def rewrite(self, module: ModuleOp) -> None:
        located = ((symbol, op, location_of(op)) for symbol, op in variables_of(module).items())
        remotes = {symbol: (op, at) for symbol, op, at in located if at and at.remote}
        if not remotes:
            return
        block = main_block(module)
        versions, redundant = _versions(block, remotes, AliasAnalysis(module))
        if redundant:
            apply_once(module, ForwardValue(redundant))
        apply_once(module, Reload(_intervals(block, versions, remotes)))
        for version in versions:
            block.erase_op(version.read)
        transfers: list[VariableTransfer] = []
        for op in module.walk():
            if isinstance(op, ReadOp | AssignOp) and op.symbol in remotes:
                (variable, location), is_read = remotes[op.symbol], isinstance(op, ReadOp)
                at = transfer_placement(op, location, Slot.COMPUTE if is_read else Slot.STORE)
                at = _in_state_slot(at, variable, Slot.OPTIMIZER if is_read else Slot.STORE)
                transfers.append(VariableTransfer(op, variable, Annotations(op.location, at)))
        make_remote(module, (variable for variable, _ in remotes.values()), transfers)


@dataclass
class _Version:
    """What a variable holds on disk between two writes."""

    read: ReadOp
    written_in: int | None
    overwritten_by: Operation | None = None


def _versions(
    block: Block, remotes: _Remotes, aliases: AliasAnalysis
) -> tuple[list[_Version], dict[Operation, Operation]]:
    """The versions that the block reads from disk, and the reads that are redundant.

    A redundant read is given with the earlier read or assignment that has its value.
    """
    versions, redundant = list[_Version](), dict[Operation, Operation]()
    current: dict[str, _Version] = {}
    writers: dict[str, Operation] = {}
    for op in block.ops:
        if not isinstance(op, ReadOp):
            for access in aliases.accesses(op):
                if access.writes and isinstance(symbol := access.place.root, str):
                    writers[symbol] = op
                    if symbol in current:
                        current.pop(symbol).overwritten_by = op
        elif op.symbol in current:
            redundant[op] = current[op.symbol].read
        elif op.symbol in remotes:
            if isinstance(writer := writers.get(op.symbol), AssignOp):
                redundant[op] = writer
            else:
                current[op.symbol] = _Version(op, writer and placement_of(writer).phase)
                versions.append(current[op.symbol])
    return versions, redundant


def _intervals(block: Block, versions: list[_Version], remotes: _Remotes) -> Iterator[LiveInterval]:
    times = times_of(block)
    users = direct_users(block, {version.read.result for version in versions}, times)
    positions = {op: position for position, op in enumerate(block.ops)}
    for version in versions:
        read, end = version.read, version.overwritten_by
        variable, location = remotes[read.symbol]
        # What is used after the variable has changed must be loaded before that.
        late = [op for op in users[read.result] if end and positions[op] > positions[end]]
        early = users[read.result][: -len(late) or None]
        intervals = live_intervals([*early, end] if end and late else early, times, location.gap)
        for ops in intervals:
            if ops is intervals[-1]:
                ops += late
            at = load_placement(ops, location, version.written_in)
            at = replace(at, device=placement_of(read).device, micro_batch=None)
            load = Annotations(ops[0].location, _in_state_slot(at, variable, Slot.OPTIMIZER))
            yield LiveInterval(read.result, ops, variable, ops[0], load)


def _in_state_slot(at: Placement, variable: VariableOp, slot: Slot) -> Placement:
    """Moves an on-demand transfer of optimizer state to `slot`, as only the optimizer wants it."""
    is_on_demand = at.phase is not None and at.slot is Slot.COMPUTE
    is_state = is_optimizer_state(variable.variable_name)
    return replace(at, slot=slot) if is_on_demand and is_state else at
