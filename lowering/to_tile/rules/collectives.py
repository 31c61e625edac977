"""Lowering of collectives to starts, and the placing of their joins."""

from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from ....dialects import tile
from ....dialects.collectives import COLLECTIVE_OPS, AllReduceOp, CollectiveOp
from ....passes.analysis import AliasAnalysis
from ....passes.analysis.collectives import UnderWay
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


def insert_joins(block: Block, aliases: AliasAnalysis) -> None:
    """Waits for a collective when its memory is first needed, or else at the end of the block."""
    under_way = UnderWay(aliases)

    def join(count: int, point: InsertPoint) -> None:
        if count:
            Rewriter.insert_op(tile.JoinOp(under_way.finish(count)), point)

    for op in list(block.ops):
        is_last = op.has_trait(IsTerminator)
        join(len(under_way) if is_last else under_way.blocking(op), InsertPoint.before(op))
        if isinstance(op, tile.StartCollectiveOp):
            under_way.start(op)
        elif isinstance(op, tile.RepeatOp | tile.IfOp):
            for inner in (inner for region in op.regions for inner in region.blocks):
                insert_joins(inner, aliases)
    join(len(under_way), InsertPoint.at_end(block))
