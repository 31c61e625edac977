"""The ops' own verifiers, which run once for all the equal steps of layers and pieces."""

from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import tile
from ..analysis.blocks import blocks_of
from ..analysis.step_keys import step_key

_Holder = ModuleOp | func.FuncOp | tile.RepeatOp
_Step = tile.ComputeSetOp | tile.ViewOp
"""The frequent ops whose verifiers see only types, settings and regions, unless a view moves."""


def verify_ops(op: Operation, verified: set[Hashable]) -> None:
    """`Operation.verify`, less the steps whose structure is among those `verified`."""
    blocks = blocks_of(op)
    if isinstance(op, _Holder) and len(blocks) == 1 and not blocks[0].is_empty:
        for inner in blocks[0].ops:
            verify_ops(inner, verified)
        op.verify(verify_nested_ops=False)
    elif not isinstance(op, _Step) or (isinstance(op, tile.ViewOp) and len(op.operands) != 1):
        op.verify()
    elif (key := (type(op.parent_op()), op.next_op is None, step_key(op))) not in verified:
        op.verify()
        verified.add(key)
