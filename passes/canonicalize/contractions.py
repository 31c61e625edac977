"""Patterns that absorb work on its operands into a matmul or a convolution."""

from dataclasses import replace

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.types import dtype_of, shape_of
from ...support.dtypes import BOOL, FLOAT32, FLOAT64, accumulator, is_float
from ..analysis.matching import (
    are_placed_together,
    origin_of,
    producer,
    scaling_of,
    splat_of,
    untransposed,
)
from ..utils.rewriting import with_operands
from .algebra import is_widening
from .gelu import spelled_gelu

_MAX_MOVED_SCALE = 2.0**16
"""The limit on a scale that moves. A larger or smaller one may be keeping the products in range."""


class AbsorbTranspose(RewritePattern):
    """matmul(x, transpose(y)) -> matmul(x, y) transpose_rhs, and likewise on the left"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        for position, flag in enumerate(("transpose_lhs", "transpose_rhs")):
            if matrices := untransposed(op.operands[position]):
                op.operands[position] = matrices
                if op.properties.pop(flag, None) is None:
                    op.properties[flag] = UnitAttr()
                rewriter.notify_op_modified(op)


class AbsorbWideningCast(RewritePattern):
    """matmul(x, widen(w)) -> matmul(x, w), and likewise conv, so that w stays narrow"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ContractionOp, rewriter: PatternRewriter) -> None:
        cast = producer(op.operands[1], graph.CastOp)
        if cast is None or not is_widening(cast) or (narrow := dtype_of(cast.input)) == BOOL:
            return
        if accumulator(narrow) == op.working_dtype:
            op.operands[1] = cast.input
            rewriter.notify_op_modified(op)


def _narrow_weight(value: SSAValue) -> SSAValue | None:
    """The view of a 16-bit variable that the value widens to f32, if it is such a cast."""
    cast = producer(value, graph.CastOp)
    if cast is None or dtype_of(value) != FLOAT32 or not is_widening(cast):
        return None
    is_stored = isinstance(origin_of(value).owner, graph.ReadOp)
    return cast.input if is_stored and is_float(dtype_of(cast.input)) else None


class WidenWeightLast(RewritePattern):
    """view(widen(w)) -> widen(view(w)), widen(w)[i] -> widen(w[i]), and widen(w) @ x -> w @ x"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.ViewOp | graph.GatherOp | graph.MatmulOp, rewriter: PatternRewriter
    ) -> None:
        if isinstance(op, graph.BroadcastOp) or (weight := _narrow_weight(op.operands[0])) is None:
            return
        if isinstance(op, graph.MatmulOp):
            op.operands[0] = weight
            rewriter.notify_op_modified(op)
            return
        if isinstance(op, graph.GatherOp):
            narrow = graph.GatherOp(weight, op.indices, op.axis.value.data)
        else:
            narrow = with_operands(op, [weight])
        rewriter.replace(op, [narrow, graph.CastOp(narrow.result, FLOAT32)])


class AbsorbZeroPadding(RewritePattern):
    """conv(concat(0, x, 0), w) -> conv(x, w) with more padding"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        concat = producer(op.input, graph.ConcatOp)
        if concat is None or (axis := concat.axis.value.data) < 2:
            return
        windows, sizes = list(op.window.data), [shape_of(x)[axis] for x in concat.inputs]
        window = windows[axis - 2]
        kept = [n for n, x in enumerate(concat.inputs) if splat_of(x) != 0]
        if len(kept) != 1 or not window.is_plain:
            return
        pad = (window.pad[0] + sum(sizes[: kept[0]]), window.pad[1] + sum(sizes[kept[0] + 1 :]))
        windows[axis - 2] = replace(window, pad=pad)
        op.operands[0], op.window = concat.inputs[kept[0]], graph.WindowAttr(tuple(windows))
        rewriter.notify_op_modified(op)


def _unscaled(emit: graph.Emitter, value: SSAValue, user: Operation) -> tuple[SSAValue, float]:
    """The value without the scale that it has below its views, and that scale."""
    views: list[graph.ViewOp] = []
    source = value
    while source.has_one_use() and (view := producer(source, graph.ViewOp)):
        views.append(view)
        source = view.input
    if not source.has_one_use() or (scaling := scaling_of(source)) is None:
        return value, 1
    unscaled, scale = scaling
    is_near = isinstance(source.owner, Operation) and are_placed_together(source.owner, user)
    if not is_near or scale == 1 or not 1 / _MAX_MOVED_SCALE <= abs(scale) <= _MAX_MOVED_SCALE:
        return value, 1
    if not views and producer(unscaled, graph.MatmulOp) and unscaled.has_one_use():
        # It is that product's epilogue already, on what may be far fewer elements.
        return value, 1
    if spelled_gelu(source):
        # Without its factor of a half, `graph-recognize` would not know it.
        return value, 1
    for view in reversed(views):
        unscaled = emit(with_operands(view, [unscaled]))
    return unscaled, scale


class ScaleAfterMatmul(RewritePattern):
    """matmul(view(x * s), view(y * t)) -> matmul(view(x), view(y)) * (s * t), for an epilogue"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        if op.epilogue or dtype_of(op.result) not in (FLOAT32, FLOAT64):
            return
        emit = graph.Emitter(rewriter)
        (lhs, s), (rhs, t) = (_unscaled(emit, operand, op) for operand in op.operands)
        if (s, t) != (1, 1):
            product = emit(with_operands(op, [lhs, rhs]))
            rewriter.replace(op, graph.MulOp(product, emit.scalar(s * t, product)))


PATTERNS = (
    AbsorbTranspose(),
    AbsorbWideningCast(),
    WidenWeightLast(),
    AbsorbZeroPadding(),
    ScaleAfterMatmul(),
)
