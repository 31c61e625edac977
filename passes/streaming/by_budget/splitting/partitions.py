"""Partitions of tensors into pieces, and the tiling of an op that follows from one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import lcm, prod
from typing import Self

from xdsl.ir import Operation, SSAValue

from .....dialects import graph
from .....dialects.exchange.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.types import (
    dtype_of,
    encoding_of,
    is_tensor,
    most_elements_of,
    rank_of,
    shape_of,
    size_of,
)
from .....support.dims import Size, Span, is_static, least, upper
from .....support.dtypes import widened
from .....support.sizes import ceil_div, round_up
from ....analysis.tiling import TILING_RULES, OpTiling, TilingAxis, elementwise_axes, matrix_axis

_MULTIPLES = (64, 16, 1)
"""The lengths that pieces are rounded to, so that they end on whole panels, vectors and blocks."""


@dataclass(frozen=True)
class PiecePartition:
    """Where the pieces of a tensor begin and end along one axis."""

    axis: int
    bounds: tuple[Size, ...]

    @classmethod
    def even(cls, value: SSAValue, axis: int, elements: int, unit: int = 1) -> Self:
        """A partition into pieces of about `elements` each, but of at least one `unit`.

        An open axis is cut as at its upper bound. A shorter one leaves its last pieces empty.
        """
        length = upper(size := shape_of(value)[axis])
        most = max(elements * length // most_elements_of(value), 1)
        multiple = next(n for n in _MULTIPLES if n == 1 or 2 * n <= most)
        multiple = lcm(multiple, unit)
        count = ceil_div(length, max(most // multiple, 1) * multiple)
        step = round_up(ceil_div(length, count), multiple)
        return cls(axis, (*(least(start, size) for start in range(0, length, step)), size))

    @cached_property
    def spans(self) -> list[Span]:
        return [Span.between(start, stop) for start, stop in pairwise(self.bounds)]

    @property
    def is_static(self) -> bool:
        return is_static(self.bounds)

    def can_make(self, other: "PiecePartition") -> bool:
        """Whether it is known which of these pieces hold each of the other's."""
        return self == other or (self.axis == other.axis and self.is_static and other.is_static)

    def on(self, axis: int, convert: "Callable[[Size], Size | None]") -> Self | None:
        """The same pieces on another axis, to whose positions each bound must convert."""
        bounds = tuple(new for bound in self.bounds if (new := convert(bound)) is not None)
        return replace(self, axis=axis, bounds=bounds) if len(bounds) == len(self.bounds) else None


class PieceOpTiling(OpTiling[PiecePartition | None]):
    """How an op runs on pieces. The result has no partition if a `SplitReduction` makes it."""

    @property
    def leading(self) -> PiecePartition:
        """The first partition among the operands, or else that of the result."""
        return next(x for x in (*self.operands, self.result) if isinstance(x, PiecePartition))


def tiling_from(op: Operation, position: int, partition: PiecePartition) -> PieceOpTiling | None:
    """The tiling that takes an operand in these pieces."""
    if partition.axis == 0 and (block := rows_in_a_block(op, position)) > 1:
        return _tiling_by_blocks(op, partition, block)
    axes = (x for x in contiguous_axes(op) if x.operands[position] == partition.axis)
    return next(filter(None, (_tiling(along, partition) for along in axes)), None)


def rows_in_a_block(op: Operation, position: int) -> int:
    """The positions of an operand's first axis that share a scale, if it holds quantised blocks."""
    if not isinstance(op, graph.DequantizeOp | graph.QuantizedMatmulOp):
        return 1
    is_integers = position == int(isinstance(op, graph.QuantizedMatmulOp))
    is_matrix = is_integers and rank_of(op.operands[position]) >= 2
    return op.quantization.block if is_matrix and op.quantization.axis == 0 else 1


def _tiling_by_blocks(op: Operation, partition: PiecePartition, block: int) -> PieceOpTiling | None:
    """The tiling of a quantised op between blocks, whose scales have a position for each block."""
    if any(bound % block != 0 for bound in partition.bounds[:-1]):
        return None
    if isinstance(op, graph.QuantizedMatmulOp):
        along, first = next(matrix_axis(op, 0)), 2
    else:
        along, first = next(elementwise_axes(op)), 1
    if (tiling := _tiling(along, partition)) is None or any(r.blocks for r in op.regions):
        return None
    blocks = PiecePartition(0, tuple(ceil_div(bound, block) for bound in partition.bounds))
    own = (blocks if shape_of(x)[:1] not in ((), (1,)) else None for x in op.operands[first:])
    return replace(tiling, operands=[*tiling.operands[:first], *own])


def tiling_to(op: Operation, partition: PiecePartition) -> PieceOpTiling | None:
    """The tiling that gives the result in these pieces."""
    for along in contiguous_axes(op):
        if along.result == partition.axis and (before := partition.on(0, along.in_operands)):
            return _tiling(along, before)
    return None


def _tiling(along: TilingAxis, partition: PiecePartition) -> PieceOpTiling | None:
    operands = [None if axis is None else replace(partition, axis=axis) for axis in along.operands]
    if isinstance(along.result, Combiner):
        return PieceOpTiling(operands, along.result)
    result = partition.on(along.result, along.in_result)
    return result and PieceOpTiling(operands, result)


def contiguous_axes(op: Operation) -> Iterator[TilingAxis]:
    """The axes along which an op can be tiled into contiguous pieces.

    Beside those of the tiling rules, they are a convolution's output channels, and the first axis
    of an all-reduce.
    """
    if isinstance(op, AllReduceOp):
        # Only on this axis do replicas with different pieces send the elements in the same order.
        yield TilingAxis([0], 0)
    if not isinstance(op, graph.TensorOp) or type(op) not in TILING_RULES:
        return
    if any(map(encoding_of, filter(is_tensor, op.operands))) or not size_of(op.result):
        return
    yield from (along for along in TILING_RULES[type(op)](op) if _suits_pieces(op, along))
    if isinstance(op, graph.ConvOp) and op.groups.value.data == 1 and op.epilogue is None:
        yield TilingAxis([None, 0], 1)


def _suits_pieces(op: graph.TensorOp, along: TilingAxis) -> bool:
    """Whether pieces stay contiguous along the axis, and their partial results lose no bits."""
    if isinstance(op, graph.ReshapeOp):
        assert isinstance(along.result, int)
        before = shape_of(op.input)[: along.operands[0]]
        return prod(before) == prod(shape_of(op.result)[: along.result])
    if isinstance(along.result, int):
        return along.counter is None
    if isinstance(op, graph.ReduceOp):
        return dtype_of(op.result) == widened(dtype_of(op.result))
    is_ungrouped = isinstance(op, graph.ConvOp) and op.groups.value.data == 1
    return is_ungrouped or isinstance(op, graph.MatmulOp | graph.QuantizedMatmulOp)
