"""Reductions, running sums and softmax."""

from collections.abc import Callable, Sequence
from math import inf, prod

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.expr import Expr
from ....dialects.reference.semantics import identity_of
from ....support.dims import Span
from ....support.dtypes import BOOL, DTYPES, FLOAT64, INT64, is_float
from ..node import Node
from ..rules import rule
from .elementwise import root
from .shape import as_matrix

Reducer = Callable[[Expr, Sequence[int]], Expr]


def mean(x: Expr, axes: Sequence[int]) -> Expr:
    if is_float(x.dtype):
        return x.reduce(Combiner.MEAN, axes)
    return x.cast(INT64).sum(axes) / prod(x.shape[axis] for axis in axes)


def _extreme(combiner: Combiner) -> Reducer:
    return lambda x, axes: (x.cast(DTYPES["ui8"]) if x.dtype == BOOL else x).reduce(combiner, axes)


def _in_floats(reduction: Reducer) -> Reducer:
    return lambda x, axes: reduction(x.widen() if is_float(x.dtype) else x.cast(FLOAT64), axes)


def _log_sum_exp(x: Expr, axes: Sequence[int]) -> Expr:
    peak = x.reduce(Combiner.MAX, axes)
    peak = peak.where(abs(peak) < inf, 0)
    return (x - peak).apply(graph.ExpOp).sum(axes).apply(graph.LogOp) + peak


_REDUCTIONS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: abs(x).sum(axes),
    "ReduceL2": _in_floats(lambda x, axes: root((x * x).sum(axes), 2)),
    "ReduceLogSum": _in_floats(lambda x, axes: x.sum(axes).apply(graph.LogOp)),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": _extreme(Combiner.MAX),
    "ReduceMean": mean,
    "ReduceMin": _extreme(Combiner.MIN),
    "ReduceProd": lambda x, axes: x.reduce(Combiner.PROD, axes),
    "ReduceSum": Expr.sum,
    "ReduceSumSquare": lambda x, axes: ((wide := x.widen()) * wide).sum(axes),
}


@rule(*_REDUCTIONS)
def reduce(node: Node, x: Expr, _axes: Expr | None = None) -> Expr:
    axes = sorted({x.axis(axis) for axis in node.integers("axes", [])})
    if not axes and not node.flag("noop_with_empty_axes"):
        axes = range(x.rank)
    y = _REDUCTIONS[node.proto.op_type](x, axes).cast(x.dtype)
    return y if node.flag("keepdims") else y.squeeze(axes)


@rule("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Expr) -> Expr:
    combiner = Combiner.MAX if node.proto.op_type == "ArgMax" else Combiner.MIN
    axis = x.axis(node.integer("axis"))
    y = x.wrap(graph.ArgReduceOp(combiner, x.value, axis, node.flag("select_last_index")))
    return y if node.flag("keepdims") else y.squeeze([axis])


@rule("CumSum", "CumProd")
def cumulate(node: Node, x: Expr, _axis: Expr) -> Expr:
    combiner = Combiner.SUM if node.proto.op_type == "CumSum" else Combiner.PROD
    axis = x.axis(node.single("axis"))
    x = x.flip(axis) if node.flag("reverse") else x
    if node.flag("exclusive"):
        first = x.like(identity_of(combiner, x.dtype))
        x = x.pad(axis, (1, 0), first).slice({axis: Span(0, x.shape[axis])})
    y = x.wrap(graph.ScanOp(combiner, x.value, axis))
    return y.flip(axis) if node.flag("reverse") else y


def _hardmax(x: Expr, axis: int) -> Expr:
    peak = x.wrap(graph.ArgReduceOp(Combiner.MAX, x.value, axis))
    return x.positions(axis).eq(peak).cast(x.dtype)


_ROW_OPS: dict[str, Callable[[Expr, int], Expr]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": lambda x, axis: x.wrap(graph.SoftmaxOp(x.value, axis, log=True)),
    "Softmax": lambda x, axis: x.wrap(graph.SoftmaxOp(x.value, axis)),
}


@rule(*_ROW_OPS)
def softmax(node: Node, x: Expr) -> Expr:
    of_rows, axis = _ROW_OPS[node.proto.op_type], x.axis(node.integer("axis"))
    if node.version >= 13 or axis == x.rank - 1:
        return of_rows(x, axis)
    # Earlier versions take all the later axes along.
    return of_rows(as_matrix(x, axis), 1).reshape(*x.shape)
