"""The cutting of each codelet's work into vertices, which threads claim one at a time.

The choice depends on shapes alone, and never splits a sum, so it changes no bit of a result.

No rule branches on a size that may be open. On open sizes a rule so gives expressions, whose value
at each size is what the rule gives for those numbers. Kernels rely on that to fit their workspace.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import gcd, prod
from typing import Any

from ...dialects import tile
from ...dialects.graph import PANEL_WIDTH
from ...dialects.strided import Layout, merge_axes
from ...dialects.types import shape_of
from ...support.dims import Size, at_most, greatest, least, multiple_of, pick, surely, upper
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

FEWEST_KEPT_ROWS = 48
"""The rows of a product with packed blocks that pay for fetching those from memory."""

_KEPT_ELEMENTS = FEWEST_KEPT_ROWS << 14
"""The elements of prepared rows that a thread can keep from one vertex to the next."""

FEW_FLOAT_ROWS = 12
"""The most rows of floats for which quantised weights are dequantised in registers."""

_UNCACHED_ELEMENTS, _FEW_ROWS = 1 << 19, 512
_remembered = lru_cache(maxsize=1 << 12)


def vertex_extents(codelet: tile.CodeletOp) -> Shape:
    """The box of the codelet's space that one vertex computes."""
    if 0 in codelet.space or not codelet.space:
        return tuple(1 for _ in codelet.space)
    rule = next(_RULES[kind] for kind in type(codelet).__mro__ if kind in _RULES)
    return rule(codelet)


def _nonempty(space: Sequence[Size]) -> Shape:
    """The sizes with each 0 raised to one that keeps their proved multiple. No vertex sees it."""
    return tuple(greatest(size, multiple_of(size) or 1) for size in space)


def _per(amount: Size, *divisors: Size) -> Size:
    """The quotient by a product, in which a product of 0 counts as 1."""
    return amount // greatest(prod(divisors), 1)


def _parts(size: Size, most: Size) -> Size:
    """The number of parts of at most `most`, or else of 1, that `size` falls into."""
    return ceil_div(size, greatest(most, 1))


@_remembered
def _cut(size: Size, most: Size, multiple: int = 1) -> Size:
    """An extent near `most` that cuts `size` into an even number of nearly equal parts."""
    if surely(size, most):
        return size
    parts = _parts(size, most)
    parts = least(round_up(parts, 2), 2 * parts - 1)
    return least(size, round_up(_parts(size, parts), multiple))


