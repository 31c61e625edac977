"""Patterns that shorten chains of views, concatenations and broadcasts."""

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, shape_of, size_of
from ..analysis.matching import producer
from ..utils.compose_views import COMPOSING_PATTERNS
from ..utils.rewriting import with_operands


class ComposeSlices(RewritePattern):
    """x[r][s] -> x[r[s]]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.SliceOp, rewriter: PatternRewriter) -> None:
        if inner := producer(op.input, graph.SliceOp):
            pairs = zip(inner.spans, op.spans, strict=True)
            ranges = [r.select(s) for r, s in pairs]
            rewriter.replace(op, graph.SliceOp(inner.input, ranges))


class ReshapeBeforeTranspose(RewritePattern):
    """reshape(transpose(x)) -> transpose(reshape(x)), so that each meets others of its kind"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReshapeOp, rewriter: PatternRewriter) -> None:
        inner = producer(op.input, graph.TransposeOp)
        layout = inner and op.view(inner.view(Layout.dense(shape_of(inner.input))))
        if inner is None or layout is None:
            return
        shape, emit = layout.shape, graph.Emitter(rewriter)
        stepping = (axis for axis in layout.order if shape[axis] != 1)
        order = [axis if size == 1 else next(stepping) for axis, size in enumerate(shape)]
        stored = emit.reshape(inner.input, [shape[axis] for axis in order])
        perm = [order.index(axis) for axis in range(len(shape))]
        rewriter.replace(op, [], [emit.transpose(stored, perm)])


class SliceOneInputOfConcat(RewritePattern):
    """concat(x, y)[r] -> y[r - len(x)], if all of r lies in y"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.SliceOp, rewriter: PatternRewriter) -> None:
        if (concat := producer(op.input, graph.ConcatOp)) is None or not size_of(op.result):
            return
        axis, ranges = concat.axis.value.data, op.spans
        for input in concat.inputs:
            r, size = ranges[axis], shape_of(input)[axis]
            if r.lies_within(0, size):
                rewriter.replace(op, graph.SliceOp(input, ranges))
                return
            ranges[axis] = r.shifted(-size)


class DropEmptyInputsOfConcat(RewritePattern):
    """concat(x, empty, y) -> concat(x, y), and concat(x) -> x"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConcatOp, rewriter: PatternRewriter) -> None:
        kept = [input for input in op.inputs if size_of(input)]
        if len(kept) == 1 or 0 < len(kept) < len(op.inputs):
            rewriter.replace(op, [], [graph.Emitter(rewriter).concat(kept, op.axis.value.data)])


class AbsorbBroadcasts(RewritePattern):
    """f(broadcast(x), y) -> broadcast(f(x, y)), where a splat is the broadcast of a scalar"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ElementwiseOp, rewriter: PatternRewriter) -> None:
        emit = graph.Emitter(rewriter)

        def smallest(x: SSAValue) -> SSAValue:
            if broadcast := producer(x, graph.BroadcastOp):
                return broadcast.input
            constant = producer(x, graph.ConstantOp)
            if constant and constant.value.is_splat and size_of(x) not in (0, 1):
                return emit.constant(constant.value.array(()), dtype_of(x))
            return x

        operands = [smallest(operand) for operand in op.operands]
        if operands != list(op.operands):
            shape = broadcast_shapes([shape_of(operand) for operand in operands])
            result = emit(with_operands(op, operands, shape))
            rewriter.replace(op, [], [emit.broadcast(result, shape_of(op.result))])


PATTERNS = (
    *COMPOSING_PATTERNS,
    ComposeSlices(),
    ReshapeBeforeTranspose(),
    SliceOneInputOfConcat(),
    DropEmptyInputsOfConcat(),
    AbsorbBroadcasts(),
)
