"""Lowering of collectives to starts, for which `tile-insert-waits` later adds the joins."""

from ....dialects import tile
from ....dialects.exchange.collectives import COLLECTIVE_OPS, AllReduceOp, CollectiveOp
from ..function import FunctionLowering, lowers


@lowers(*COLLECTIVE_OPS)
def collective(lowering: FunctionLowering, op: CollectiveOp) -> None:
    steps, source = lowering.steps, lowering[op.input]
    aliasable_operands = [op.input] if isinstance(op, AllReduceOp) else []
    dest = lowering.destination(op.result, aliasable_operands=aliasable_operands)
    if not dest.layout.is_row_major:
        dest = lowering.buffers[op.result] = steps.alloc(dest.shape, dest.dtype)
    if aliasable_operands and not source.layout.is_row_major:
        steps.copy(source, dest)
        source = dest
    memories = steps.operand(steps.row_major(source)), steps.operand(dest)
    steps.add(tile.COLLECTIVE_STARTS[op.KIND](steps.label, *memories, op.replicas.value.data))