@_remembered
def _box(space: Shape, cost: Size, run: int = _SHORTEST_RUN, whole: tuple[int, ...] = ()) -> Shape:
    """A vertex's box, filled from the innermost axis out, where one point costs `cost` elements.

    The innermost axis is cut at multiples of `run`, and the axes in `whole` are not cut.
    """
    extents = list(_nonempty(space))
    room = greatest(_LEAST_ELEMENTS, prod(space) * cost // _MOST_VERTICES)
    room = _per(room, greatest(cost, 1), *(extents[axis] for axis in whole))
    for axis in reversed(range(len(space))):
        if axis not in whole:
            extents[axis] = _cut(extents[axis], room, run if axis == len(space) - 1 else 1)
            room = _per(room, extents[axis])
    return tuple(extents)


def _skips(layout: Layout, axis: int) -> bool:
    """Whether a step along the axis may pass over elements."""
    return upper(abs(layout.strides[axis])) > 1


def loop_nest(layouts: Sequence[Layout]) -> list[Layout]:
    """Views of one shape, with axes ordered and merged for one loop nest. The first is written."""
    layouts = merge_axes([layout.select(layouts[0].order) for layout in layouts])
    shape = layouts[0].shape
    if len(shape) < 2:
        return layouts
    *outer, inner = range(len(shape))
    # Where a view runs another way, its own inner axis goes next to the written one.
    crossing = [layout.inner_axis for layout in layouts if _skips(layout, inner)]
    outer.sort(key=lambda axis: axis in crossing[:1])
    is_stubby = upper(shape[inner]) <= 4 and upper(shape[outer[-1]]) >= 16
    order = [*outer[:-1], inner, outer[-1]] if is_stubby else [*outer, inner]
    return [layout.select(order) for layout in layouts]


def elementwise_extents(layouts: Sequence[Layout]) -> Shape:
    """A vertex's box for a map or a copy over these views, as `loop_nest` gives them."""
    if len(layouts[0].shape) < 2 or not any(_skips(layout, -1) for layout in layouts):
        return _box(layouts[0].shape, 1)
    *outer, inner = _nonempty(layouts[0].shape)
    # Each step along the last axis meets a new cache line, which the next rows use again.
    width = _cut(inner, greatest(_SHORTEST_RUN, _per(_LEAST_ELEMENTS, *outer)), _SHORTEST_RUN)
    return (*_box(tuple(outer), width, run=16), width)


def _map(op: tile.CodeletOp) -> Shape:
    return elementwise_extents([tile.layout_of(value) for value in (*op.outputs, *op.inputs)])


def _gather(op: tile.GatherOp) -> Shape:
    return _box(op.space, 1)


def _scatter(op: tile.ScatterOp) -> Shape:
    strides = tile.layout_of(op.output).strides[: len(op.space)]
    return _box(op.space, 1, whole=tuple(axis for axis, step in enumerate(strides) if step == 0))


def _reduce(op: tile.ReduceOp) -> Shape:
    inner = tile.layout_of(op.inputs[0]).inner_axis
    run = _SHORTEST_RUN if inner == len(op.space) - 1 else 1
    return _box(op.space, prod(shape_of(op.inputs[0])[len(op.space) :]), run)


def _extremes(op: tile.ExtremesOp) -> Shape:
    return _box(op.space, _per(shape_of(op.inputs[0])[0], *op.space), run=1)


def _rows(op: tile.RowsOp) -> Shape:
    return _box(op.space, op.row_length, run=1)


def _sliding(op: tile.SlidingOp) -> Shape:
    return _box(op.space, ceil_div(prod(op.tap_counts), 4))


def depthwise_strip(pixels: Size) -> int:
    """The pixels of a line that are summed at once: enough to keep two FMA units busy."""
    # Most image models have sides that are multiples of 7.
    return 4 if upper(pixels) <= 4 else 7 if multiple_of(pixels) % 7 == 0 else 8


def _depthwise(op: tile.DepthwiseOp) -> Shape:
    """A box of whole strips."""
    *lines, pixels, channels = _nonempty(op.space)
    strip = depthwise_strip(op.space[-2])
    cost = least(pixels, strip) * ceil_div(op.terms, 16)
    *box, strips, width = _box((*lines, ceil_div(pixels, strip), channels), cost)
    return *box, least(strips * strip, pixels), width


def _unpool(op: tile.UnpoolOp) -> Shape:
    cost = prod(shape_of(op.output)[1:-1])
    is_wide = at_most(_FEWEST_VERTICES * _SHORTEST_RUN, prod(op.space))
    wide, narrow = (_box(op.space, cost, run) for run in (_SHORTEST_RUN, PANEL_WIDTH))
    return tuple(pick(is_wide, *extents) for extents in zip(wide, narrow, strict=True))


def waits_for_rhs(op: tile.GemmOp) -> Size:
    """A flag for where reading `rhs` bounds the speed: it is large, unpacked, and rows are few."""
    if not isinstance(op, tile.MatmulOp) or op.packed:
        return 0
    if 1 not in tile.layout_of(op.inputs[1]).strides[-2:]:
        return 0
    _, rows, columns = op.space
    return at_most(_UNCACHED_ELEMENTS, op.depth * columns) * at_most(rows, _FEW_ROWS)


def _gemm(op: tile.GemmOp) -> Shape:
    is_transposed = not op.packed and upper(tile.layout_of(op.inputs[0]).strides[-1]) > 1
    # Interleaved terms take the time and the room of one. Each vertex looks its bytes over.
    terms, is_free = ceil_div(op.terms, op.interleave), bool(op.packed) and op.interleave < 4
    return _gemm_box(op.space, terms, is_free, is_transposed, waits_for_rhs(op))


@_remembered
def _gemm_box(space: Shape, terms: Size, is_free: bool, is_transposed: bool, waits: Size) -> Shape:
    """A box of matrices, rows and columns, whose part of the second factor fits the cache.

    `is_free` says that a vertex uses that part as it lies, with no work on it first.
    """
    matrices, rows, columns, depth = _nonempty((*space, terms))
    products = greatest(_LEAST_PRODUCTS, prod(space) * depth // _WANTED_VERTICES)
    products = least(products, _MOST_PRODUCTS)
    width = 256 if is_transposed else 64 * least(greatest(_CACHED_WEIGHTS // 64 // depth, 1), 8)
    width = _cut(columns, width, PANEL_WIDTH)
    # Each vertex packs or fetches its own weights, which takes many rows to pay for.
    is_cached = at_most(columns * depth, _CACHED_WEIGHTS) if is_free else 0
    height = _cut(rows, greatest(_per(products, width, depth), pick(is_cached, 24, 192)), _STRIP)
    # Rows from another core's cache cost more than weights that two cores both fetch.
    is_halved = at_most(2 * (FEWEST_KEPT_ROWS if is_free else 192), rows) * at_most(matrices, 1)
    is_halved *= at_most(columns, 32 * rows) * (1 - waits)
    is_tall = greatest(at_most(rows, height), is_halved * (1 - is_cached) if is_free else 0)
    height = pick(is_halved, least(height, ceil_div(rows, 2)), height)
    if is_tall != 0:
        is_wide = at_most(_FEWEST_VERTICES * _WIDE_STRIP, columns)
        narrowest = pick(is_wide, _WIDE_STRIP, _WIDE_STRIP // 2)
        wanted = greatest(_per(products, height, depth, narrowest), 1) * narrowest
        width = pick(is_tall, _cut(columns, least(width, wanted), PANEL_WIDTH), width)
    if is_free and (is_lone := at_most(rows, 1)) != 0:
        # A lone row is fastest on four panels at once, and one panel makes it wait for its sums.
        width = pick(is_lone, least(columns, round_up(width, _WIDE_STRIP)), width)
    if waits != 0:
        # Memory delivers longer runs of a row faster.
        width = pick(waits, greatest(width, _cut(columns, 2 * _WIDE_STRIP, PANEL_WIDTH)), width)
    return _cut(matrices, _per(products, height, width, depth)), height, width


def reads_blocks_directly(op: tile.QuantizedMatmulOp) -> Size:
    """1 where the product takes its quantised blocks as they lie, and 0 where it expands them."""
    if op.rounds or not op.sums_along_blocks:
        return int(bool(op.rounds))
    return at_most(op.space[0], FEW_FLOAT_ROWS)


def _quantized_matmul(op: tile.QuantizedMatmulOp) -> Shape:
    return _quantized_box(op.space, op.depth, op.is_packed, reads_blocks_directly(op))


@_remembered
def _quantized_box(space: Shape, depth: int, is_packed: bool, is_direct: Size) -> Shape:
    """A box of rows and columns. A thread prepares its own rows, or expands its own weights."""
    rows, columns = _nonempty(space)
    is_cached = upper(columns) * depth <= 32 * _CACHED_WEIGHTS
    kept_rows = max(0 if is_cached else min(_KEPT_ELEMENTS // 2 // depth, 192), FEWEST_KEPT_ROWS)
    height = _cut(rows, pick(is_direct, kept_rows if is_packed else 192, 510), 2 * _STRIP)
    share = columns * _parts(rows, height) // _WANTED_VERTICES
    if is_packed and kept_rows * depth <= _KEPT_ELEMENTS:
        narrowest = pick(at_most(rows, _STRIP - 1), 2 * PANEL_WIDTH, _WIDE_STRIP)
        direct = greatest(share // 2, narrowest, _per(_CACHED_WEIGHTS // 2 // depth, height))
    else:
        # Rounding a row again costs as much as some 30 columns do, unless memory sets the pace.
        direct = greatest(least(64 * height, 512), share)
    width = pick(is_direct, direct, greatest(128, _per(2 * _CACHED_WEIGHTS // depth, height)))
    width = least(width, _per(_MOST_PRODUCTS // depth, height))
    in_pairs = _cut(columns, width, 2 * PANEL_WIDTH)
    return height, pick(at_most(rows, _STRIP - 1), _cut(columns, width, PANEL_WIDTH), in_pairs)


def _entries(op: tile.BlocksOp | tile.GatherPanelsOp) -> Shape:
    return _box(op.space, prod(shape_of(op.output)[len(op.space) :]), run=1)


def _attention(op: tile.AttentionOp) -> Shape:
    matrices, queries = _nonempty(op.space)
    depth, length = shape_of(op.inputs[1])[-2:]
    per_query = length * (depth + shape_of(op.output)[-1])
    rows = greatest(_per(_LEAST_PRODUCTS, per_query), prod(op.space) // _WANTED_VERTICES)
    rows = least(rows, _per(_MOST_PRODUCTS, per_query))
    # Each vertex packs the keys and values for itself.
    least_rows = pick(at_most(_FEWEST_VERTICES, matrices), 128, 32)
    height = _cut(queries, greatest(rows, least_rows), _STRIP)
    return _cut(matrices, _per(rows, height)), height


def _attention_gradient(op: tile.AttentionGradientOp) -> Shape:
    """Whole matrices, since the keys' gradients sum over all queries, and the reverse."""
    (matrices,) = _nonempty(op.space)
    return (_cut(matrices, _per(2 * _LEAST_PRODUCTS, _per(op.flops, matrices))),)


def _append(op: tile.AppendOp) -> Shape:
    tokens, _, width = shape_of(op.inputs[0])
    return _box(op.space, tokens * width, run=1)


def _cached_attention(op: tile.CachedAttentionOp) -> Shape:
    """One head, and tokens whose groups make whole strips. Nothing is packed, so few will do."""
    heads, tokens, _ = _nonempty(op.space)
    multiple = _STRIP // gcd(_STRIP, int(shape_of(op.inputs[0])[2]))
    return 1, _cut(tokens, least(heads * tokens // _WANTED_VERTICES, 96), multiple), 1


def _merge_attention(op: tile.MergeAttentionOp) -> Shape:
    """A box that counts lines, not elements, since a run seldom fills the cache."""
    return _box(op.space, prod(shape_of(op.inputs[0])[2:-1]), run=1)


def _winograd(op: tile.WinogradOp) -> Shape:
    (tiles, columns), depth = _nonempty(op.space), op.channels[0]
    # Weights that do not stay in the cache take more tiles to pay for.
    is_cached = at_most(op.points * depth * columns, 3 * _CACHED_WEIGHTS)
    height = _cut(tiles, pick(is_cached, 2 * _STRIP, 6 * _STRIP), _STRIP)
    # Vertices that share tiles each transform them, so columns are cut only if tiles are few.
    parts = _parts(4, _parts(tiles, height))
    return height, _cut(columns, greatest(_per(columns, parts), _WIDE_STRIP), _WIDE_STRIP)


def _winograd_gradient(op: tile.WinogradGradientOp) -> Shape:
    return 1, *(least(channels, _WIDE_STRIP) for channels in _nonempty(op.channels))


_RULES: dict[type, Callable[[Any], Shape]] = {
    tile.MapOp: _map,
    tile.IotaOp: _map,
    tile.GatherOp: _gather,
    tile.ScatterOp: _scatter,
    tile.ReduceOp: _reduce,
    tile.ExtremesOp: _extremes,
    tile.RowsOp: _rows,
    tile.SuppressOp: lambda op: tuple(1 for _ in op.space),
    tile.GemmOp: _gemm,
    tile.QuantizedMatmulOp: _quantized_matmul,
    tile.BlocksOp: _entries,
    tile.GatherPanelsOp: _entries,
    tile.AttentionOp: _attention,
    tile.AttentionGradientOp: _attention_gradient,
    tile.AppendOp: _append,
    tile.CachedAttentionOp: _cached_attention,
    tile.MergeAttentionOp: _merge_attention,
    tile.WinogradOp: _winograd,
    tile.WinogradGradientOp: _winograd_gradient,
    tile.DepthwiseOp: _depthwise,
    tile.SlidingOp: _sliding,
    tile.UnpoolOp: _unpool,
}
