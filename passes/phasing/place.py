"""Giving the ops that nobody placed the phase and the device of their neighbours."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.traits import IsTerminator

from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import ReadOp, VariableAccessOp, place, placement_of
from ...dialects.module import functions_of
from ..analysis.blocks import inputs_of
from ..base import Pass

_Neighbours = Mapping[Operation, list[Operation]]


@dataclass(frozen=True)
class PlacePass(Pass):
    """Afterwards each op has a phase and a device, if any op that it is connected to has one.

    An op takes them from the nearest placed op in the dataflow, but never through a device copy.
    At equal distance producers come before users; of producers the highest number wins, and of
    users the lowest. A variable lives on the lowest device that uses it.
    """

    name = "graph-place"

    def rewrite(self, module: ModuleOp) -> None:
        for function in functions_of(module):
            _place_block(function.body.block)


def _place_block(block: Block) -> None:
    ops = [op for op in block.ops if not (op.has_trait(IsTerminator) or _is_copy(op))]
    phases = _stated(ops, lambda op: placement_of(op).phase)
    devices = _stated(ops, lambda op: placement_of(op).device)
    if not phases and not devices:
        return
    producers: dict[Operation, list[Operation]] = {op: [] for op in ops}
    users: dict[Operation, list[Operation]] = {op: [] for op in ops}
    for op in ops:
        for owner in (value.owner for value in inputs_of(op)):
            if isinstance(owner, Operation) and owner in users:
                producers[op].append(owner)
                users[owner].append(op)
    phases, inferred = _spread(phases, producers, users), _spread(devices, producers, users)
    devices = inferred | _homes(ops, inferred, users) | devices
    for op in ops:
        place(op, phase=phases.get(op), device=devices.get(op))


def _is_copy(op: Operation) -> bool:
    return isinstance(op, DeviceCopyOp)


def _stated(
    ops: Iterable[Operation], part: Callable[[Operation], int | None]
) -> dict[Operation, int]:
    return {op: number for op in ops if (number := part(op)) is not None}


def _spread(
    stated: Mapping[Operation, int], producers: _Neighbours, users: _Neighbours
) -> dict[Operation, int]:
    """Breadth first, from all the placed ops at once."""
    known, front = dict(stated), dict(stated)
    while front:
        reached = {n for op in front for n in (*producers[op], *users[op]) if n not in known}
        nearer, front = front, dict[Operation, int]()
        for op in reached:
            made_by = [nearer[other] for other in producers[op] if other in nearer]
            used_by = [nearer[other] for other in users[op] if other in nearer]
            front[op] = max(made_by) if made_by else min(used_by)
        known |= front
    return known


def _homes(
    ops: Sequence[Operation], devices: Mapping[Operation, int], users: _Neighbours
) -> dict[Operation, int]:
    """The device of each read and assignment of a variable."""
    wanted: dict[str, list[int]] = defaultdict(list)
    for op in ops:
        if isinstance(op, ReadOp):
            wanted[op.symbol] += [devices[user] for user in users[op] if user in devices]
    accesses = (op for op in ops if isinstance(op, VariableAccessOp) and wanted[op.symbol])
    return {op: min(wanted[op.symbol]) for op in accesses}
