"""The table of batch-axis rules: for each op, the ways in which its work can be cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import exchange, graph
from ...dialects.graph import Combiner
from ...dialects.graph.expr import Expr
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.types import rank_of, shape_of
from ...support.dtypes import Shape
from .matching import known_elements


@dataclass(frozen=True)
class Cut:
    """The op may run on matching parts of these axes. An operand without one is used whole."""

    operands: Sequence[int | None]
    result: int | Combiner
    """The axis on which the parts' results lie side by side, or how they combine into one."""

    scale: Fraction = Fraction(1)
    """How many positions on the result's axis match one on the operand's."""

    counter: int | None = None
    """An index operand that counts along its axis, and so must count from 0 in each part."""


Rule = Callable[[Any], Iterable[Cut]]


def _aligned(operands: Iterable[SSAValue], shape: Shape, axis: int) -> list[int | None]:
    """For operands that broadcast to `shape`, their own number of its axis, unless they repeat."""

    def own(operand: SSAValue) -> int | None:
        at = axis - len(shape) + rank_of(operand)
        return at if at >= 0 and shape_of(operand)[at] == shape[axis] else None

    return [own(operand) for operand in operands]


def _elementwise(op: Operation) -> Iterator[Cut]:
    shape = shape_of(op.results[0])
    return (Cut(_aligned(op.operands, shape, axis), axis) for axis in range(len(shape)))


def _except_along(op: graph.RowOp | graph.NormalizeOp | graph.ConcatOp) -> Iterator[Cut]:
    return (cut for cut in _elementwise(op) if cut.result != op.axis.value.data)


def _reshape(op: graph.ReshapeOp) -> Iterator[Cut]:
    """An example's elements lie as far apart as before, whichever axis that step now falls in."""
    old, new = shape_of(op.input), shape_of(op.result)
    for source, target in product(range(len(old)), range(len(new))):
        yield Cut([source], target, Fraction(prod(old[source + 1 :]), prod(new[target + 1 :])))


def _transpose(op: graph.TransposeOp) -> Iterator[Cut]:
    return (Cut([source], axis) for axis, source in enumerate(op.perm.get_values()))


def _slice(op: graph.SliceOp) -> Iterator[Cut]:
    axes = enumerate(zip(op.ranges, shape_of(op.input), strict=True))
    return (Cut([axis], axis) for axis, (taken, size) in axes if taken == range(size))


def _dynamic_part(op: graph.DynamicPartOp) -> Iterator[Cut]:
    axes = (axis for axis in range(rank_of(op.input)) if axis != op.part_axis)
    return (Cut([*[axis] * (len(op.operands) - 1), None], axis) for axis in axes)


def _reduce(op: graph.ReduceOp) -> Iterator[Cut]:
    for axis in range(rank_of(op.input)):
        yield Cut([axis], op.combiner.data if axis in op.axes.get_values() else axis)


def _leading(count: int) -> Rule:
    """For an op whose own operands and result share their first axes."""
    return lambda op: (Cut([axis] * len(op.operands), axis) for axis in range(count))


def _with_extras(op: graph.EpilogueOp, cuts: Iterable[Cut]) -> Iterator[Cut]:
    for cut in cuts:
        if isinstance(cut.result, int):
            extras = _aligned(op.extra_operands, shape_of(op.result), cut.result)
            yield replace(cut, operands=[*cut.operands, *extras])
        elif op.epilogue is None:
            yield cut


def _matmul(op: graph.MatmulOp) -> Iterator[Cut]:
    def last_two(operand: SSAValue, is_swapped: bool) -> Sequence[int]:
        return range(rank_of(operand))[-2:][:: -1 if is_swapped else 1]

    shape = shape_of(op.result)
    rows, lhs_depth = last_two(op.lhs, bool(op.transpose_lhs))
    rhs_depth, columns = last_two(op.rhs, bool(op.transpose_rhs))
    cuts = [Cut(_aligned(op.operands[:2], shape, axis), axis) for axis in range(len(shape) - 2)]
    cuts += [Cut([rows, None], len(shape) - 2), Cut([None, columns], len(shape) - 1)]
    return _with_extras(op, [*cuts, Cut([lhs_depth, rhs_depth], Combiner.SUM)])


