"""The tiling rules: for each op, the axes along which its work can be cut into parts.

Tiling replaces an op by several copies, each of which works on one part of its tensors. Batch
serialization tiles into micro-batches, and splitting into pieces. A *partition* says how one tensor
is cut, and a *segment* is a run of ops that all finish one part before they start the next. None of
this concerns the tiles of the tile dialect, which are workers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import exchange, graph
from ...dialects.graph import Combiner
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.graph.ops.cache import lies_by_places
from ...dialects.strided import Layout
from ...dialects.types import is_open, is_tensor, rank_of, shape_of, size_of
from ...support.dims import Size, Span, exactly
from ...support.dtypes import Shape
from .matching import iota_layout, known_elements


@dataclass(frozen=True)
class TilingAxis:
    """An axis of an op's iteration space that can be tiled, and where it lies in each tensor."""

    operands: Sequence[int | None]
    """The axis of each operand, or None for an operand that each part uses whole."""

    result: int | Combiner
    """The axis of the result or, for a split reduction, how the partial results combine."""

    strides: tuple[Size, Size] = (1, 1)
    """The elements that a position stands for, on the operands' axis and on the result's."""

    counter: int | None = None
    """The position of an index operand that counts along the axis, from 0 again in each part."""

    def in_result(self, positions: Size) -> "Size | None":
        """The positions in the result that match so many in the operands, if a whole number do."""
        return exactly(positions * self.strides[0], self.strides[1])

    def in_operands(self, positions: Size) -> "Size | None":
        """The inverse of `in_result`."""
        return exactly(positions * self.strides[1], self.strides[0])


TilingRule = Callable[[Any], Iterable[TilingAxis]]

_PartitionT = TypeVar("_PartitionT")


@dataclass(frozen=True)
class OpTiling(Generic[_PartitionT]):
    """The tiling chosen for one op: a `TilingAxis` with a partition in place of each axis."""

    operands: Sequence[_PartitionT | None]
    result: _PartitionT | Combiner
    counter: int | None = None


def _aligned(operands: Iterable[SSAValue], shape: Shape, axis: int) -> list[int | None]:
    """Each operand's axis that broadcasts to this axis of `shape`, or None if it is repeated."""

    def own(operand: SSAValue) -> int | None:
        at = axis - len(shape) + rank_of(operand)
        return at if at >= 0 and shape_of(operand)[at] == shape[axis] else None

    return [own(operand) for operand in operands]


def elementwise_axes(op: Operation) -> Iterator[TilingAxis]:
    shape = shape_of(op.results[0])
    return (TilingAxis(_aligned(op.operands, shape, axis), axis) for axis in range(len(shape)))


def _except_along(op: graph.RowOp | graph.NormalizeOp | graph.ConcatOp) -> Iterator[TilingAxis]:
    """All axes but the one along which the op works."""
    return (along for along in elementwise_axes(op) if along.result != op.axis.value.data)


def _reshape(op: graph.ReshapeOp) -> Iterator[TilingAxis]:
    """Every pair of an old and a new axis, scaled by their strides. Callers pick those that fit."""
    old, new = shape_of(op.input), shape_of(op.result)
    for source, target in product(range(len(old)), range(len(new))):
        yield TilingAxis([source], target, (prod(old[source + 1 :]), prod(new[target + 1 :])))


def _transpose(op: graph.TransposeOp) -> Iterator[TilingAxis]:
    return (TilingAxis([source], axis) for axis, source in enumerate(op.perm.get_values()))


def _slice(op: graph.SliceOp) -> Iterator[TilingAxis]:
    axes = enumerate(zip(op.spans, shape_of(op.input), strict=True))
    return (TilingAxis([axis], axis) for axis, (taken, size) in axes if taken == Span(0, size))


def _dynamic_part(op: graph.DynamicPartOp) -> Iterator[TilingAxis]:
    axes = (axis for axis in range(rank_of(op.input)) if axis != op.part_axis)
    return (TilingAxis([*[axis] * (len(op.operands) - 1), None], axis) for axis in axes)


def _reduce(op: graph.ReduceOp) -> Iterator[TilingAxis]:
    for axis in range(rank_of(op.input)):
        yield TilingAxis([axis], op.combiner.data if axis in op.axes.get_values() else axis)


def _leading(count: int) -> TilingRule:
    """The rule for an op whose operands and result share their first `count` axes."""
    return lambda op: (TilingAxis([axis] * len(op.operands), axis) for axis in range(count))


