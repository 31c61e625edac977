"""Starting a phase's preloads before its work, so that the two run side by side.

A schedule may list them after the work, as on a chip whose IO tiles run ahead by themselves. Here
one thread walks the steps, and the disk stays idle until that reaches a start.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ...dialects.graph import Slot, placement_of
from ...dialects.interfaces import ViewLike
from ...dialects.transfers import LoadOp, MultiOp, RowAccessOp
from ...passes.analysis.dependences import Dependences, is_source, phased_block

_LEADING, _PRELOAD, _REST = range(3)


def advance_preloads(module: ModuleOp) -> None:
    """Transfers that stand before all work stay ahead, since that work waits for them."""
    if (block := phased_block(module)) is None:
        return
    for op in list(block.ops):
        if isinstance(op, MultiOp):
            _take_apart(op)
    dependences, phase, part = Dependences(module, block), -1, _LEADING
    wishes: dict[Operation, tuple[int, int]] = {}
    for op in dependences.ops:
        at = placement_of(op)
        if at.phase is not None and at.phase > phase:
            phase, part = at.phase, _LEADING
        if not (is_source(op) or isinstance(op, ViewLike | RowAccessOp)):
            part = _REST
        is_preload = isinstance(op, LoadOp) and at.slot is Slot.LOAD and part == _REST
        wishes[op] = phase, _PRELOAD if is_preload else part
    dependences.sort(wishes)


def _take_apart(multi: MultiOp) -> None:
    transfers, terminator = multi.transfers, multi.body.block.last_op
    assert terminator is not None
    loaded = list(terminator.operands)
    for op in transfers:
        op.detach()
    Rewriter.replace_op(multi, transfers, loaded)
