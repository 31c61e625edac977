"""The cutting of each codelet's work into vertices, which threads claim one at a time.

The choice depends on shapes alone, and never splits a sum, so it changes no bit of a result.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ...dialects import tile
from ...dialects.graph import PANEL_WIDTH
from ...dialects.strided import Layout, merge_axes
from ...dialects.types import size_of
from ...support.dtypes import Shape
from ...support.sizes import ceil_div, round_up

_LEAST_ELEMENTS = 8192
"""The smallest elementwise vertex: a few microseconds of work, against 0.1 to claim it."""

_MOST_VERTICES = 256
_SHORTEST_RUN = 64
"""The multiple at which vertices cut the innermost axis. Every vector width divides it."""

_STRIP = 6
"""The rows that the micro-kernel takes at once, or a multiple of them."""

_WIDE_STRIP = 4 * PANEL_WIDTH
"""The columns that the widest micro-kernel takes at once."""

_FEWEST_VERTICES = 6
_LEAST_PRODUCTS = 1 << 19
_MOST_PRODUCTS = 1 << 30
"""The largest vertex of a matmul, for which Ctrl-C may have to wait: well under a second."""

_WANTED_VERTICES = 32
_CACHED_WEIGHTS = 1 << 16
"""Elements of the second factor that a vertex expects to keep in its core's cache."""


def vertex_extents(codelet: tile.CodeletOp) -> Shape:
    """The box of the codelet's space that one vertex computes."""
    if 0 in codelet.space:
        return tuple(1 for _ in codelet.space)
    rule = next(_RULES[kind] for kind in type(codelet).__mro__ if kind in _RULES)
    return rule(codelet)


def _cut(size: int, most: int, multiple: int = 1) -> int:
    """An extent near `most` that cuts `size` into an even number of nearly equal parts."""
    parts = ceil_div(size, max(most, 1))
    parts += parts % 2 if parts > 1 else 0
    return min(size, round_up(ceil_div(size, parts), multiple))