def _with_extras(op: graph.EpilogueOp, axes: Iterable[TilingAxis]) -> Iterator[TilingAxis]:
    """The axes of an op's own work, extended to the operands of its epilogue."""
    for along in axes:
        if isinstance(along.result, int):
            extras = _aligned(op.extra_operands, shape_of(op.result), along.result)
            yield replace(along, operands=[*along.operands, *extras])
        elif op.epilogue is None:
            yield along


def _matmul(op: graph.MatmulOp) -> Iterator[TilingAxis]:
    def last_two(operand: SSAValue, is_swapped: bool) -> Sequence[int]:
        return range(rank_of(operand))[-2:][:: -1 if is_swapped else 1]

    shape = shape_of(op.result)
    rows, lhs_depth = last_two(op.lhs, bool(op.transpose_lhs))
    rhs_depth, columns = last_two(op.rhs, bool(op.transpose_rhs))
    axes = [TilingAxis(_aligned(op.operands[:2], shape, n), n) for n in range(len(shape) - 2)]
    axes += [TilingAxis([rows, None], len(shape) - 2), TilingAxis([None, columns], len(shape) - 1)]
    return _with_extras(op, [*axes, TilingAxis([lhs_depth, rhs_depth], Combiner.SUM)])


def _matrices_of_scores(op: graph.ScoringOp) -> Iterator[TilingAxis]:
    shape = op.scores_shape
    return (TilingAxis(_aligned(op.operands, shape, axis), axis) for axis in range(len(shape) - 2))


def _attention(op: graph.AttentionOp) -> Iterator[TilingAxis]:
    yield from _matrices_of_scores(op)
    shape, rows = op.scores_shape, len(op.scores_shape) - 2
    yield TilingAxis([rank_of(op.query) - 2, None, None, *_aligned(op.extras, shape, rows)], rows)


def _cached_attention(op: graph.CachedAttentionOp) -> Iterator[TilingAxis]:
    """The tokens, the heads of the cache, and the queries of a group."""
    rows, heads = shape_of(op.query)[:-1], int(lies_by_places(shape_of(op.keys)))
    owns = [0, None, None, 0, 0], [1, heads, heads, None, None], [2, None, None, None, None]
    for axis, own in enumerate(owns):
        yield TilingAxis([*own, *_aligned(op.extras, rows, axis)], axis)


def _dequantize(op: graph.DequantizeOp) -> Iterator[TilingAxis]:
    """The axes on which the integers lie one by one, and not in blocks."""
    q = op.quantization
    grouped = [q.axis] * (q.block > 1) + [rank_of(op.result) - 1] * (q.bits > 0)
    axes = (along for along in elementwise_axes(op) if along.operands[0] is not None)
    return (along for along in axes if along.result not in grouped)


def _quantized_matmul(op: graph.QuantizedMatmulOp) -> Iterator[TilingAxis]:
    """The rows, and the axes of the matrix on which it is not packed, nor its blocks differ."""
    q, whole = op.quantization, [None] * (1 + len(op.parameters))
    axes = [TilingAxis([axis, *whole], axis) for axis in range(rank_of(op.lhs) - 1)]
    for axis in range(2 if op.parameters else 0):
        has_blocks = axis == q.axis and (op.rounds or q.varies_along(axis, op.parameters))
        if not has_blocks and (axis == 0 or not q.bits):
            axes += matrix_axis(op, axis)
    return _with_extras(op, axes)


def matrix_axis(op: graph.QuantizedMatmulOp, axis: int) -> Iterator[TilingAxis]:
    """An axis of the stored matrix with those that go with it, unless it is padded."""
    if shape_of(op.rhs)[axis] == op.matrix_shape[axis]:
        own = [axis if rank_of(x) and shape_of(x)[axis] != 1 else None for x in op.parameters]
        is_summed, last = axis == bool(op.transpose_rhs), rank_of(op.lhs) - 1
        result = Combiner.SUM if is_summed else last
        yield TilingAxis([last if is_summed else None, axis, *own], result)


def _packed_gather(op: graph.GatherBlocksOp | graph.GatherPanelsOp) -> Iterator[TilingAxis]:
    return (TilingAxis([None, axis], axis) for axis in range(rank_of(op.indices)))


