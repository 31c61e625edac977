"""Gathers and scatters that need no indices, because those are known and evenly spaced."""

from itertools import pairwise

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.strided import Layout, merge_axes
from ...dialects.types import is_open, rank_of, shape_of
from ...support.dims import Size, Span, lower
from ...support.dtypes import Array, Shape
from ..analysis.matching import iota_layout, known_elements, producer, splat_of


def _without_repeats(array: Array, rank: int) -> Array:
    """The smallest array of this rank that broadcasts to the given one."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in range(rank):
        if ((first := array.take([0], axis)) == array).all():
            array = first
    return array


def _listed_progression(index: Array, size: Size) -> Span | None:
    """The positions in row-major order, if they are evenly spaced and all within range."""
    if index.min() < -lower(size) or index.max() >= lower(size):
        return None
    first, *others = (n + size if n < 0 else n for n in index.ravel().tolist())
    steps = {b - a for a, b in pairwise([first, *others])} or {1}
    step = steps.pop()
    return Span(first, index.size, step) if not steps and step and isinstance(step, int) else None


def _progression(index: SSAValue, size: Size, rank: int) -> tuple[Span, Shape] | None:
    """The evenly spaced positions that an index holds, and its shape without repeats."""
    if (elements := known_elements(index)) is not None:
        distinct = _without_repeats(elements, rank)
        span = _listed_progression(distinct, size)
        return (span, distinct.shape) if span else None
    if not is_open(index) or (layout := iota_layout(index)) is None:
        return None
    shape = layout.unbroadcast_shape
    (run,) = merge_axes([Layout(shape, layout.strides)])
    if len(run.shape) > 1 or not isinstance(step := run.strides[0] if run.shape else 1, int):
        return None
    span = Span(layout.offset, run.size, step)
    return (span, (1,) * (rank - len(shape)) + shape) if span.lies_within(0, size) else None


class GatherToSlice(RewritePattern):
    """x[[a, a + s, a + 2 * s]] -> x[a : a + 3 * s : s], for each index if they form a grid"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.GatherOp, rewriter: PatternRewriter) -> None:
        shape, first, rank = shape_of(op.input), op.axis.value.data, max(map(rank_of, op.indices))
        ranges: dict[int, Span] = {}
        grid: list[Shape] = []
        for axis, index in enumerate(op.indices, first):
            if (found := _progression(index, shape[axis], rank)) is None:
                return
            ranges[axis] = found[0]
            grid.append(found[1])
        varying = [axis for sizes in grid for axis, size in enumerate(sizes) if size != 1]
        if any(a >= b for a, b in pairwise(varying)):
            return
        emit, taken = graph.Emitter(rewriter), broadcast_shapes(grid)
        block = emit.slice(op.input, ranges)
        block = emit.reshape(block, (*shape[:first], *taken, *shape[first + len(grid) :]))
        rewriter.replace(op, [], [emit.broadcast(block, shape_of(op.result))])


def _counts_along(index: SSAValue, axis: int, shape: Shape) -> bool:
    """Whether the index, broadcast to the shape, is each element's position along the axis."""
    if shape[axis] == 1 and splat_of(index) == 0:
        return True
    broadcast = producer(index, graph.BroadcastOp)
    own = tuple(size if n == axis else 1 for n, size in enumerate(shape))
    found = _progression(broadcast.input if broadcast else index, shape[axis], len(shape))
    return found == (Span(0, shape[axis]), own)


class ScatterToUpdates(RewritePattern):
    """(x[i, j] = y) -> y, if i and j are the row and the column of each element of x"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ScatterOp, rewriter: PatternRewriter) -> None:
        shape, is_replacing = shape_of(op.input), op.combiner.data == graph.Combiner.REPLACE
        is_whole = op.updates.type == op.input.type and len(op.indices) == len(shape)
        indices = enumerate(op.indices)
        if is_replacing and is_whole and all(_counts_along(x, n, shape) for n, x in indices):
            rewriter.replace(op, [], [op.updates])


PATTERNS = (GatherToSlice(), ScatterToUpdates())
