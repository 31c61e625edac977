"""The loop nest of each codelet, and the part of each operand that a box of its loops touches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ....dialects import tile
from ....dialects.graph import PANEL_WIDTH
from ....dialects.strided import Layout
from ....dialects.types import dtype_of, most_elements_of, size_of, static_shape_of
from ....support.dtypes import Array, DType, StaticShape
from ....support.sizes import ceil_div

MATRIX_BYTES = 32
"""The bytes of a sum's terms that the matrix unit multiplies at once."""


@dataclass(frozen=True)
class Loop:
    """One loop of a codelet's nest."""

    name: str
    size: int
    grain: int = 1
    """The unit in which the loop's iterations are divided among tiles."""


@dataclass(frozen=True)
class Index:
    """A position along an operand's axis: `(offset + sum(loop * factor)) // divisor`."""

    terms: tuple[tuple[int, int], ...]
    offset: int = 0
    divisor: int = 1


@dataclass(frozen=True)
class OperandAccess:
    """The affine map from a codelet's loops to the elements of one operand."""

    layout: Layout
    indices: tuple[Index | None, ...]
    """The index along each axis, or None for an axis that every box needs all of."""

    itemsize: int
    is_written: bool
    is_indexed: bool = False
    """Whether data choose the elements, as in a gather: one for each point of the loops."""

    @property
    def loops(self) -> set[int]:
        """The loops on which the accessed element depends."""
        axes = zip(self.indices, self.layout.strides, strict=True)
        return {loop for index, stride in axes if index and stride for loop, _ in index.terms}

    def most_elements(self, extents: Array) -> Array:
        """The most elements that each box needs. `extents` has a row for each loop."""
        if self.is_indexed:
            return extents.prod(axis=0)
        count = np.ones(extents.shape[1], np.int64)
        for index, size, stride in self._axes():
            if index is None:
                count *= size if stride else 1
            elif stride:
                reach = sum((extents[loop] - 1) * factor for loop, factor in index.terms)
                count *= np.minimum(reach // index.divisor + 1, size)
        return count

    def boxes(self, starts: Array, extents: Array) -> tuple[Array, Array]:
        """The starts and extents, along the operand's axes, of what boxes of the loops need."""
        lows, highs = np.zeros((2, len(self.indices), starts.shape[1]), np.int64)
        for axis, (index, size, _) in enumerate(self._axes()):
            highs[axis] = size
            if index is not None:
                first = index.offset + sum(starts[n] * factor for n, factor in index.terms)
                last = first + sum((extents[n] - 1) * factor for n, factor in index.terms)
                lows[axis] = np.clip(first // index.divisor, 0, size)
                highs[axis] = np.clip(last // index.divisor + 1, 0, size)
        return lows, highs - lows

    def _axes(self) -> list[tuple[Index | None, int, int]]:
        shape, strides = map(int, self.layout.shape), map(int, self.layout.strides)
        return list(zip(self.indices, shape, strides, strict=True))


@dataclass(frozen=True)
class Work:
    """A codelet as a loop nest: its iteration space, its accesses and its arithmetic."""

    loops: tuple[Loop, ...]
    operands: tuple[OperandAccess, ...]
    """The access to each operand, in the codelet's order."""

    dtype: DType
    """The type that sets the rate."""

    products: float = 0
    """Multiply-adds at each point of the loops."""

    operations: float = 0
    """Other arithmetic at each point."""

    epilogue: int = 0
    """Operations on each element of the result."""

    matrix_loops: tuple[int, int] | None = None
    """The loops over a sum's terms and over columns, if the matrix unit can run them."""

    @property
    def sizes(self) -> StaticShape:
        return tuple(loop.size for loop in self.loops)

    @property
    def result(self) -> OperandAccess:
        return self.operands[-1]

    @property
    def summed(self) -> list[int]:
        """The loops that do not index the result. To split one among tiles takes a reduction."""
        moving = range(len(self.loops)) if self.result.is_indexed else self.result.loops
        return [loop for loop in range(len(self.loops)) if loop not in moving]


def is_elementwise(op: object) -> bool:
    """Whether an op needs no split, since each tile computes the results that it holds."""
    return isinstance(op, tile.MapOp | tile.IotaOp | tile.CopyOp)


def body_length(op: tile.CodeletOp) -> int:
    """The number of operations in the scalar body, less constants and the yield."""
    return sum(bool(inner.operands and inner.results) for inner in op.body.ops) if op.body else 0


def work_of(op: tile.CodeletOp) -> Work:
    """A codelet's loop nest, by the rule for its class or the nearest base class."""
    work = next(_RULES[kind] for kind in type(op).__mro__ if kind in _RULES)(op)
    # A sum of no terms still has results to write.
    return replace(work, loops=tuple(replace(x, size=max(x.size, 1)) for x in work.loops))


def _along(*loops: int) -> list[Index | None]:
    return [Index(((loop, 1),)) for loop in loops]


def _operand(
    value: SSAValue,
    indices: Sequence[Index | None],
    is_written: bool,
    shape: StaticShape | None = None,
) -> OperandAccess:
    """The access to a value by `indices`. The axes that they leave out are needed whole.

    `shape`, if it is given, splits some of the value's axes first.
    """
    layout = tile.layout_of(value)
    layout = layout if shape is None else layout.reshape(shape)
    assert layout is not None
    padded = (*indices, *[None] * (len(layout.shape) - len(indices)))
    return OperandAccess(layout, padded, dtype_of(value).itemsize, is_written)


def _finishing(
    op: tile.CodeletOp, indices: Sequence[Index | None], shape: StaticShape | None = None
) -> list[OperandAccess]:
    """The accesses to the epilogue's operands and to the output, which have one shape."""
    extras = [_operand(extra, indices, False, shape) for extra in op.extras]
    return [*extras, _operand(op.output, indices, True, shape)]


def _numbered(name: str, sizes: Sequence[int]) -> list[Loop]:
    return [Loop(f"{name}[{n}]" if len(sizes) > 1 else name, size) for n, size in enumerate(sizes)]


def _nest(op: tile.CodeletOp, space: StaticShape) -> Work:
    """The rule for any codelet: an operand follows as many leading axes as it shares."""
    operands: list[OperandAccess] = []
    for position, value in enumerate(op.operands):
        same = [*(a == b for a, b in zip(static_shape_of(value), space, strict=False)), False]
        indices = _along(*range(same.index(False)))
        operands.append(_operand(value, indices, position >= len(op.inputs)))
    points, largest = max(prod(space), 1), max(op.operands, key=most_elements_of)
    loops, dtype = tuple(_numbered("axis", space)), dtype_of(largest)
    operations = int(size_of(largest)) / points
    return Work(
        loops, tuple(operands), dtype, int(op.flops) / 2 / points, operations, body_length(op)
    )


def _any(op: tile.CodeletOp) -> Work:
    return _nest(op, tuple(map(int, op.space)))


def _reduction(op: tile.CodeletOp) -> Work:
    return _nest(op, static_shape_of(op.inputs[0]))


def _rows(op: tile.RowsOp) -> Work:
    """The rule for softmax and its kin, which read a row twice for its statistics.

    The statistics are too few to count as exchange when tiles share a row.
    """
    return replace(_reduction(op), operations=3)


def _indexing(op: tile.GatherOp | tile.ScatterOp) -> Work:
    work = _any(op)
    operands, table = list(work.operands), 0 if isinstance(op, tile.GatherOp) else -1
    operands[table] = replace(operands[table], is_indexed=True)
    return replace(work, operands=tuple(operands), operations=1)


def _packed_gather(op: tile.GatherBlocksOp | tile.GatherPanelsOp) -> Work:
    work = _nest(op, static_shape_of(op.output))
    table, *others = work.operands
    return replace(work, operands=(replace(table, is_indexed=True), *others), operations=1)


def _matrix_loops(op: tile.GemmOp, columns: str, terms: str, depth: int) -> list[Loop]:
    width, run = int(op.space[2]), MATRIX_BYTES // dtype_of(op.inputs[1]).itemsize
    return [
        Loop(columns, width, PANEL_WIDTH if op.packed or width > PANEL_WIDTH else 1),
        Loop(terms, depth, run if depth > run else 1),
    ]


def _panels(
    op: tile.GemmOp, group: Index | None, column: int, depth: Sequence[int], sizes: StaticShape
) -> OperandAccess:
    """The access to a packed second factor, whose depth is the loops `depth`, of these sizes."""
    groups, panels, _, width = static_shape_of(op.inputs[1])
    indices = [group, Index(((column, 1),), divisor=width), *_along(*depth)]
    return _operand(op.inputs[1], indices, False, (groups, panels, *sizes, width))


def _product(
    op: tile.CodeletOp,
    loops: Sequence[Loop],
    operands: Sequence[OperandAccess],
    columns: int | None,
) -> Work:
    """The work of a sum of products. The loop over its terms follows the one over `columns`."""
    matrix = None if columns is None else (columns + 1, columns)
    dtype = dtype_of(op.inputs[1])
    return Work(tuple(loops), tuple(operands), dtype, 1, 0, body_length(op), matrix)


def _matmul(op: tile.MatmulOp) -> Work:
    *batch, rows, _ = static_shape_of(op.output)
    loops = [*_numbered("batch", batch), Loop("rows", rows)]
    loops += _matrix_loops(op, "columns", "depth", int(op.depth))
    *matrices, row, column, term = range(len(loops))
    lhs = _operand(op.inputs[0], _along(*matrices, row, term), False)
    if op.packed:
        rhs = _panels(op, None, column, [term], (int(op.depth),))
    else:
        rhs = _operand(op.inputs[1], _along(*matrices, term, column), False)
    return _product(op, loops, [lhs, rhs, *_finishing(op, _along(*matrices, row, column))], column)


def _quantized_matmul(op: tile.QuantizedMatmulOp) -> Work:
    *leading, columns = static_shape_of(op.output)
    loops = [*_numbered("rows", leading), Loop("columns", columns, PANEL_WIDTH)]
    *rows, column, term = range(len(loops) + 1)
    loops.append(Loop("depth", op.depth, op.blocks.data.length))
    lhs = _operand(op.inputs[0], _along(*rows, term), False, (*leading, op.depth))
    axes = (column, term) if op.transpose_rhs else (term, column)
    sizes = [loops[axis].size for axis in axes]
    if op.is_packed:
        # Panels come first, and then blocks.
        axes, sizes = (x[:: 1 if op.blocks.data.axis else -1] for x in (axes, sizes))

    def stored(value: SSAValue) -> OperandAccess:
        """The access to a part of the matrix, each of whose elements serves several positions."""
        held = zip(axes, sizes, static_shape_of(value), strict=False)
        indices = [Index(((n, 1),), divisor=ceil_div(size, own)) for n, size, own in held]
        return _operand(value, indices, False)

    operands = [lhs, *map(stored, op.rhs), *_finishing(op, _along(*rows, column))]
    return replace(_product(op, loops, operands, column), dtype=dtype_of(op.inputs[0]))


def _attention(op: tile.AttentionOp) -> Work:
    """The rule for attention. Tiles that share a query's keys each have a partial result."""
    *batch, queries, width = static_shape_of(op.output)
    depth, keys = static_shape_of(op.inputs[1])[-2:]
    loops = (*_numbered("batch", batch), Loop("queries", queries), Loop("keys", keys))
    *matrices, query, key = _along(*range(len(loops)))
    axes = [[query], [None, key], [key], *[[query, key]] * len(op.extras), [query]]
    operands = tuple(
        _operand(value, [*matrices, *own], position >= len(op.inputs))
        for position, (value, own) in enumerate(zip(op.operands, axes, strict=True))
    )
    return Work(loops, operands, dtype_of(op.inputs[0]), depth + width, 3 + body_length(op))


def _window(
    op: tile.SlidingOp, result: SSAValue, channels: Sequence[Loop]
) -> tuple[list[Loop], range, range, list[Index | None]]:
    """The loop nest of a sliding window.

    Returns the loops, the numbers of those over pixels and of those over taps, and the image's
    indices less its channels.
    """
    batch, *field, _ = static_shape_of(result)
    loops = [Loop("batch", batch), *_numbered("field", field), *channels]
    taps = range(len(loops), len(loops) + len(field))
    loops += _numbered("kernel", [*map(int, op.tap_counts)])
    slid = [
        Index(((1 + n, window.stride), (taps[n], window.kernel_dilation)), -int(window.pad[0]))
        for n, window in enumerate(op.window.data)
    ]
    return loops, range(1 + len(field)), taps, [*_along(0), *slid]


def _conv(op: tile.ConvOp) -> Work:
    (groups, _, width), sizes = map(int, op.space), tuple(map(int, op.tap_counts))
    channels = _matrix_loops(op, "output channels", "input channels", int(op.depth))
    loops, pixels, taps, slid = _window(op, op.output, [Loop("groups", groups), *channels])
    group, column, term = range(len(pixels), taps.start)
    shape = (*static_shape_of(op.inputs[0])[:-1], groups, int(op.depth))
    image = _operand(op.inputs[0], [*slid, *_along(group, term)], False, shape)
    if op.packed:
        kernel = _panels(op, _along(group)[0], column, [*taps, term], (*sizes, int(op.depth)))
    else:
        shape = (*sizes, int(op.depth), groups, width)
        kernel = _operand(op.inputs[1], _along(*taps, term, group, column), False, shape)
    shape = (*static_shape_of(op.output)[:-1], groups, width)
    finishing = _finishing(op, _along(*pixels, group, column), shape)
    return _product(op, loops, [image, kernel, *finishing], column)


def _channelwise(op: tile.DepthwiseOp | tile.PoolOp | tile.UnpoolOp) -> Work:
    small = op.inputs[1] if isinstance(op, tile.UnpoolOp) else op.output
    loops, pixels, taps, slid = _window(op, small, [Loop("channels", static_shape_of(small)[-1])])
    channel = len(pixels)
    slid, pooled = [*slid, *_along(channel)], _along(*pixels, channel)
    image = _operand(op.inputs[0], slid, False)
    if isinstance(op, tile.DepthwiseOp):
        within_group = [None] * (op.group_width > 1)
        kernel = _operand(op.inputs[1], [*_along(*taps), *within_group, *_along(channel)], False)
        work = _product(op, loops, [image, kernel, *_finishing(op, pooled)], None)
        return replace(work, products=op.group_width)
    if isinstance(op, tile.UnpoolOp):
        rest = [_operand(small, pooled, False), _operand(op.output, slid, True)]
    else:
        rest = _finishing(op, pooled)
    return Work(tuple(loops), (image, *rest), dtype_of(op.inputs[0]), 0, 1, body_length(op))


_RULES: dict[type, Callable[[Any], Work]] = {
    tile.CodeletOp: _any,
    tile.ReduceOp: _reduction,
    tile.ArgReduceOp: _reduction,
    tile.SoftmaxOp: _rows,
    tile.NormalizeOp: _rows,
    tile.CrossEntropyOp: _rows,
    tile.GatherOp: _indexing,
    tile.ScatterOp: _indexing,
    tile.GatherBlocksOp: _packed_gather,
    tile.GatherPanelsOp: _packed_gather,
    tile.QuantizedMatmulOp: _quantized_matmul,
    tile.MatmulOp: _matmul,
    tile.AttentionOp: _attention,
    tile.ConvOp: _conv,
    tile.DepthwiseOp: _channelwise,
    tile.PoolOp: _channelwise,
    tile.UnpoolOp: _channelwise,
}
