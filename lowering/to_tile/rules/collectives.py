"""Lowering of collectives to starts, for which `tile-insert-waits` later adds the joins."""

from ....dialects import tile
from ....dialects.collectives import COLLECTIVE_OPS, AllReduceOp, CollectiveOp
from ..function import FunctionLowering, lowers


@lowers(*COLLECTIVE_OPS)
def collective(lowering: FunctionLowering, op: CollectiveOp) -> None:
    steps, source = lowering.steps, lowering[op.input]
    aliasable_operands = [op.input] if isinstance(op, AllReduceOp) else []
    home = lowering.home(op.result, aliasable_operands=aliasable_operands)
    if not home.layout.is_row_major:
        home = lowering.buffers[op.result] = steps.alloc(home.shape, home.dtype)
    if aliasable_operands and not source.layout.is_row_major:
        steps.copy(source, home)
        source = home
    memories = steps.operand(steps.row_major(source)), steps.operand(home)
    steps.add(tile.COLLECTIVE_STARTS[op.KIND](steps.label, *memories, op.replicas.value.data))
