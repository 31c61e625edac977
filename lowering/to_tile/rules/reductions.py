"""Lowering of reductions. A long one takes two steps, so that all cores have work.

How a sum is split depends on shapes alone, so the number of threads changes no bit of it.
"""

from math import isqrt

from xdsl.dialects import arith

from ....dialects import graph, tile
from ....dialects.dims import DimsAttr
from ....dialects.strided import Layout, merge_axes
from ....dialects.types import shape_of, size_of
from ....passes.utils.body_builder import BodyBuilder
from ....support.dims import Dim, Size, upper
from ....support.dtypes import INT64, is_float, widened
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering, lowers
from .nests import map_elements

_LONG_SUM = 1 << 16
"""The length from which a reduction to a few results takes two steps."""

_FEW_RESULTS = 32
_MANY_ROWS = 256
_LEAST_PART = 4096

OPEN_PARTS = 16
"""The most equal parts of an open axis. Each costs a partial result, however short the axis is."""

_SUM = graph.CombinerAttr(graph.Combiner.SUM)


@lowers(graph.ReduceOp)
def reduce(lowering: FunctionLowering, op: graph.ReduceOp) -> None:
    if op.result in lowering.buffers or _both_extremes(lowering, op):
        return
    steps, source, axes = lowering.steps, lowering[op.input], op.axes.get_values()
    dest = lowering.destination(op.result, source.layout.order)
    if dest.layout.size == 0:
        return
    kept = [axis for axis in source.layout.order if axis not in axes]
    (along,) = merge_axes([source.layout.select([a for a in source.layout.order if a in axes])])
    across, dest = merge_leading([source.select(kept), dest.select(kept)], len(kept))
    strides = across.layout.strides + (along.strides or (0,))
    source = source.viewed(Layout(across.shape + (along.shape or (1,)), strides, along.offset))
    rank, length = len(dest.shape), upper(along.size)
    # A sum down columns would otherwise take a few bytes at a time from all over memory.
    is_down = source.layout.inner_axis == rank - 1 and length >= _MANY_ROWS
    is_long = length > _LONG_SUM and upper(dest.layout.size) < _FEW_RESULTS
    is_split = is_long or (is_down and upper(source.layout.size) > _LONG_SUM)
    parts, rest = _parts(source.shape[rank], isqrt(length)) if is_split else (1, 0)
    if rest and op.combiner.data == graph.Combiner.MEAN:
        # Unequal parts would weigh alike in a mean of means.
        sums = steps.alloc(dest.shape, widened(source.dtype))
        _reduce(steps, _partial_results(steps, source, rank, parts, rest, _SUM), sums, _SUM)
        _divide(steps, sums, along.size, dest)
        return
    if parts != 1:
        source = _partial_results(steps, source, rank, parts, rest, op.combiner)
    _reduce(steps, source, dest, op.combiner)


def _both_extremes(lowering: FunctionLowering, op: graph.ReduceOp) -> bool:
    """Lowers the minimum of a whole tensor together with its maximum, if that comes next.

    Dynamic quantisation asks for the two.
    """
    steps, source, other = lowering.steps, lowering[op.input], op.next_op
    while isinstance(other, graph.ViewOp | graph.ConstantOp):
        other = other.next_op
    if not isinstance(other, graph.ReduceOp) or other.input is not op.input or steps.is_for_chip:
        return False
    is_pair = (op.combiner.data, other.combiner.data) == (graph.Combiner.MIN, graph.Combiner.MAX)
    is_whole = size_of(op.result) == size_of(other.result) == 1
    vector = source.select(source.layout.order).reshape((source.layout.size,))
    parts = min(upper(source.layout.size) // _LEAST_PART, OPEN_PARTS)
    if not (is_pair and is_whole and is_float(source.dtype) and vector and parts):
        return False
    partial = [steps.alloc((parts,), source.dtype) for _ in range(2)]
    steps.compute(tile.ExtremesOp, [vector], partial)
    for each, values in zip((op, other), partial, strict=True):
        dest = lowering.buffers[each.result] = steps.alloc(shape_of(each.result), source.dtype)
        _reduce(steps, values, dest.select([]), each.combiner)
    return True


def _reduce(steps: StepBuilder, source: Buffer, dest: Buffer, combiner: graph.CombinerAttr) -> None:
    steps.compute(tile.ReduceOp, [source], [dest], {"combiner": combiner})


def _parts(size: Size, most: int) -> tuple[Size, Size]:
    """The number of equal parts for an axis, which is at most `most`, and what they leave over."""
    if upper(size) <= most:
        return size, 0
    if isinstance(size, Dim):
        return (count := min(most, OPEN_PARTS)), size % count
    return next(count for count in range(most, 0, -1) if size % count == 0), 0


def in_parts(whole: Buffer, axis: int, count: Size, length: Size) -> Buffer:
    """The start of an axis as `count` parts of `length`, which a new first axis numbers."""
    part = whole.layout.slice(axis, 0, length)
    step = length * whole.layout.strides[axis]
    return whole.viewed(Layout((count, *part.shape), (step, *part.strides), part.offset))


def _partial_results(
    steps: StepBuilder,
    source: Buffer,
    rank: int,
    parts: Size,
    rest: Size,
    combiner: graph.CombinerAttr,
) -> Buffer:
    """Reduces equal parts of the axis that follows `rank` kept ones, and its `rest` as one more."""
    even = source.shape[rank] - rest
    partial = steps.alloc((parts + bool(rest), *source.shape[:rank]), widened(source.dtype))
    _reduce(
        steps, in_parts(source, rank, parts, even // parts), partial.slice(0, 0, parts), combiner
    )
    if rest:
        last = partial.slice(0, parts, 1).select(range(1, rank + 1))
        _reduce(steps, source.slice(rank, even, rest), last, combiner)
    return partial.select([*range(1, rank + 1), 0])


def _divide(steps: StepBuilder, sums: Buffer, count: Size, dest: Buffer) -> None:
    divisor, emit = steps.alloc((1,), INT64), BodyBuilder()
    steps.compute(tile.SizesOp, [], [divisor], {"sizes": DimsAttr((count,))})
    total, number = emit.argument(sums.dtype), emit.argument(INT64)
    number = emit(arith.SIToFPOp.build(operands=[number], result_types=[total.type]))
    mean = emit(arith.DivfOp(total, number))
    map_elements(steps, [sums, divisor.select([])], [dest], emit.finish([mean]))
