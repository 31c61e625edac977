"""Ops that select as many elements as their data says."""

from math import inf, prod

import numpy as np

from ....dialects.graph import ArgSortOp, Combiner, ScanOp, SuppressOp
from ....dialects.graph.expr import Expr, concat
from ....dialects.graph.ops.base import same_shape
from ....passes.analysis.matching import origin_of
from ....support.dims import Span, greatest, least
from ....support.dtypes import BOOL, FLOAT32, INT64, Shape, is_float
from ..building.regions import loop
from ..building.value import OnnxValue
from ..node import Node, expect
from ..rules import rule


def _running_count(marks: Expr) -> Expr:
    return marks.wrap(ScanOp(Combiner.SUM, marks.cast(INT64).value, 0))


def _true_positions(node: Node, mask: Expr) -> Expr:
    """The positions of a mask's true elements, once it is flattened. It is stream compaction."""
    importer, flat = node.importer, mask.reshape(mask.size)
    if isinstance(known := importer.evaluate(mask), np.ndarray):
        return _sorting(flat, descending=True).slice({0: Span(0, int(known.sum()))})
    if (fill := _uniform(node, mask)) is not None:
        return flat.iota(flat.size if fill else 0)
    count = importer.computed.count(flat.cast(INT64).total(), flat.size)
    # All false elements go to a place before the first.
    places, spread = _running_count(flat).where(flat, 0), node.constant(0, INT64, [count + 1])
    return spread.scatter([places], 0, flat.iota(flat.size)).slice({0: Span(1, count)})


def _uniform(node: Node, mask: Expr) -> bool | None:
    """The value of all of a mask's elements, if it is a view of one that is known."""
    origin = mask.wrap(origin_of(mask.value))
    known = node.importer.evaluate(origin) if origin.size == 1 else None
    return bool(known.any()) if isinstance(known, np.ndarray) else None


def _coordinates(flat: Expr, shape: Shape) -> Expr:
    """NumPy's `unravel_index`, with a row for each axis."""
    sizes = [size if isinstance(size, int) else greatest(size, 1) for size in shape]
    strides = [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return (flat / flat.like(strides).along(0, 2)).rem(flat.like(sizes).along(0, 2))


@rule("NonZero")
def non_zero(node: Node, x: Expr) -> Expr:
    found = _coordinates(_true_positions(node, mask := x.cast(BOOL)), x.shape)
    node.importer.computed.masks[found.value] = mask
    return found


@rule("Compress")
def compress(node: Node, x: Expr, condition: Expr) -> Expr:
    x = x if node.has("axis") else x.reshape(x.size)
    axis, flat = x.axis(node.integer("axis", 0)), condition.reshape(condition.size)
    # As in onnxruntime, flags past the end of the axis count for nothing.
    flat = flat.slice({0: Span(0, least(flat.size, x.shape[axis]))})
    return x.gather([_true_positions(node, flat)], axis)


def _sorting(x: Expr, axis: int = 0, descending: bool = False) -> Expr:
    return x.wrap(ArgSortOp((x.cast(INT64) if x.dtype == BOOL else x).value, axis, descending))


def _lexicographic_order(node: Node, rows: Expr) -> Expr:
    """The stable order of a matrix's rows, by a radix sort from the last column to the first."""
    count, width = rows.shape
    if width == 1:
        return _sorting(rows.reshape(count))

    def by_column(done: Expr, carried: list[Expr]) -> tuple[list[OnnxValue], list[OnnxValue]]:
        (order,) = carried
        return [order.gather([_sorting(rows.gather([order, width - 1 - done], 0))], 0)], []

    return loop(node.importer, width, [rows.iota(count)], by_column)[0]


def _inverse(permutation: Expr, values: Expr) -> Expr:
    """The vector that has `values[i]` at `permutation[i]`."""
    return values.like(0, values.shape).scatter([permutation], 0, values)


@rule("Unique")
def unique(node: Node, x: Expr) -> list[Expr]:
    x = x if node.has("axis") else x.reshape(x.size)
    rows = x.move_axis(axis := x.axis(node.integer("axis", 0)), 0)
    rows = rows.reshape(length := rows.shape[0], prod(rows.shape[1:]))
    order, places = _lexicographic_order(node, rows), x.iota(length)
    before = order.gather([(places - 1).maximum(0)], 0)
    this, previous = rows.gather([order], 0), rows.gather([before], 0)
    differs = this.ne(previous)
    if is_float(x.dtype):
        differs = differs & (this.eq(this) | previous.eq(previous))
    is_first = places.eq(0) | (differs.cast(INT64).sum([1]).reshape(length) > 0)
    starts, groups = _true_positions(node, is_first), _running_count(is_first) - 1
    firsts = order.gather([starts], 0)
    counts = starts.like(0, starts.shape).scatter(
        [groups], 0, groups.like(1, [length]), Combiner.SUM
    )
    if not node.flag("sorted"):
        met = _sorting(firsts)
        firsts, counts = firsts.gather([met], 0), counts.gather([met], 0)
        groups = _inverse(met, met.iota(met.size)).gather([groups], 0)
    return [x.gather([firsts], axis), firsts, _inverse(order, groups), counts]


@rule("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Expr,
    scores: Expr,
    most: Expr | None = None,
    overlap: Expr | None = None,
    threshold: Expr | None = None,
) -> Expr:
    expect(boxes.rank == scores.rank == 3, "its boxes and its scores must have 3 axes")
    batch, classes, length = scores.shape
    fits = same_shape(boxes.shape, (batch, length, 4))
    expect(fits, f"its boxes must have shape {[batch, length, 4]}, got {list(boxes.shape)}")
    most, overlap, threshold = (
        x.reshape() if x and x.size else None for x in (most, overlap, threshold)
    )
    if overlap and isinstance(known := node.importer.evaluate(overlap), np.ndarray):
        expect(0 <= known <= 1, f"its iou_threshold must lie in [0, 1], got {known}")
    first, second = (boxes.cast(FLOAT32).slice({2: Span(start, 2)}) for start in (0, 2))
    if node.flag("center_point_box"):
        corners = concat([first - second / 2, first + second / 2], 2)
    else:
        corners = concat([first.minimum(second), first.maximum(second)], 2)
    is_candidate = scores > threshold if threshold else scores.eq(scores)
    order = _sorting(scores.where(is_candidate, -inf), 2, descending=True)
    ranked = corners.gather([order.positions(0), order], 0)
    settings = (
        is_candidate.cast(INT64).sum([2]).reshape(batch, classes),
        (most or node.constant(0)).cast(INT64).broadcast([batch, classes]),
        (overlap or node.constant(0, FLOAT32)).cast(FLOAT32).broadcast([batch, classes]),
    )
    kept = _true_positions(node, order.wrap(SuppressOp(ranked.value, *(x.value for x in settings))))
    rows = _coordinates(kept, order.shape).slice({0: Span(0, 2)})
    chosen = order.reshape(order.size).gather([kept], 0).unsqueeze(0)
    return concat([rows, chosen], 0).transpose(1, 0)
