"""Software pipelining: one micro-batch's transfers run beside another's work."""

from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects.exchange.transfers import IoCopyOp, LoadOp, StoreOp
from ...dialects.graph import Slot, micro_batch_of, placement_of
from ..analysis.blocks import main_block
from ..analysis.dependences import Dependences
from ..base import Pass
from ..needs import MICRO_BATCHES, PROGRAM

_ROUNDS = {
    "io": {"compute": 0, "load": 1, "copy in": 1, "copy out": 0, "store": 0},
    "compute": {"compute": 0, "copy in": 1, "copy out": 0, "store": 0, "load": 2},
}
"""The groups of ops in one round, in order, each with the micro-batches by which it runs ahead."""


@dataclass(frozen=True)
class OverlapTransfersPass(Pass):
    """Afterwards the on-demand transfers of each micro-batch stand beside its neighbours' work.

    A micro-batch has loads L, copies in I, compute C, copies out O and stores S. With `on=io` the
    order is `L(0) I(0)`, and then `C(b) L(b+1) I(b+1) O(b) S(b)` for each b. With `on=compute` it
    is `L(0) I(0) L(1)`, and then `C(b) I(b+1) O(b) S(b) L(b+2)`.
    """

    name = "graph-overlap-transfers"
    needs = (*PROGRAM, MICRO_BATCHES)

    on: Literal["io", "compute"] = "io"

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        dependences, leads = Dependences(module, block), _ROUNDS[self.on]
        priorities: dict[Operation, tuple[int, int, int]] = {}
        first = -1 - max(leads.values())
        for segment, ops in enumerate(_segments(dependences.ops)):
            for op in ops:
                if (number := _pipelined_micro_batch(op)) is None:
                    priorities[op] = segment, first, 0
                else:
                    group = _group_of(op)
                    priorities[op] = segment, number - leads[group], list(leads).index(group)
        dependences.sort(priorities)


def _pipelined_micro_batch(op: Operation) -> int | None:
    """The op's micro-batch, unless the phase schedule has put it in a slot apart from the work."""
    return micro_batch_of(op) if placement_of(op).slot in (None, Slot.COMPUTE) else None


def _segments(ops: list[Operation]) -> list[list[Operation]]:
    """The ops, cut before and after each series of ascending micro-batches in one phase."""
    segments: list[list[Operation]] = []
    between: list[Operation] = []
    phase, previous = None, None
    for op in ops:
        if (number := _pipelined_micro_batch(op)) is None:
            between.append(op)
            continue
        if previous is None or number < previous or placement_of(op).phase != phase:
            segments += between, []
            between = []
        segments[-1] += *between, op
        between, phase, previous = [], placement_of(op).phase, number
    return [*segments, between]


def _group_of(op: Operation) -> str:
    if isinstance(op, IoCopyOp):
        return "copy in" if isinstance(op.input.owner, LoadOp) else "copy out"
    if isinstance(op, LoadOp | StoreOp):
        return "load" if isinstance(op, LoadOp) else "store"
    return "compute"
