"""Gathers that are views, because their indices are known and evenly spaced."""

from itertools import pairwise

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.types import rank_of, shape_of
from ...support.dtypes import Array
from ..analysis.matching import known_elements


def _without_repeats(array: Array, rank: int) -> Array:
    """The smallest array of this rank that broadcasts to the given one."""
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    for axis in range(rank):
        if ((first := array.take([0], axis)) == array).all():
            array = first
    return array


def _progression(index: Array, size: int) -> range | None:
    """The positions in row-major order, if they are evenly spaced and all within range."""
    if index.min() < -size or index.max() >= size:
        return None
    positions: list[int] = (index.astype(np.int64) % size).ravel().tolist()
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    if step == 0 or any(b - a != step for a, b in pairwise(positions)):
        return None
    return range(positions[0], positions[-1] + step, step)


class GatherToSlice(RewritePattern):
    """x[[a, a + s, a + 2 * s]] -> x[a : a + 3 * s : s], for each index if they form a grid"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.GatherOp, rewriter: PatternRewriter) -> None:
        shape, first, rank = shape_of(op.input), op.axis.value.data, max(map(rank_of, op.indices))
        ranges: dict[int, range] = {}
        grid: list[Array] = []
        for axis, index in enumerate(op.indices, first):
            if (elements := known_elements(index)) is None:
                return
            grid.append(_without_repeats(elements, rank))
            if (positions := _progression(grid[-1], shape[axis])) is None:
                return
            ranges[axis] = positions
        varying = [axis for index in grid for axis, size in enumerate(index.shape) if size > 1]
        if any(a >= b for a, b in pairwise(varying)):
            return
        emit, taken = graph.Emitter(rewriter), broadcast_shapes([index.shape for index in grid])
        block = emit.slice(op.input, ranges)
        block = emit.reshape(block, (*shape[:first], *taken, *shape[first + len(grid) :]))
        rewriter.replace(op, [], [emit.broadcast(block, shape_of(op.result))])


PATTERNS = (GatherToSlice(),)
