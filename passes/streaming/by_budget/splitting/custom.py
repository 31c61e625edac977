"""Tilings that no rule can state: of ops that index or reduce along the axis that is cut."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
from xdsl.ir import Operation

from .....dialects import graph
from .....dialects.graph import Combiner
from .....dialects.graph.expr import Expr, concat, stack
from .....dialects.graph.marks import BACKWARD
from .....dialects.graph.ops.base import broadcast_shapes
from .....dialects.types import is_open, rank_of, shape_of
from .....support.dtypes import INT64

_OpT = TypeVar("_OpT", bound=Operation)
_IndexingT = TypeVar("_IndexingT", bound=graph.GatherOp | graph.ScatterOp)


class CustomTiling(ABC, Generic[_OpT]):
    """The computation of one op from the pieces of its operand at `POSITION`, and whole others.

    The axis that is cut is static.
    """

    POSITION = 0

    def __init__(self, op: _OpT, axis: int):
        self.op, self.axis = op, axis
        self.length = shape_of(op.operands[self.POSITION])[axis]

    @property
    @abstractmethod
    def applies(self) -> bool:
        """Whether this is the axis that the op indexes or reduces."""

    @abstractmethod
    def take(self, piece: Expr, positions: range) -> Expr:
        """Emits the work on one piece. Gives a piece of the result, or else a partial result."""

    def within(self, index: Expr, positions: range) -> tuple[Expr, Expr]:
        """A mask of the indices that fall into a piece, and those relative to it, or else 0."""
        index = index.cast(INT64)
        local = index.unless(index < 0, index + self.length) - positions.start
        is_inside = (local >= 0) & (local < len(positions))
        return is_inside, local.where(is_inside)


class SplitReduction(CustomTiling[_OpT], ABC):
    """A custom tiling whose pieces give partial results, from which one whole result follows."""

    def finish(self, last: Expr) -> Expr:
        """The whole result, given what `take` gave for the last piece."""
        return last


class _Indexing(CustomTiling[_IndexingT], ABC):
    """The tiling of an op that indexes a table, along one of the indexed axes."""

    @property
    def applies(self) -> bool:
        return 0 <= self.axis - self.op.axis.value.data < len(self.op.indices)

    def local_indices(self, piece: Expr, positions: range) -> tuple[Expr, list[Expr]]:
        """A mask of the addressed elements that lie in the piece, and the indices into it."""
        indices, first = [*map(piece.wrap, self.op.indices)], self.op.axis.value.data
        is_inside, indices[self.axis - first] = self.within(indices[self.axis - first], positions)
        space = broadcast_shapes([index.shape for index in indices])
        trailing = (1,) * (piece.rank - first - len(indices))
        return is_inside.broadcast(space).reshape(*space, *trailing), indices


class _Gather(_Indexing[graph.GatherOp], SplitReduction[graph.GatherOp]):
    """A gather from each piece, of which a select keeps the elements that the piece holds."""

    _so_far: Expr | None = None

    def take(self, piece: Expr, positions: range) -> Expr:
        op, axis = self.op, self.op.axis.value.data
        if self._so_far is None:
            # A gather from a splat takes no memory, and reports an index that no piece holds.
            blank = piece.like(0, shape_of(op.input))
            self._so_far = blank.gather([*map(piece.wrap, op.indices)], axis)
        is_inside, indices = self.local_indices(piece, positions)
        self._so_far = piece.gather(indices, axis).where(is_inside, piece.wrap(self._so_far.value))
        return self._so_far


class _Scatter(_Indexing[graph.ScatterOp]):
    """A scatter into each piece, with zeros for the updates that belong elsewhere.

    It checks no index, so it applies only to the gradient of a gather, which has checked them.
    """

    POSITION = 1

    @property
    def applies(self) -> bool:
        is_gradient = self.op.combiner.data == Combiner.SUM and BACKWARD in self.op.attributes
        return is_gradient and super().applies

    def take(self, piece: Expr, positions: range) -> Expr:
        is_inside, indices = self.local_indices(piece, positions)
        updates = piece.wrap(self.op.updates).where(is_inside)
        return piece.scatter(indices, self.op.axis.value.data, updates, Combiner.SUM)


class _CrossEntropy(SplitReduction[graph.CrossEntropyOp]):
    """Cross-entropy by a blockwise log-sum-exp over the classes.

    Each piece gives its rows' maxima, their sums of exponentials, and the labels' logits.
    """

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
        log_total = (sums * (maxima - most).exp()).sum(row).apply(graph.LogOp)
        result = most - last.unsqueeze(self.axis) + log_total
        if self.op.statistics:
            result = concat([result, most, log_total], self.axis)
        if (ignored := self.op.ignored_label) is not None:
            counted = labels.ne(ignored)
            result, labels = result.where(counted.unsqueeze(self.axis)), labels.where(counted)
        # On two rows of zeros, the whole op reports a label that is out of range.
        axes = range(labels.rank)
        ends = [labels.reduce(end, axes).reshape() for end in (Combiner.MIN, Combiner.MAX)]
        if is_open(self.op.labels):
            # Without rows, the ends are the identities of their reductions.
            ends = [ends[0].minimum(0), ends[1].maximum(0)]
        check = graph.CrossEntropyOp(last.like(0, (2, self.length)).value, stack(ends, 0).value)
        return result.reshape(*shape_of(self.op.result)) + last.wrap(check).total() * 0


class _ArgReduce(SplitReduction[graph.ArgReduceOp]):
    """An argmax or argmin in two rounds: within each piece, and among the pieces' winners."""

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
        places = concat(self._places, self.axis)
        winner = self._best(concat(self._extremes, self.axis))
        return places.where(places.positions(self.axis).eq(winner)).sum([self.axis])


CUSTOM_TILINGS: dict[type[Operation], type[CustomTiling[Any]]] = {
    graph.GatherOp: _Gather,
    graph.ScatterOp: _Scatter,
    graph.CrossEntropyOp: _CrossEntropy,
    graph.ArgReduceOp: _ArgReduce,
}
