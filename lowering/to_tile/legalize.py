"""The rewrites that lowering needs in order to be right, whichever passes ran before it."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.graph import (
    Combiner,
    DynamicPartOp,
    DynamicUpdateOp,
    ElementwiseOp,
    Emitter,
    FusedOp,
    GatherOp,
    ScatterOp,
)
from ...dialects.graph.expr import positions_of
from ...dialects.types import dtype_of
from ...passes.convolution.decompose import DecomposeConv
from ...passes.training.expand_random import ExpandRandom
from ...passes.utils.body_builder import BodyBuilder
from ...passes.utils.scalar_forms import scalar_results


class WrapElementwise(RewritePattern):
    """f(x, y) -> fused(x, y) { f }"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ElementwiseOp, rewriter: PatternRewriter) -> None:
        emit = BodyBuilder()
        elements = [emit.argument(dtype_of(operand)) for operand in op.operands]
        body = emit.finish(scalar_results(emit, op, elements))
        fused = FusedOp(op.operands, op.result_types, body)
        fused.inplace = op.inplace
        rewriter.replace(op, fused)


class CheckDynamicPart(RewritePattern):
    """dynamic_slice(x, i) -> x[i + iota], and an update likewise, if only a run can check i"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: DynamicPartOp, rewriter: PatternRewriter) -> None:
        if isinstance(op.index.type, IndexType) or op.known_positions is not None:
            return
        indices, axis = [positions_of(op, Emitter(rewriter)).value], op.part_axis
        if isinstance(op, DynamicUpdateOp):
            rewriter.replace(op, ScatterOp(Combiner.REPLACE, op.update, op.input, indices, axis))
        else:
            rewriter.replace(op, GatherOp(op.input, indices, axis))


LEGALIZING_PATTERNS: Sequence[RewritePattern] = (
    ExpandRandom(),
    CheckDynamicPart(),
    WrapElementwise(),
    DecomposeConv(),
)
"""Afterwards all elementwise work is in `graph.fused`, every convolution's window is plain, and
every dynamic slice is a view."""
