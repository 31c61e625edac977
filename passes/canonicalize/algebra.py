"""Identities of elementwise ops."""

from collections.abc import Callable
from math import frexp, inf

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.types import dtype_of, shape_of
from ...support.dtypes import BOOL, is_float
from ..analysis.matching import operand_orders, producer, splat_of


def _forward(op: graph.TensorOp, value: SSAValue, rewriter: PatternRewriter) -> None:
    """Replaces the op by the value, broadcast to the op's shape."""
    rewriter.replace(op, [], [graph.Emitter(rewriter).broadcast(value, shape_of(op.result))])


_NEUTRAL: dict[type[Operation], float] = {
    graph.AddOp: -0.0,  # Adding 0.0 would turn -0.0 into 0.0.
    graph.SubOp: 0,
    graph.MulOp: 1,
    graph.DivOp: 1,
    graph.PowOp: 1,
    graph.MaxOp: -inf,
    graph.MinOp: inf,
    graph.AndOp: -1,
    graph.OrOp: 0,
    graph.XorOp: 0,
    graph.ShiftLeftOp: 0,
    graph.ShiftRightOp: 0,
}
"""The right identity of each op: the operand with which it gives back its left one."""


class DropNeutralOperand(RewritePattern):
    """x * 1 -> x, x - 0 -> x, x & true -> x, and so on"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.BinaryOp, rewriter: PatternRewriter) -> None:
        neutral, dtype = _NEUTRAL.get(type(op)), dtype_of(op.result)
        if neutral is None or (abs(neutral) == inf and not is_float(dtype)):
            return
        for x, other in operand_orders(op):
            constant, wanted = producer(other, graph.ConstantOp), np.array([neutral])
            if constant and constant.value == graph.LiteralAttr.of(wanted.astype(dtype)):
                _forward(op, x, rewriter)
                return


class MultiplyByZero(RewritePattern):
    """x * 0 -> 0, in integers"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MulOp, rewriter: PatternRewriter) -> None:
        if not is_float(dtype_of(op.result)) and 0 in map(splat_of, op.operands):
            _forward(op, graph.Emitter(rewriter).scalar(0, op.result), rewriter)


class CancelNegations(RewritePattern):
    """-(-x) -> x, and ~(~x) -> x"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.NegOp | graph.NotOp, rewriter: PatternRewriter) -> None:
        if inner := producer(op.input, type(op)):
            _forward(op, inner.input, rewriter)


class SimplifySelect(RewritePattern):
    """select(true, x, y) -> x, select(c, x, x) -> x, and select(~c, x, y) -> select(c, y, x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.SelectOp, rewriter: PatternRewriter) -> None:
        if (holds := splat_of(op.condition)) is not None or op.on_true is op.on_false:
            _forward(op, op.on_true if holds else op.on_false, rewriter)
        elif negation := producer(op.condition, graph.NotOp):
            rewriter.replace(op, graph.SelectOp(negation.input, op.on_false, op.on_true))


_MAX_EXPONENT = 13
"""The largest exponent for which every float type holds a power of two and its reciprocal."""


class DivideByPowerOfTwo(RewritePattern):
    """x / 2 ** n -> x * 2 ** -n, in floats"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DivOp, rewriter: PatternRewriter) -> None:
        dtype, divisor = dtype_of(op.result), splat_of(op.rhs)
        if divisor is None or not is_float(dtype):
            return
        mantissa, exponent = frexp(divisor)
        if abs(mantissa) == 0.5 and abs(exponent) <= _MAX_EXPONENT:
            emit = graph.Emitter(rewriter)
            _forward(op, emit(graph.MulOp(op.lhs, emit.scalar(1 / divisor, op.lhs))), rewriter)


def _reciprocal(emit: graph.Emitter, x: SSAValue) -> SSAValue:
    return emit(graph.DivOp(emit.scalar(1, x), x))


_POWERS: dict[float | None, Callable[[graph.Emitter, SSAValue], SSAValue]] = {
    2: lambda emit, x: emit(graph.MulOp(x, x)),
    3: lambda emit, x: emit(graph.MulOp(emit(graph.MulOp(x, x)), x)),
    0.5: lambda emit, x: emit(graph.SqrtOp(x)),
    -0.5: lambda emit, x: _reciprocal(emit, emit(graph.SqrtOp(x))),
    -1: _reciprocal,
}


class ExpandPower(RewritePattern):
    """x ** 2 -> x * x, x ** -0.5 -> 1 / sqrt(x), and so on"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.PowOp, rewriter: PatternRewriter) -> None:
        if expand := _POWERS.get(splat_of(op.rhs)):
            _forward(op, expand(graph.Emitter(rewriter), op.lhs), rewriter)


def is_widening(cast: graph.CastOp) -> bool:
    """Whether the cast keeps every value, and keeps integers and floats what they are."""
    source, target = dtype_of(cast.input), dtype_of(cast.result)
    if source == BOOL:
        return True
    if is_float(source) or is_float(target):
        return is_float(source) and is_float(target) and source.itemsize < target.itemsize
    return np.can_cast(source, target)


class ComposeCasts(RewritePattern):
    """cast(widen(x)) -> cast(x), and x itself if that is of the type already"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.CastOp, rewriter: PatternRewriter) -> None:
        dtype = dtype_of(op.result)
        if dtype_of(op.input) == dtype:
            _forward(op, op.input, rewriter)
        elif (inner := producer(op.input, graph.CastOp)) and is_widening(inner):
            _forward(op, graph.Emitter(rewriter).cast(inner.input, dtype), rewriter)


class DropTrivialReduction(RewritePattern):
    """reduce(x) -> x, if its axes all have size 1"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReduceOp, rewriter: PatternRewriter) -> None:
        if op.result.type == op.input.type:
            _forward(op, op.input, rewriter)


PATTERNS = (
    DropNeutralOperand(),
    MultiplyByZero(),
    CancelNegations(),
    SimplifySelect(),
    DivideByPowerOfTwo(),
    ExpandPower(),
    ComposeCasts(),
    DropTrivialReduction(),
)
