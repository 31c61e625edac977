"""Giving the ops that nobody placed the phase and the device of their neighbours."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import ReadOp, VariableAccessOp, placement_of
from ...dialects.module import functions_of
from ..analysis.blocks import without_terminator
from ..analysis.dependences import producers_of
from ..base import Pass
from ..utils.rewriting import apply_once
from .patterns import AssignPhase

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
            if choices := _infer_placements(function.body.block):
                apply_once(function, AssignPhase(choices))


def _infer_placements(block: Block) -> dict[Operation, tuple[int | None, int | None]]:
    """The phase and the device of each op, unless no op states either."""
    ops = [op for op in without_terminator(block) if not isinstance(op, DeviceCopyOp)]
    phases = {op: n for op in ops if (n := placement_of(op).phase) is not None}
    stated = {op: n for op in ops if (n := placement_of(op).device) is not None}
    if not phases and not stated:
        return {}
    users: dict[Operation, list[Operation]] = {op: [] for op in ops}
    producers = {op: [other for other in producers_of(op) if other in users] for op in ops}
    for op in ops:
        for producer in producers[op]:
            users[producer].append(op)
    phases, devices = _propagate(phases, producers, users), _propagate(stated, producers, users)
    used_on: dict[str, list[int]] = defaultdict(list)
    for op in ops:
        if isinstance(op, ReadOp):
            used_on[op.symbol] += [devices[user] for user in users[op] if user in devices]
    for op in ops:
        if isinstance(op, VariableAccessOp) and used_on[op.symbol] and op not in stated:
            devices[op] = min(used_on[op.symbol])
    return {op: (phases.get(op), devices.get(op)) for op in ops}


def _propagate(
    stated: Mapping[Operation, int], producers: _Neighbours, users: _Neighbours
) -> dict[Operation, int]:
    """The number of each op's nearest placed op, by a breadth-first search from all at once."""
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
