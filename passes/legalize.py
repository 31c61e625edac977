"""The rewrites that lowering needs in order to be right, whichever passes ran before it."""

from collections.abc import Sequence

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ..dialects.graph import ElementwiseOp, FusedOp
from ..dialects.types import dtype_of
from .decompose_conv import DecomposeConv
from .fuse.body_builder import BodyBuilder
from .fuse.scalar_forms import scalar_results
from .training.expand_random import ExpandRandom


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


LEGALIZING_PATTERNS: Sequence[RewritePattern] = (ExpandRandom(), WrapElementwise(), DecomposeConv())
"""Afterwards all elementwise work is in `graph.fused`, and every convolution's window is plain."""