def _conv(op: graph.ConvOp) -> Iterator[TilingAxis]:
    """The batch axis, and the summed axes on which a kernel's gradient has the batch.

    Those are the input channels and, for a depthwise convolution, the first spatial axis.
    """
    axes = [TilingAxis([0, None], 0), TilingAxis([1, 1], Combiner.SUM)]
    if op.window.data[:1] == (graph.Window(),) and shape_of(op.result)[2] == 1:
        axes.append(TilingAxis([2, 2], Combiner.SUM))
    return _with_extras(op, axes)


def _counts_along(index: SSAValue, axis: int, size: Size) -> bool:
    """Whether the index is known to be 0, 1, ..., `size` - 1 along the axis."""
    if (shape := shape_of(index))[axis] != size:
        return False
    if is_open(index):
        strides = tuple(int(n == axis) for n in range(len(shape)))
        return iota_layout(index) == Layout(shape, strides)
    elements = known_elements(index)
    counts = np.arange(int(size))
    return elements is not None and bool((np.moveaxis(elements, axis, -1) == counts).all())


def _indexed(op: graph.GatherOp | graph.ScatterOp) -> Iterator[TilingAxis]:
    """The axes of a gather from a table by indices, from which those of a scatter follow."""
    table, first, count = shape_of(op.input), op.axis.value.data, len(op.indices)
    space = broadcast_shapes([shape_of(index) for index in op.indices])
    for axis in (*range(first), *range(first + count, len(table))):
        result = axis if axis < first else axis - count + len(space)
        yield TilingAxis([axis, *[None] * count], result)
    for axis in range(len(space)):
        owns = _aligned(op.indices, space, axis)
        for n, (index, own) in enumerate(zip(op.indices, owns, strict=True)):
            if own is not None and _counts_along(index, own, table[first + n]):
                yield TilingAxis([first + n, *owns], first + axis, counter=1 + n)
        yield TilingAxis([None, *owns], first + axis)


def _scatter(op: graph.ScatterOp) -> Iterator[TilingAxis]:
    for along in _indexed(op):
        assert isinstance(along.result, int)
        operands, table = [along.result, *along.operands], along.operands[0]
        if table is not None:
            yield TilingAxis(operands, table, counter=along.counter and along.counter + 1)
        elif op.combiner.data == Combiner.SUM:
            yield TilingAxis(operands, Combiner.SUM)


_ELEMENTWISE = (kind for kind in graph.Graph.operations if issubclass(kind, graph.ElementwiseOp))

_SOURCES = (
    graph.ConstantOp,
    graph.IotaOp,
    graph.SizesOp,
    graph.RandomOp,
    graph.PackOp,
    graph.PackBlocksOp,
    graph.ReadOp,
)
_BOUNDARIES = (graph.AssignOp, graph.GradientOp, exchange.HostLoadOp, exchange.HostStoreOp)

TILING_RULES: dict[type[Operation], TilingRule] = {
    **dict.fromkeys(_ELEMENTWISE, elementwise_axes),
    graph.FusedOp: elementwise_axes,
    graph.BroadcastOp: elementwise_axes,
    graph.InitOp: elementwise_axes,
    exchange.DeviceCopyOp: elementwise_axes,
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
    graph.DequantizeOp: _dequantize,
    graph.GatherBlocksOp: _packed_gather,
    graph.GatherPanelsOp: _packed_gather,
    graph.QuantizedMatmulOp: _quantized_matmul,
    graph.MatmulOp: _matmul,
    graph.AttentionOp: _attention,
    graph.AttentionGradientOp: _matrices_of_scores,
    graph.CachedAttentionOp: _cached_attention,
    graph.ConvOp: _conv,
    graph.PoolOp: lambda op: _with_extras(op, [TilingAxis([0], 0), TilingAxis([1], 1)]),
    graph.SuppressOp: lambda op: _leading(rank_of(op.most))(op),
    graph.UnpoolOp: _leading(2),
    graph.CrossEntropyOp: lambda op: _leading(rank_of(op.labels))(op),
    # These differ from position to position, so each part takes a slice of the result.
    **dict.fromkeys((*_SOURCES, *_BOUNDARIES), lambda _: ()),
}
"""The rule of each op. Loops, branches and transfers have none, and run whole."""


def can_be_tiled(op: Operation) -> bool:
    """Whether the op has a tiling rule, and none of its tensors is empty."""
    tensors = filter(is_tensor, (*op.operands, *op.results))
    return type(op) in TILING_RULES and all(map(size_of, tensors))
