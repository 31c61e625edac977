"""How tensors are divided, and the ways in which an op can follow a division."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from math import prod
from typing import Self

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.utils.hints import isa

from .....dialects import graph
from .....dialects.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.types import dtype_of, encoding_of, shape_of, size_of
from .....support.dtypes import widened
from ....analysis.tiling import BATCH_RULES, Cut

_MULTIPLES = (64, 16, 1)
"""Pieces that are long enough end on whole panels, vectors and disk blocks."""


@dataclass(frozen=True)
class Division:
    """Where the pieces of a tensor begin and end along one axis."""

    axis: int
    bounds: tuple[int, ...]

    @classmethod
    def even(cls, value: SSAValue, axis: int, elements: int) -> Self:
        """Pieces of about so many elements, or of one position if that has more."""
        length = shape_of(value)[axis]
        most = max(elements * length // size_of(value), 1)
        multiple = next(n for n in _MULTIPLES if n == 1 or 2 * n <= most)
        count = -(-length // (most // multiple * multiple))
        step = -(-length // count // multiple) * multiple
        return cls(axis, (*range(0, length, step), length))

    @property
    def ranges(self) -> list[range]:
        return [range(start, stop) for start, stop in pairwise(self.bounds)]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def on(self, axis: int, scale: Fraction = Fraction(1)) -> Self | None:
        """The same pieces on an axis that has `scale` positions for each of this one's."""
        bounds = [bound * scale for bound in self.bounds]
        if any(bound.denominator != 1 for bound in bounds):
            return None
        return replace(self, axis=axis, bounds=tuple(map(int, bounds)))


@dataclass(frozen=True)
class Way:
    """How an op runs on pieces. An operand without a division is used whole."""

    operands: Sequence[Division | None]
    result: Division | Combiner | None
    """None if the op has a rule of its own for putting the pieces' results together."""

    def __len__(self) -> int:
        return next(len(d) for d in (self.result, *self.operands) if isinstance(d, Division))


def way_from(op: Operation, position: int, division: Division) -> Way | None:
    """The way that takes an operand in these pieces."""
    for cut in cuts_of(op):
        if cut.operands[position] == division.axis and (way := _way(cut, division)):
            return way
    return None


def way_to(op: Operation, division: Division) -> Way | None:
    """The way that gives the result in these pieces."""
    for cut in cuts_of(op):
        if cut.result == division.axis and (before := division.on(0, 1 / cut.scale)):
            return _way(cut, before)
    return None


def _way(cut: Cut, division: Division) -> Way | None:
    operands = [None if axis is None else division.on(axis) for axis in cut.operands]
    if isinstance(cut.result, Combiner):
        return Way(operands, cut.result)
    result = division.on(cut.result, cut.scale)
    return None if result is None else Way(operands, result)


def cuts_of(op: Operation) -> Iterator[Cut]:
    """The cuts of a batch that hold for one unbroken stretch of an axis, and those of kernels."""
    if isinstance(op, AllReduceOp):
        # Only so do replicas that divide it differently send its elements in the same order.
        yield Cut([0], 0)
    if not isinstance(op, graph.TensorOp) or type(op) not in BATCH_RULES:
        return
    tensors = [x for x in op.operands if isa(x.type, TensorType)]
    if any(map(encoding_of, tensors)) or not size_of(op.result):
        return
    yield from (cut for cut in BATCH_RULES[type(op)](op) if _holds(op, cut))
    if isinstance(op, graph.ConvOp) and op.groups.value.data == 1 and op.epilogue is None:
        yield Cut([None, 0], 1)


def _holds(op: graph.TensorOp, cut: Cut) -> bool:
    if isinstance(op, graph.ReshapeOp):
        assert isinstance(cut.result, int)
        before, after = shape_of(op.input)[: cut.operands[0]], shape_of(op.result)[: cut.result]
        return prod(before) == prod(after)
    if isinstance(cut.result, int):
        return cut.counter is None
    if isinstance(op, graph.ReduceOp):
        return dtype_of(op.result) == widened(dtype_of(op.result))
    return isinstance(op, graph.MatmulOp) or (
        isinstance(op, graph.ConvOp) and op.groups.value.data == 1
    )
