"""Starts a phase's preloads before its work, so that the two run side by side.

A schedule may list them after the work, as on a chip whose IO tiles run ahead by themselves. Here
one thread walks the steps, and the disk stays idle until that reaches a start.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from ...dialects.exchange.transfers import LoadOp, MultiOp, RowAccessOp
from ...dialects.graph import CallMarkOp, Slot, place, placement_of
from ...dialects.interfaces import ViewLike
from ...passes.analysis.dependences import Dependences, is_source, phased_block
from ...passes.analysis.levels import is_tile_ir
from ...passes.base import Pass
from ...passes.utils.rewriting import erase_dead
from .legalize import remove_visible_writes

_LEADING, _PRELOAD, _REST = range(3)
"""The order within a phase: what stands before any work, the preloads, and all else."""


@dataclass(frozen=True)
class AdvancePreloadsPass(Pass):
    """Afterwards each load in the `load` slot stands before the work of its phase, if it may.

    Transfers that stood before all that work stay ahead, since the work waits for them. Merged
    exchanges are taken apart. A call counts as one op of work, even when it is inlined, and IR
    without phases is left alone.
    """

    name = "graph-advance-preloads"
    needs = ()

    def rewrite(self, module: ModuleOp) -> None:
        if is_tile_ir(module) or (block := phased_block(module)) is None:
            return
        for op in list(_outside_calls(block)):
            if isinstance(op, MultiOp):
                _take_apart(op)
        if any(isinstance(op, LoadOp) and op.row_index for op in block.ops):
            # IR that is not yet legal might write to an index that a load is about to overtake.
            remove_visible_writes(module)
        phase, part = -1, _LEADING
        priorities: dict[Operation, tuple[int, int]] = {}
        outside = set(_outside_calls(block))
        for op in block.ops:
            at = placement_of(op)
            if op in outside and at.phase is not None and at.phase > phase:
                phase, part = at.phase, _LEADING
            if not (is_source(op) or isinstance(op, ViewLike | RowAccessOp)):
                part = _REST
            priorities[op] = phase, part
            if op in outside and isinstance(op, LoadOp) and at.slot is Slot.LOAD and part == _REST:
                priorities[op] = phase, _PRELOAD
                # It may now open its phase, and must not pass for the end of the one before.
                place(op, phase=phase if phase >= 0 else at.phase)
        Dependences(module, block).sort(priorities)


def _outside_calls(block: Block) -> Iterator[Operation]:
    """The block's ops, with each inlined call standing as just its first mark."""
    depth = 0
    for op in block.ops:
        if depth == 0:
            yield op
        depth += op.depth_change if isinstance(op, CallMarkOp) else 0


def _take_apart(multi: MultiOp) -> None:
    """multi { load a; store b } -> load a; store b"""
    transfers, terminator = multi.transfers, multi.body.block.last_op
    assert terminator is not None
    loaded = list(terminator.operands)
    for op in transfers:
        op.detach()
    Rewriter.replace_op(multi, transfers, loaded)
    erase_dead(transfers)