def _attention(op: graph.AttentionOp) -> Iterator[Cut]:
    *batch, _, _ = shape = op.scores_shape
    for axis in range(len(batch)):
        yield Cut(_aligned(op.operands, shape, axis), axis)
    rows = len(batch)
    yield Cut([rank_of(op.query) - 2, None, None, *_aligned(op.extras, shape, rows)], rows)


def _conv(op: graph.ConvOp) -> Iterator[Cut]:
    """A kernel's gradient has the batch as its channels or, if depthwise, as a spatial axis."""
    cuts = [Cut([0, None], 0), Cut([1, 1], Combiner.SUM)]
    if op.window.data[:1] == (graph.Window(),) and shape_of(op.result)[2] == 1:
        cuts.append(Cut([2, 2], Combiner.SUM))
    return _with_extras(op, cuts)


def _counts_along(index: SSAValue, axis: int, size: int) -> bool:
    elements = known_elements(index)
    if elements is None or elements.shape[axis] != size:
        return False
    return bool((np.moveaxis(elements, axis, -1) == np.arange(size)).all())


def _indexed(op: graph.GatherOp | graph.ScatterOp) -> Iterator[Cut]:
    """As for a gather: the operands are the table and the indices, the result the elements."""
    table, first, count = shape_of(op.input), op.axis.value.data, len(op.indices)
    space = broadcast_shapes([shape_of(index) for index in op.indices])
    for axis in (*range(first), *range(first + count, len(table))):
        yield Cut([axis, *[None] * count], axis if axis < first else axis - count + len(space))
    for axis in range(len(space)):
        owns = _aligned(op.indices, space, axis)
        for n, (index, own) in enumerate(zip(op.indices, owns, strict=True)):
            if own is not None and _counts_along(index, own, table[first + n]):
                yield Cut([first + n, *owns], first + axis, counter=1 + n)
        yield Cut([None, *owns], first + axis)


def _scatter(op: graph.ScatterOp) -> Iterator[Cut]:
    for cut in _indexed(op):
        assert isinstance(cut.result, int)
        operands, table = [cut.result, *cut.operands], cut.operands[0]
        if table is not None:
            yield Cut(operands, table, counter=cut.counter and cut.counter + 1)
        elif op.combiner.data == Combiner.SUM:
            yield Cut(operands, Combiner.SUM)


def _whole(_op: Operation) -> Iterable[Cut]:
    return ()


_ELEMENTWISE = (kind for kind in graph.Graph.operations if issubclass(kind, graph.ElementwiseOp))

BATCH_RULES: dict[type[Operation], Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    graph.FusedOp: _elementwise,
    graph.BroadcastOp: _elementwise,
    graph.InitOp: _elementwise,
    exchange.DeviceCopyOp: _elementwise,
    graph.ReshapeOp: _reshape,
    graph.TransposeOp: _transpose,
    graph.SliceOp: _slice,
    graph.ConcatOp: _except_along,
    graph.DynamicSliceOp: _dynamic_part,
    graph.DynamicUpdateOp: _dynamic_part,
    graph.GatherOp: _indexed,
    graph.ScatterOp: _scatter,
    graph.ReduceOp: _reduce,
    graph.ArgReduceOp: _except_along,
    graph.ArgSortOp: _except_along,
    graph.ScanOp: _except_along,
    graph.SoftmaxOp: _except_along,
    graph.NormalizeOp: _except_along,
    graph.MatmulOp: _matmul,
    graph.AttentionOp: _attention,
    graph.ConvOp: _conv,
    graph.PoolOp: lambda op: _with_extras(op, [Cut([0], 0), Cut([1], 1)]),
    graph.UnpoolOp: _leading(2),
    graph.CrossEntropyOp: lambda op: _leading(rank_of(op.labels))(op),
    # These differ from position to position, so a micro-batch takes a slice of the result.
    graph.ConstantOp: _whole,
    graph.IotaOp: _whole,
    graph.RandomOp: _whole,
    graph.PackOp: _whole,
    graph.ReadOp: _whole,
    graph.AssignOp: _whole,
    graph.GradientOp: _whole,
    exchange.HostLoadOp: _whole,
    exchange.HostStoreOp: _whole,
}
"""Loops, branches and transfers have no entry, and run whole."""


COMBINE: dict[Combiner, Callable[[Expr, Expr], Expr]] = {
    Combiner.SUM: Expr.__add__,
    Combiner.MEAN: Expr.__add__,
    Combiner.PROD: Expr.__mul__,
    Combiner.MAX: Expr.maximum,
    Combiner.MIN: Expr.minimum,
}
