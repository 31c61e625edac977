"""The patterns that merge a view with the view before it, for canonicalization and for fusion."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.strided import Layout
from ...dialects.types import shape_of
from ..analysis.matching import producer
from .rewriting import with_operands


class ViewToReshape(RewritePattern):
    """view(x) -> reshape(x), or just x, if it keeps every element in its order"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ViewOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, graph.ReshapeOp):
            is_redundant = op.result.type == op.input.type
        else:
            before, after = Layout.dense(shape_of(op.input)), Layout.dense(shape_of(op.result))
            is_redundant = before.size == after.size and op.view(before) == after
        if is_redundant:
            reshaped = graph.Emitter(rewriter).reshape(op.input, shape_of(op.result))
            rewriter.replace(op, [], [reshaped])


class ComposeShapeChanges(RewritePattern):
    """reshape(reshape(x)) -> reshape(x), and broadcast(broadcast(x)) -> broadcast(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.ReshapeOp | graph.BroadcastOp, rewriter: PatternRewriter
    ) -> None:
        if inner := producer(op.input, type(op)):
            rewriter.replace(op, with_operands(op, [inner.input]))


class ComposeTransposes(RewritePattern):
    """transpose(transpose(x, p), q) -> transpose(x, p[q])"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.TransposeOp, rewriter: PatternRewriter) -> None:
        if inner := producer(op.input, graph.TransposeOp):
            p, q = inner.perm.get_values(), op.perm.get_values()
            rewriter.replace(op, graph.TransposeOp(inner.input, [p[axis] for axis in q]))


COMPOSING_PATTERNS = (ViewToReshape(), ComposeShapeChanges(), ComposeTransposes())