def _box(space: Shape, cost: int, run: int = _SHORTEST_RUN, whole: Sequence[int] = ()) -> Shape:
    """A vertex's box, filled from the innermost axis out, where one point costs `cost` elements.

    The innermost axis is cut at multiples of `run`, and the axes in `whole` are not cut.
    """
    room = max(_LEAST_ELEMENTS, prod(space) * cost // _MOST_VERTICES) // max(cost, 1)
    room //= prod(space[axis] for axis in whole)
    extents = list(space)
    for axis in reversed(range(len(space))):
        if axis not in whole:
            extents[axis] = _cut(space[axis], room, run if axis == len(space) - 1 else 1)
            room //= extents[axis]
    return tuple(extents)


def loop_nest(layouts: Sequence[Layout]) -> list[Layout]:
    """Views of one shape, with axes ordered and merged for one loop nest. The first is written."""
    layouts = merge_axes([layout.select(layouts[0].order) for layout in layouts])
    shape = layouts[0].shape
    if len(shape) < 2:
        return layouts
    *outer, inner = range(len(shape))
    # Where a view runs another way, its own inner axis goes next to the written one.
    crossing = [layout.inner_axis for layout in layouts if abs(layout.strides[inner]) > 1]
    outer.sort(key=lambda axis: axis in crossing[:1])
    is_stubby = shape[inner] <= 4 and shape[outer[-1]] >= 16
    order = [*outer[:-1], inner, outer[-1]] if is_stubby else [*outer, inner]
    return [layout.select(order) for layout in layouts]


def elementwise_extents(layouts: Sequence[Layout]) -> Shape:
    """A vertex's box for a map or a copy over these views, as `loop_nest` gives them."""
    if len(layouts[0].shape) < 2 or all(abs(layout.strides[-1]) <= 1 for layout in layouts):
        return _box(layouts[0].shape, 1)
    *outer, inner = list(layouts[0].shape)
    # Each step along the last axis meets a new cache line, which the next rows use again.
    width = _cut(inner, max(_SHORTEST_RUN, _LEAST_ELEMENTS // prod(outer)), _SHORTEST_RUN)
    return (*_box(tuple(outer), width, run=16), width)


def _map(op: tile.CodeletOp) -> Shape:
    return elementwise_extents([tile.layout_of(value) for value in (*op.outputs, *op.inputs)])


def _gather(op: tile.GatherOp) -> Shape:
    return _box(op.space, 1)


def _scatter(op: tile.ScatterOp) -> Shape:
    strides = tile.layout_of(op.output).strides[: len(op.space)]
    return _box(op.space, 1, whole=[axis for axis, stride in enumerate(strides) if stride == 0])


def _reduce(op: tile.ReduceOp) -> Shape:
    inner = tile.layout_of(op.inputs[0]).inner_axis
    run = _SHORTEST_RUN if inner == len(op.space) - 1 else 1
    return _box(op.space, size_of(op.inputs[0]) // prod(op.space), run)


def _rows(op: tile.RowsOp) -> Shape:
    return _box(op.space, op.row_length, run=1)


def _sliding(op: tile.SlidingOp) -> Shape:
    return _box(op.space, ceil_div(prod(op.tap_counts), 4))


def _depthwise(op: tile.DepthwiseOp) -> Shape:
    """A box of whole strips, since the kernel takes up to 8 pixels at a time."""
    *lines, pixels, channels = op.space
    strip = min(pixels, 8)
    cost = strip * ceil_div(op.terms, 16)
    *box, strips, width = _box((*lines, ceil_div(pixels, strip), channels), cost)
    return *box, min(strips * strip, pixels), width


def _unpool(op: tile.UnpoolOp) -> Shape:
    run = _SHORTEST_RUN if prod(op.space) >= _FEWEST_VERTICES * _SHORTEST_RUN else PANEL_WIDTH
    return _box(op.space, size_of(op.output) // prod(op.space), run)


def _gemm(op: tile.GemmOp) -> Shape:
    """A box of matrices, rows and columns, whose part of the second factor fits the cache."""
    matrices, rows, columns = op.space
    depth = max(op.terms, 1)
    products = max(_LEAST_PRODUCTS, matrices * rows * columns * depth // _WANTED_VERTICES)
    products = min(products, _MOST_PRODUCTS)
    width = min(max(_CACHED_WEIGHTS // depth // 64 * 64, 64), 512)
    if not op.packed and tile.layout_of(op.inputs[0]).strides[-1] > 1:
        width = 256
    width = _cut(columns, width, PANEL_WIDTH)
    # Each vertex packs or fetches its own weights, which takes many rows to pay for.
    least_rows = 24 if op.packed and width * depth <= _CACHED_WEIGHTS else 192
    height = _cut(rows, max(products // (width * depth), least_rows), _STRIP)
    if height == rows:
        narrowest = _WIDE_STRIP if columns >= _FEWEST_VERTICES * _WIDE_STRIP else _WIDE_STRIP // 2
        wanted = max(products // (rows * depth) // narrowest, 1) * narrowest
        width = _cut(columns, min(width, wanted), PANEL_WIDTH)
    if isinstance(op, tile.MatmulOp) and op.waits_for_rhs:
        # Memory delivers longer runs of a row faster.
        width = max(width, _cut(columns, 2 * _WIDE_STRIP, PANEL_WIDTH))
    return _cut(matrices, products // (height * width * depth)), height, width


def _attention(op: tile.AttentionOp) -> Shape:
    matrices, queries = op.space
    per_query = max(op.flops // (2 * matrices * queries), 1)
    rows = max(_LEAST_PRODUCTS // per_query, matrices * queries // _WANTED_VERTICES)
    rows = min(rows, _MOST_PRODUCTS // per_query)
    # Each vertex packs the keys and values for itself.
    height = _cut(queries, max(rows, 128 if matrices >= _FEWEST_VERTICES else 32), _STRIP)
    return _cut(matrices, rows // height), height


def _winograd(op: tile.WinogradOp) -> Shape:
    (tiles, columns), depth = op.space, op.channels[0]
    # Weights that do not stay in the cache take more tiles to pay for.
    is_cached = op.points * depth * columns <= 3 * _CACHED_WEIGHTS
    height = _cut(tiles, 2 * _STRIP if is_cached else 6 * _STRIP, _STRIP)
    # Vertices that share tiles each transform them, so columns are cut only if tiles are few.
    parts = ceil_div(4, ceil_div(tiles, height))
    return height, _cut(columns, max(columns // parts, _WIDE_STRIP), _WIDE_STRIP)


def _winograd_gradient(op: tile.WinogradGradientOp) -> Shape:
    return 1, *(min(channels, _WIDE_STRIP) for channels in op.channels)


_RULES: dict[type, Callable[[Any], Shape]] = {
    tile.MapOp: _map,
    tile.IotaOp: _map,
    tile.GatherOp: _gather,
    tile.ScatterOp: _scatter,
    tile.ReduceOp: _reduce,
    tile.RowsOp: _rows,
    tile.GemmOp: _gemm,
    tile.AttentionOp: _attention,
    tile.WinogradOp: _winograd,
    tile.WinogradGradientOp: _winograd_gradient,
    tile.DepthwiseOp: _depthwise,
    tile.SlidingOp: _sliding,
    tile.UnpoolOp: _unpool,
}
