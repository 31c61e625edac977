"""Ops that rearrange elements."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod

from ....dialects.graph.expr import Expr, concat, normal_axis
from ....dialects.graph.ops.base import broadcast_shapes
from ....support.sizes import ceil_div
from ..node import Node, expect
from ..rules import rule
from .elementwise import floor_mod


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    normal = [normal_axis(axis, rank) for axis in axes]
    expect(len(set(normal)) == len(normal), f"its axes must differ, got {list(axes)}")
    return normal


@rule("Reshape")
def reshape(node: Node, x: Expr, _shape: Expr) -> Expr:
    shape = stated = node.integers("shape")
    misfit = f"cannot reshape {list(x.shape)} to {stated}"
    if not node.flag("allowzero"):
        expect(0 not in shape[x.rank :], misfit)
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (others := -prod(shape)) > 0:
        shape = [x.size // others if size == -1 else size for size in shape]
    expect(prod(shape) == x.size and min(shape, default=0) >= 0, misfit)
    return x.reshape(*shape)


def as_matrix(x: Expr, axis: int) -> Expr:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@rule("Flatten")
def flatten(node: Node, x: Expr) -> Expr:
    axis = node.integer("axis")
    return as_matrix(x, axis if axis == x.rank else x.axis(axis))


@rule("Squeeze")
def squeeze(node: Node, x: Expr, _axes: Expr | None = None) -> Expr:
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = [x.axis(axis) for axis in node.integers("axes", units)]
    expect(set(axes) <= set(units), f"axes {axes} of {list(x.shape)} must have size 1")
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
    return x.broadcast(broadcast_shapes([x.shape, tuple(node.integers("shape"))]))


def repeat(x: Expr, counts: Sequence[int], whole: bool) -> Expr:
    """Repeats each axis as a whole, or else each of its elements."""
    narrow: list[int] = []
    wide: list[int] = []
    for size, count in zip(x.shape, counts, strict=True):
        narrow += [size] if count == 1 else [1, size] if whole else [size, 1]
        wide += [size] if count == 1 else [count, size] if whole else [size, count]
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return x.reshape(*narrow).broadcast(wide).reshape(*shape)


@rule("Tile")
def tile(node: Node, x: Expr, _repeats: Expr) -> Expr:
    counts = node.integers("repeats")
    expect(len(counts) == x.rank, f"it needs {x.rank} repeats, got {counts}")
    return repeat(x, counts, whole=True)


@rule("Concat")
def concatenate(node: Node, *inputs: Expr) -> Expr:
    filled = [input for input in inputs if input.size]
    # Exporters write an empty cache as a tensor whose other sizes need not fit.
    return concat(filled or inputs, (filled or inputs)[0].axis(node.integer("axis")))


def split_along(x: Expr, axis: int, sizes: Sequence[int]) -> list[Expr]:
    fits = sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0
    expect(fits, f"cannot split {x.shape[axis]} elements into {list(sizes)}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [x.slice({axis: range(end - size, end)}) for end, size in ends]


@rule("Split")
def split(node: Node, x: Expr, _split: Expr | None = None) -> list[Expr]:
    axis, count = x.axis(node.integer("axis")), len(node.proto.output)
    expect(node.integer("num_outputs", count) == count, f"num_outputs must be {count}")
    total = x.shape[axis]
    share = ceil_div(total, count)
    even = [max(min(share, total - part * share), 0) for part in range(count)]
    sizes = node.integers("split", []) or even
    expect(len(sizes) == count, f"it has {count} outputs, but splits into {sizes}")
    return split_along(x, axis, sizes)


@rule("Slice")
def take_slice(node: Node, x: Expr, *_bounds: Expr | None) -> Expr:
    starts, ends = node.integers("starts"), node.integers("ends")
    axes = distinct_axes(node.integers("axes", range(len(starts))), x.rank)
    steps = node.integers("steps", [1] * len(starts))
    expect(len(starts) == len(ends) == len(axes) == len(steps), "its lists must be of one length")
    expect(0 not in steps, "its steps must not be zero")
    ranges: dict[int, range] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX starts a backward slice from before the axis at its first element.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return x.slice(ranges)


def reflected(positions: Expr, size: int) -> Expr:
    """Positions folded into an axis of this size, by reflection at its first and last element."""
    period = max(2 * size - 2, 1)
    phase = abs(positions).rem(period)
    return phase.minimum(period - phase)


_BORDERS: dict[str, Callable[[Expr, int], Expr]] = {
    "edge": lambda positions, size: positions.clip(0, size - 1),
    "reflect": reflected,
    "wrap": floor_mod,
}
"""The map from a position outside the axis to one inside, for each mode of padding."""


@rule("Pad")
def pad(
    node: Node,
    x: Expr,
    _pads: Expr | None = None,
    fill: Expr | None = None,
    _axes: Expr | None = None,
) -> Expr:
    mode, pads = node.keyword("mode", "constant", *_BORDERS), node.integers("pads")
    axes = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    expect(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, got {pads}")
    fill = fill.reshape() if fill and fill.size else x.like(node.real("value", 0))
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        ends, length = (max(low, 0), max(high, 0)), x.shape[axis] + low + high
        expect(length >= 0, f"its pads {pads} remove more than all of {list(x.shape)}")
        if mode == "constant":
            x = x.pad(axis, ends, fill).slice({axis: range(ends[0] - low, ends[0] - low + length)})
            continue
        x = x.slice({axis: range(ends[0] - low, x.shape[axis] + min(high, 0))})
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
