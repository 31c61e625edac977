"""Ops that rearrange elements."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod

from ....dialects.graph.expr import Expr, concat, normal_axis
from ....dialects.graph.ops.base import broadcast_shapes
from ....support.dims import (
    Dim,
    Size,
    Span,
    decide,
    exactly,
    greatest,
    least,
    surely,
    surely_unless_empty,
)
from ....support.sizes import ceil_div
from ..building.computed import ListEntry
from ..node import Node, expect, whole
from ..rules import rule
from .computed_shapes import as_scalar, computed_slice, reshaped_sizes
from .elementwise import floor_mod


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    normal = [normal_axis(axis, rank) for axis in axes]
    expect(len(set(normal)) == len(normal), f"its axes must differ, got {list(axes)}")
    return normal


def _copies_if_zero(x: Expr, stated: Sequence[Size], axis: int) -> bool:
    """Whether an open size in Reshape's target can be a 0 that stands for another, valid size."""
    size, given = stated[axis], x.shape[axis]
    if not isinstance(size, Dim) or surely(given, size) or exactly(given, size) is not None:
        return False
    # The input is then empty, and so some other size of the result must be 0.
    pairs = [pair for other, pair in enumerate(zip(stated, x.shape, strict=False)) if other != axis]
    may_be_empty = any(not surely(1, greatest(*pair)) for pair in pairs)
    return (may_be_empty or prod(stated) != x.size) and size <= 0


