"""Recognising normalisation and softmax where they are spelled out as reductions and arithmetic."""

from collections.abc import Callable, Iterator
from functools import partial
from math import copysign, inf, prod

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph import Combiner
from ...dialects.types import shape_of
from ..analysis.matching import operand_orders, producer, scaling_of, splat_of
from .polynomial import computes

_Axes = tuple[int, ...]


def _reduction(value: SSAValue, combiner: Combiner) -> tuple[SSAValue, _Axes] | None:
    """The input and the axes of the reduction that the value is, if they are adjacent."""
    total = scaling[0] if combiner == Combiner.MEAN and (scaling := scaling_of(value)) else value
    if (op := producer(total, graph.ReduceOp)) is None:
        return None
    axes = op.axes.get_values()
    count = prod(shape_of(op.input)[axis] for axis in axes)
    if not axes or not count or axes[-1] - axes[0] != len(axes) - 1:
        return None
    if total is value:
        return (op.input, axes) if op.combiner.data == combiner else None
    is_sum = op.combiner.data == Combiner.SUM
    is_mean = is_sum and isinstance(count, int) and computes(value, [total], {(0,): 1 / count})
    return (op.input, axes) if is_mean else None


def _less_its(combiner: Combiner, value: SSAValue, axes: _Axes) -> SSAValue | None:
    """The `x` of `x - reduce(x)`, if the value is that, with this combiner and these axes."""
    op = producer(value, graph.SubOp)
    return op.lhs if op and _reduction(op.rhs, combiner) == (op.lhs, axes) else None


def _quotients(op: graph.MulOp | graph.DivOp) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each way to read the op as `a / b`, where `a` has the shape of the result."""
    for a, b in operand_orders(op):
        if a.type != op.result.type:
            continue
        if isinstance(op, graph.DivOp):
            yield a, b
        elif (reciprocal := producer(b, graph.DivOp)) and splat_of(reciprocal.lhs) == 1:
            yield a, reciprocal.rhs


def _replace_by_rows(
    op: graph.TensorOp,
    x: SSAValue,
    axes: _Axes,
    build: Callable[[SSAValue, int], graph.TensorOp],
    rewriter: PatternRewriter,
) -> None:
    """Replaces the op by one that works along a single axis, into which `axes` are merged."""
    emit, shape, first, end = graph.Emitter(rewriter), shape_of(x), axes[0], axes[-1] + 1
    rows = emit.reshape(x, (*shape[:first], prod(shape[first:end]), *shape[end:]))
    rewriter.replace(op, [], [emit.reshape(emit(build(rows, first)), shape)])


def _without_epsilon(value: SSAValue) -> tuple[SSAValue, float]:
    if add := producer(value, graph.AddOp):
        for x, other in operand_orders(add):
            if (epsilon := splat_of(other)) is not None and 0 <= epsilon < inf:
                return x, epsilon
    return value, 0


class RecognizeNormalize(RewritePattern):
    """d / sqrt(mean(d * d) + epsilon) -> normalize(d), or of x, centered, if d is x - mean(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MulOp | graph.DivOp, rewriter: PatternRewriter) -> None:
        for d, divisor in _quotients(op):
            if (root := producer(divisor, graph.SqrtOp)) is None:
                continue
            variance, epsilon = _without_epsilon(root.input)
            if (mean := _reduction(variance, Combiner.MEAN)) is None:
                continue
            squares, axes = mean
            if squares.type == d.type and computes(squares, [d], {(0, 0): 1}):
                x = _less_its(Combiner.MEAN, d, axes)
                build = partial(graph.NormalizeOp, epsilon=epsilon, centered=x is not None)
                _replace_by_rows(op, x or d, axes, build, rewriter)
                return


def _summed_exponential(total: SSAValue) -> tuple[graph.ExpOp, _Axes] | None:
    """The `exp` and the axes of `sum(exp(x))`, if the value is that."""
    summed = _reduction(total, Combiner.SUM)
    exp = summed and producer(summed[0], graph.ExpOp)
    return (exp, summed[1]) if summed and exp else None


def _unshifted(x: SSAValue, axes: _Axes) -> SSAValue:
    return _less_its(Combiner.MAX, x, axes) or x


def spelled_softmax(op: graph.MulOp | graph.DivOp) -> tuple[SSAValue, _Axes] | None:
    """The input and the axes of the softmax that the op ends, if it does."""
    for dividend, divisor in _quotients(op):
        if (summed := _summed_exponential(divisor)) and summed[0].result is dividend:
            exp, axes = summed
            return _unshifted(exp.input, axes), axes
    return None


class RecognizeSoftmax(RewritePattern):
    """exp(d) / sum(exp(d)) -> softmax(x), where d is x or x - max(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MulOp | graph.DivOp, rewriter: PatternRewriter) -> None:
        if softmax := spelled_softmax(op):
            _replace_by_rows(op, *softmax, graph.SoftmaxOp, rewriter)


class RecognizeLogSoftmax(RewritePattern):
    """d - log(sum(exp(d))) -> softmax(x) log, where d is x or x - max(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.SubOp, rewriter: PatternRewriter) -> None:
        log = producer(op.rhs, graph.LogOp)
        if log and (summed := _summed_exponential(log.input)) and summed[0].input is op.lhs:
            axes, build = summed[1], partial(graph.SoftmaxOp, log=True)
            _replace_by_rows(op, _unshifted(op.lhs, axes), axes, build, rewriter)


class AbsorbLogarithm(RewritePattern):
    """log(softmax(x)) -> softmax(x) log"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.LogOp, rewriter: PatternRewriter) -> None:
        softmax = producer(op.input, graph.SoftmaxOp)
        if softmax and not softmax.log and not softmax.safe:
            rewriter.replace(op, graph.SoftmaxOp(softmax.input, softmax.row_axis, log=True))


class RecognizeSafeSoftmax(RewritePattern):
    """select(p != p, 0, p) -> softmax(x) safe, where p is softmax(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.SelectOp, rewriter: PatternRewriter) -> None:
        p, fill = op.on_false, splat_of(op.on_true)
        softmax, test = producer(p, graph.SoftmaxOp), producer(op.condition, graph.CompareOp)
        if softmax is None or test is None or p.type != op.result.type:
            return
        finds_nan = test.predicate.data == graph.Predicate.NE and test.lhs is test.rhs is p
        if finds_nan and fill is not None and fill == 0 and copysign(1, fill) > 0:
            is_log = softmax.log is not None
            rewriter.replace(
                op, graph.SoftmaxOp(softmax.input, softmax.row_axis, is_log, safe=True)
            )


PATTERNS = (
    RecognizeNormalize(),
    RecognizeSoftmax(),
    RecognizeLogSoftmax(),
    AbsorbLogarithm(),
    RecognizeSafeSoftmax(),
)
