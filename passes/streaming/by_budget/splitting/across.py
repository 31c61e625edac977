"""The table of ops that look along the very axis on which their tensor lies in pieces."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
from xdsl.ir import Operation

from .....dialects import graph
from .....dialects.graph import Combiner
from .....dialects.graph.expr import Expr, concat, stack
from .....dialects.graph.marks import BACKWARD
from .....dialects.graph.ops.base import broadcast_shapes
from .....dialects.types import rank_of, shape_of
from .....support.dtypes import INT64

_OpT = TypeVar("_OpT", bound=Operation)


class Across(ABC, Generic[_OpT]):
    """Takes the pieces of the operand at `POSITION` one by one. The others are whole."""

    POSITION = 0

    def __init__(self, op: _OpT, axis: int):
        self.op, self.axis = op, axis
        self.length = shape_of(op.operands[self.POSITION])[axis]

    @property
    @abstractmethod
    def applies(self) -> bool: ...

    @abstractmethod
    def take(self, piece: Expr, positions: range) -> Expr:
        """A piece of the result or, if the rule has a `finish`, a step towards it."""

    def within(self, index: Expr, positions: range) -> tuple[Expr, Expr]:
        """Where the index falls into the piece, and the index there, which is else 0."""
        index = index.cast(INT64)
        local = index.unless(index < 0, index + self.length) - positions.start
        is_inside = (local >= 0) & (local < len(positions))
        return is_inside, local.where(is_inside)


class Joining(Across[_OpT], ABC):
    @abstractmethod
    def finish(self, last: Expr) -> Expr:
        """The whole result, given what `take` gave for the last piece."""


class _Indexing(Across[_OpT], ABC):
    def local_indices(
        self, op: graph.GatherOp | graph.ScatterOp, piece: Expr, positions: range
    ) -> tuple[Expr, list[Expr]]:
        """Which of the addressed elements lie in the piece, and the indices to them."""
        indices, first = [*map(piece.wrap, op.indices)], op.axis.value.data
        is_inside, indices[self.axis - first] = self.within(indices[self.axis - first], positions)
        space = broadcast_shapes([index.shape for index in indices])
        trailing = (1,) * (piece.rank - first - len(indices))
        return is_inside.broadcast(space).reshape(*space, *trailing), indices

    def is_indexed(self, op: graph.GatherOp | graph.ScatterOp) -> bool:
        return 0 <= self.axis - op.axis.value.data < len(op.indices)


class _Gather(_Indexing[graph.GatherOp], Joining[graph.GatherOp]):
    _so_far: Expr | None = None

    @property
    def applies(self) -> bool:
        return self.is_indexed(self.op)

    def take(self, piece: Expr, positions: range) -> Expr:
        op, axis = self.op, self.op.axis.value.data
        if self._so_far is None:
            # It takes no memory, and reports an index that no piece holds.
            blank = piece.like(0, shape_of(op.input))
            self._so_far = blank.gather([*map(piece.wrap, op.indices)], axis)
        is_inside, indices = self.local_indices(op, piece, positions)
        self._so_far = piece.gather(indices, axis).where(is_inside, piece.wrap(self._so_far.value))
        return self._so_far

    def finish(self, last: Expr) -> Expr:
        return last


class _Scatter(_Indexing[graph.ScatterOp]):
    """Only the gradient of a gather, whose indices that gather has checked."""

    POSITION = 1

    @property
    def applies(self) -> bool:
        op = self.op
        return (
            op.combiner.data == Combiner.SUM and BACKWARD in op.attributes and self.is_indexed(op)
        )

    def take(self, piece: Expr, positions: range) -> Expr:
        is_inside, indices = self.local_indices(self.op, piece, positions)
        updates = piece.wrap(self.op.updates).where(is_inside)
        return piece.scatter(indices, self.op.axis.value.data, updates, Combiner.SUM)


class _CrossEntropy(Joining[graph.CrossEntropyOp]):
    """Each piece gives its rows' maxima, their sums of exponentials, and the labels' logits."""

    def __init__(self, op: graph.CrossEntropyOp, axis: int):
        super().__init__(op, axis)
        self._maxima: list[Expr] = []
        self._sums: list[Expr] = []
        self._picked: Expr | None = None

    @property
    def applies(self) -> bool:
        return self.axis == rank_of(self.op.labels)

    def take(self, piece: Expr, positions: range) -> Expr:
        labels, row = piece.wrap(self.op.labels), [self.axis]
        is_inside, local = self.within(labels, positions)
        rows = [labels.positions(axis) for axis in range(labels.rank)]
        picked = piece.gather([*rows, local], 0).widen()
        self._picked = picked if self._picked is None else picked.where(is_inside, self._picked)
        # A piece may be masked out altogether, and -inf less -inf would be NaN.
        most = piece.reduce(Combiner.MAX, row).widen().maximum(float(np.finfo(picked.dtype).min))
        self._maxima.append(most)
        self._sums.append((piece.widen() - most).exp().sum(row))
        return self._picked

    def finish(self, last: Expr) -> Expr:
        row, labels = [self.axis], last.wrap(self.op.labels).cast(INT64)
        maxima, sums = concat(self._maxima, self.axis), concat(self._sums, self.axis)
        most = maxima.reduce(Combiner.MAX, row)
        total = (sums * (maxima - most).exp()).sum(row).squeeze(row)
        loss = most.squeeze(row) - last + total.apply(graph.LogOp)
        if (ignored := self.op.ignored_label) is not None:
            loss, labels = loss.where(labels.ne(ignored)), labels.where(labels.ne(ignored))
        # On two rows of zeros, the whole op reports a label that is out of range.
        ends = [labels.reduce(end, range(labels.rank)).reshape() for end in _EXTREMES]
        check = graph.CrossEntropyOp(last.like(0, (2, self.length)).value, stack(ends, 0).value)
        return loss + last.wrap(check).total() * 0


_EXTREMES = (Combiner.MIN, Combiner.MAX)


class _ArgReduce(Joining[graph.ArgReduceOp]):
    def __init__(self, op: graph.ArgReduceOp, axis: int):
        super().__init__(op, axis)
        self._extremes: list[Expr] = []
        self._places: list[Expr] = []

    @property
    def applies(self) -> bool:
        return self.axis == self.op.row_axis

    def _best(self, x: Expr) -> Expr:
        op = self.op
        return x.wrap(graph.ArgReduceOp(op.combiner.data, x.value, self.axis, bool(op.last)))

    def take(self, piece: Expr, positions: range) -> Expr:
        self._extremes.append(piece.reduce(self.op.combiner.data, [self.axis]))
        self._places.append(self._best(piece) + positions.start)
        return piece

    def finish(self, last: Expr) -> Expr:
        places, winner = (
            concat(self._places, self.axis),
            self._best(concat(self._extremes, self.axis)),
        )
        return places.where(places.positions(self.axis).eq(winner)).sum([self.axis])


ACROSS: dict[type[Operation], type[Across[Any]]] = {
    graph.GatherOp: _Gather,
    graph.ScatterOp: _Scatter,
    graph.CrossEntropyOp: _CrossEntropy,
    graph.ArgReduceOp: _ArgReduce,
}
