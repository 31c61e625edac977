"""Conditional loops with a bound on their trips, as counted loops, which can keep a tape."""

from xdsl.dialects import scf, tensor
from xdsl.ir import Block, BlockArgument, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects import graph
from ....support.dims import Size, greatest, upper
from ...analysis.blocks import counts_trips, index_op
from ...analysis.matching import known_elements
from ...utils.rewriting import inherit

MAX_GUARDED = 1 << 16
"""The most iterations of a loop that may end early in training. Each has a row on the tape."""


def _bound(loop: scf.WhileOp, condition: SSAValue) -> "Size | None":
    """The size `n`, if the condition implies `counter < n` for a counter of the loop's trips."""
    op, after = condition.owner, loop.after_region.block
    if isinstance(op, tensor.ExtractOp | graph.ReshapeOp | graph.AndOp):
        bounds = (_bound(loop, operand) for operand in op.operands)
        return min((n for n in bounds if n is not None), key=upper, default=None)
    if not isinstance(op, graph.CompareOp) or op.predicate.data != graph.Predicate.LT:
        return None
    counter, limit = op.operands
    if not isinstance(counter, BlockArgument) or counter.block is not loop.before_region.block:
        return None
    n, end = counter.index, after.last_op
    if end is None or not counts_trips(loop.arguments[n], after.args[n], end.operands[n]):
        return None
    if isinstance(limit.owner, graph.SizesOp):
        return limit.owner.sizes.data[0]
    return None if (elements := known_elements(limit)) is None else int(elements.item())


class GuardTrips(RewritePattern):
    """while (i < n and c) f -> for n trips { if (i < n and c) f }"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: scf.WhileOp, rewriter: PatternRewriter) -> None:
        before, after = op.before_region.block, op.after_region.block
        test = before.last_op
        if not isinstance(test, scf.ConditionOp) or tuple(test.args) != before.args:
            return
        if (count := _bound(op, test.condition)) is None or upper(count) > MAX_GUARDED:
            return
        # Once the test has failed, nothing changes, and so it fails in all later trips.
        for inner, outer in zip(after.args, before.args, strict=True):
            inner.replace_all_uses_with(outer)
            after.erase_arg(inner)
        skipped = Region(Block([scf.YieldOp(*before.args)]))
        taken = rewriter.move_region_contents_to_new_regions(op.after_region)
        guard = scf.IfOp(test.condition, op.result_types, taken, skipped)
        rewriter.replace(test, [guard, scf.YieldOp(*guard.results)], [])
        start, stop, step = (index_op(n) for n in (0, greatest(count, 0), 1))
        before.insert_arg(start.result.type, 0)
        body = rewriter.move_region_contents_to_new_regions(op.before_region)
        loop = scf.ForOp(start, stop, step, op.arguments, body)
        for new in (guard, start, stop, step, loop):
            inherit(new, op)
        rewriter.replace(op, [start, stop, step, loop])