@rule("Reshape")
def reshape(node: Node, x: Expr, _shape: Expr) -> Expr:
    shape = stated = reshaped_sizes(node, x, entries := node.entries("shape"))
    misfit = f"cannot reshape {list(x.shape)} to {stated}"
    if not node.flag("allowzero"):
        expect(0 not in shape[x.rank :], misfit)
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
        for axis in range(min(x.rank, len(shape))):
            if not isinstance(entries[axis], Expr) and _copies_if_zero(x, shape, axis):
                shape[axis] = x.shape[axis]
    expect(all(size == -1 or size >= 0 for size in shape), misfit)
    if shape.count(-1) == 1 and (others := -prod(shape)):
        shape = [x.size // others if size == -1 else size for size in shape]
    computed, count = node.importer.computed, prod(shape)
    if -1 not in shape and count != x.size and computed.among(count, x.size):
        computed.check(count, "the number of elements in its shape", x.size, x.size)
        x = computed.window(x.reshape(x.size), 0, 0, count)
    expect(-1 not in shape and decide(count, x.size), misfit)
    return x.reshape(*shape)


def as_matrix(x: Expr, axis: int) -> Expr:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@rule("Flatten")
def flatten(node: Node, x: Expr) -> Expr:
    axis = node.integer("axis")
    return as_matrix(x, axis if axis == x.rank else x.axis(axis))


@rule("Squeeze")
def squeeze(node: Node, x: Expr, _axes: Expr | None = None) -> Expr:
    if node.setting("axes") is None:
        return x.squeeze([axis for axis, size in enumerate(x.shape) if decide(size, 1)])
    axes = [x.axis(axis) for axis in node.integers("axes")]
    for axis in (axis for axis in axes if node.importer.computed.among(x.shape[axis])):
        node.importer.computed.check(x.shape[axis], f"the size of axis {axis}", 1, 1)
        x = node.importer.computed.window(x, axis, 0, 1)
    fits = all(decide(x.shape[axis], 1) for axis in axes)
    expect(fits, f"axes {axes} of {list(x.shape)} must have size 1")
    return x.squeeze(axes)


@rule("Unsqueeze")
def unsqueeze(node: Node, x: Expr, _axes: Expr | None = None) -> Expr:
    axes, shape = node.integers("axes"), list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@rule("Transpose")
def transpose(node: Node, x: Expr) -> Expr:
    return x.transpose(*node.integers("perm", range(x.rank)[::-1]))


@rule("Expand")
def expand(node: Node, x: Expr, _shape: Expr) -> Expr:
    entries = node.entries("shape")
    for axis in range(-min(x.rank, len(entries)), 0):
        # An axis that is not 1 keeps its size, which the entry may state or leave at 1.
        if isinstance(entry := entries[axis], Expr) and (size := x.shape[axis]) != 1:
            stated = entry.unless(entry.eq(1), size)
            node.importer.computed.check(stated, f"its size for axis {x.rank + axis}", size, size)
            entries[axis] = 1
    shape = node.bound(entries, "each size in its input 'shape'")
    return x.broadcast(broadcast_shapes([x.shape, tuple(shape)]))


def repeat(x: Expr, counts: Sequence[Size], whole: bool) -> Expr:
    """Repeats each axis as a whole, or else each of its elements."""
    narrow: list[Size] = []
    wide: list[Size] = []
    for size, count in zip(x.shape, counts, strict=True):
        narrow += [size] if count == 1 else [1, size] if whole else [size, 1]
        wide += [size] if count == 1 else [count, size] if whole else [size, count]
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return x.reshape(*narrow).broadcast(wide).reshape(*shape)


@rule("Tile")
def tile(node: Node, x: Expr, _repeats: Expr) -> Expr:
    counts = node.sizes("repeats")
    expect(len(counts) == x.rank, f"it needs {x.rank} repeats, got {counts}")
    return repeat(x, counts, whole=True)


@rule("Concat")
def concatenate(node: Node, *inputs: Expr) -> Expr:
    filled = [input for input in inputs if input.size]
    # Exporters write an empty cache as a tensor whose other sizes need not fit.
    return concat(filled or inputs, (filled or inputs)[0].axis(node.integer("axis")))


def split_along(x: Expr, axis: int, sizes: Sequence[Size]) -> list[Expr]:
    fits = decide(sum(sizes), x.shape[axis]) and all(size >= 0 for size in sizes)
    expect(fits, f"cannot split {x.shape[axis]} elements into {list(sizes)}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [x.slice({axis: Span(end - size, size)}) for end, size in ends]


@rule("Split")
def split(node: Node, x: Expr, _split: Expr | None = None) -> list[Expr]:
    axis, count = x.axis(node.integer("axis")), len(node.proto.output)
    expect(node.integer("num_outputs", count) == count, f"num_outputs must be {count}")
    if sizes := node.sizes("split", []):
        expect(len(sizes) == count, f"it has {count} outputs, but splits into {sizes}")
        if (computed := node.importer.computed).among(*sizes, length := x.shape[axis]):
            computed.check(sum(sizes), "the sum of its sizes", length, length)
            ends = zip(accumulate(sizes), sizes, strict=True)
            return [computed.window(x, axis, end - size, size) for end, size in ends]
        return split_along(x, axis, sizes)
    share = ceil_div(total := x.shape[axis], count)
    starts = [part * share for part in range(count)]
    return [x.slice({axis: Span(at, greatest(least(share, total - at), 0))}) for at in starts]


def _from_start(index: Size, size: Size) -> Size:
    """An index counted from the start of its axis. A negative one counts from the end."""
    if surely_unless_empty(0, index, [size]):
        return index
    return index + size if surely_unless_empty(index, -1, [size]) or index < 0 else index


def _sliced(size: Size, start: Size, end: Size, step: int) -> Span:
    """The positions that Slice takes from an axis, with its bounds clamped as ONNX defines."""
    start, end = _from_start(start, size), _from_start(end, size)
    # One flat minimum gives x[:3] and x[-3:] sizes that are spelled alike.
    if step > 0:
        first, reach = greatest(start, 0), least(end - start, size - start, end, size)
    else:
        # Unlike Python, ONNX starts a backward slice from before the axis at its first element.
        start = greatest(start, 0)
        first, reach = least(start, size - 1), least(start - end, size - 1 - end, start + 1, size)
    return Span(first, greatest(ceil_div(reach, abs(step)), 0), step)


@rule("Slice")
def take_slice(node: Node, x: Expr, *_bounds: Expr | None) -> Expr:
    starts, ends = node.entries("starts"), node.entries("ends")
    axes = distinct_axes(node.integers("axes", range(len(starts))), x.rank)
    steps = node.integers("steps", [1] * len(starts))
    expect(len(starts) == len(ends) == len(axes) == len(steps), "its lists must be of one length")
    expect(0 not in steps, "its steps must not be zero")
    spans: dict[int, Span] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(start, Expr) or isinstance(end, Expr):
            x = computed_slice(node, x, axis, start, end, step)
        else:
            spans[axis] = _sliced(x.shape[axis], whole(start), whole(end), step)
    return x.slice(spans)


def reflected(positions: Expr, size: Size) -> Expr:
    """Positions folded into an axis of this size, by reflection at its first and last element."""
    period = greatest(2 * size - 2, 1)
    phase = abs(positions).rem(period)
    return phase.minimum(period - phase)


_BORDERS: dict[str, Callable[[Expr, Size], Expr]] = {
    "edge": lambda positions, size: positions.clip(0, size - 1),
    "reflect": reflected,
    "wrap": floor_mod,
}
"""The map from a position outside the axis to one inside, for each mode of padding."""


def _computed_pad(
    node: Node,
    x: Expr,
    axis: int,
    low: ListEntry,
    high: ListEntry,
    border: Callable[[Expr, Size], Expr] | Expr,
) -> Expr:
    """An axis with pads from data. The border is a scalar to fill with, or one of `_BORDERS`."""
    computed, size = node.importer.computed, x.shape[axis]
    before, after = as_scalar(node, low), as_scalar(node, high)
    length = computed.size(before + after + size, f"the padded size of axis {axis}", base=size)
    if isinstance(border, Expr):
        places = x.iota(length) - before
        inside = (places >= 0) & (places < size)
        return x.pad(axis, (0, 1), border).gather([places.where(inside, size)], axis)
    kept = computed.count((before.minimum(0) + after.minimum(0) + size).maximum(0), size)
    x = computed.window(x, axis, -before.minimum(0), kept)
    return x.gather([border(x.iota(length) - before.maximum(0), kept)], axis)


@rule("Pad")
def pad(
    node: Node,
    x: Expr,
    _pads: Expr | None = None,
    fill: Expr | None = None,
    _axes: Expr | None = None,
) -> Expr:
    mode, pads = node.keyword("mode", "constant", *_BORDERS), node.entries("pads")
    axes = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    expect(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, got {pads}")
    fill = fill.reshape() if fill and fill.size else x.like(node.real("value", 0))
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        if isinstance(low, Expr) or isinstance(high, Expr):
            x = _computed_pad(node, x, axis, low, high, _BORDERS.get(mode, fill))
            continue
        low, high = whole(low), whole(high)
        ends, length = (greatest(low, 0), greatest(high, 0)), x.shape[axis] + low + high
        expect(length >= 0, f"its pads {pads} remove more than all of {list(x.shape)}")
        if mode == "constant":
            x = x.pad(axis, ends, fill).slice({axis: Span(ends[0] - low, length)})
            continue
        x = x.slice({axis: Span(ends[0] - low, greatest(length - sum(ends), 0))})
        if any(ends):
            expect(x.shape[axis], f"an empty axis cannot be padded in {mode} mode")
            x = x.gather([_BORDERS[mode](x.iota(length) - ends[0], x.shape[axis])], axis)
    return x


def _image(node: Node, x: Expr) -> tuple[int, bool]:
    expect(x.rank == 4, f"its input must have 4 axes, got {list(x.shape)}")
    expect(node.integer("blocksize") > 0, "its blocksize must be positive")
    return node.integer("blocksize"), node.keyword("mode", "DCR", "CRD") == "DCR"


@rule("DepthToSpace")
def depth_to_space(node: Node, x: Expr) -> Expr:
    (block, is_block_major), (n, c, h, w) = _image(node, x), x.shape
    c //= block * block
    if is_block_major:
        x = x.reshape(n, block, block, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, c, block, block, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c, h * block, w * block)


@rule("SpaceToDepth")
def space_to_depth(node: Node, x: Expr) -> Expr:
    (block, is_block_major), (n, c, h, w) = _image(node, x), x.shape
    x = x.reshape(n, c, h // block, block, w // block, block)
    x = x.transpose(0, 3, 5, 1, 2, 4) if is_block_major else x.transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(n, c * block * block, h // block, w // block)
