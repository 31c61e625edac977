"""A dataflow analysis of the loss: which values are per example, sums or means over the batch."""

from collections.abc import Sequence
from enum import IntEnum, auto
from math import prod

import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import graph
from ....dialects.exchange import HostLoadOp
from ....dialects.graph import Combiner
from ....dialects.names import label_of
from ....dialects.plugins import is_from_plugin
from ....dialects.reference.semantics import SEMANTICS, evaluate
from ....dialects.specialization import is_closed
from ....dialects.types import (
    dtype_of,
    is_open,
    most_elements_of,
    rank_of,
    shape_of,
    size_of,
    static_shape_of,
)
from ....support.dims import Dim, Size, exactly, is_static, upper
from ....support.dtypes import INT64, Array, is_integer
from ....support.errors import UnsupportedError
from ..blocks import inputs_of
from .membership import batched_inputs

_LONGEST_SHAPE = 64
_ARITHMETIC = graph.ViewOp | graph.CastOp | graph.MulOp | graph.ReduceOp | graph.GatherOp


class BatchKind(IntEnum):
    """The way in which a value depends on the batch.

    A result is of the highest kind among its operands, unless its op reduces the batch.
    """

    REPLICATED = auto()
    """The same on all replicas: weights, constants, and scalar inputs."""

    SUM = auto()
    """Made of reductions over the batch, none of which is a mean."""

    MEAN = auto()
    """Made of reductions over the batch, with a mean or a ratio among them."""

    PER_EXAMPLE = auto()
    """Made of this replica's own examples, and not yet reduced."""


class BatchDependence:
    """A forward dataflow analysis that gives each value of a block its `BatchKind`."""

    def __init__(self, block: Block):
        batch = next((shape_of(x)[axis] for x, axis in batched_inputs(block).items()), 1)
        self.batch = batch or 1
        self._kinds: dict[SSAValue, BatchKind] = {
            x: BatchKind.PER_EXAMPLE for x in block.args if rank_of(x)
        }
        self._shapes: dict[SSAValue, Array] = {}
        """The values that follow from integer constants and sizes alone, as arrays of objects."""

        self._counts: dict[SSAValue, set[Size]] = {}
        """The numbers of examples, rows and elements that went into each sum."""

        for op in block.ops:
            self._fold_shapes(op)
            self._kinds.update(dict.fromkeys(op.results, self._kind(op)))

    def __getitem__(self, value: SSAValue) -> BatchKind:
        return self._kinds.get(value, BatchKind.REPLICATED)

    def reduces_batch(self, op: Operation) -> bool:
        """Whether the op reduces examples along the batch's axis, the first, or to a scalar."""
        if not isinstance(op, graph.ReduceOp) or self[op.input] is not BatchKind.PER_EXAMPLE:
            return False
        has_batch = 0 in op.axes.get_values() and self._holds_batches(shape_of(op.input)[0])
        return has_batch or size_of(op.result) == 1 < upper(self.batch)

    def _holds_batches(self, size: Size) -> bool:
        return exactly(size, self.batch) is not None

    def divides_by_count(self, op: Operation) -> bool:
        """Whether the op is a mean that is spelled `x.sum() / x.shape[0]`."""
        return isinstance(op, graph.DivOp) and self.as_count(op.rhs, op.lhs) is not None

    def as_count(self, value: SSAValue, total: SSAValue) -> "Size | None":
        """The value, if it is a size that counts what went into the sum `total`."""
        if (size := self._shapes.get(value)) is None or size.size != 1:
            return None
        return next((n for n in self._counts.get(total, ()) if n == size.item()), None)

    def count_of_mean(self, op: Operation) -> "Size | None":
        """The number of elements that the op averages, if it is a mean over the batch."""
        if isinstance(op, graph.DivOp):
            return self.as_count(op.rhs, op.lhs)
        if isinstance(op, graph.ReduceOp) and op.combiner.data == Combiner.MEAN:
            return size_of(op.input) if self.reduces_batch(op) else None
        return None

    def _kind(self, op: Operation) -> BatchKind:
        if isinstance(op, HostLoadOp):
            return BatchKind.PER_EXAMPLE if rank_of(op.result) else BatchKind.REPLICATED
        if isinstance(op, graph.ReduceOp) and self.reduces_batch(op):
            if op.combiner.data == Combiner.MEAN:
                return BatchKind.MEAN
            shape = shape_of(op.input)
            self._counts[op.result] = {
                self.batch,
                *(prod(shape[: n + 1]) for n in range(len(shape))),
            }
            return BatchKind.SUM
        kind = max(map(self.__getitem__, inputs_of(op)), default=BatchKind.REPLICATED)
        if kind is BatchKind.REPLICATED or not isinstance(op, graph.TensorOp):
            return kind if kind is BatchKind.REPLICATED else BatchKind.PER_EXAMPLE
        if (
            kind is BatchKind.PER_EXAMPLE
            and is_from_plugin(type(op))
            and not self._holds_batches(size_of(op.result))
        ):
            raise UnsupportedError(
                f"{label_of(op)}: {op.name} reduces the batch, and its gradient rule hides how, so "
                "the losses of several batches cannot be combined; leave its gradient to its "
                "decomposition, or give a result for each example"
            )
        is_ratio = isinstance(op, graph.DivOp) and self[op.rhs] is BatchKind.SUM
        if kind is BatchKind.SUM and (is_ratio or self.divides_by_count(op)):
            return BatchKind.MEAN
        if kind is BatchKind.SUM:
            self._counts[op.result] = {n for x in op.operands for n in self._counts.get(x, ())}
        return kind

    def _fold_shapes(self, op: Operation) -> None:
        if not isinstance(op, graph.TensorOp) or is_open(op.result):
            return
        if most_elements_of(op.result) > _LONGEST_SHAPE:
            return
        elements = None
        if isinstance(op, graph.ConstantOp) and is_integer(dtype_of(op.result)):
            elements = op.array
        elif isinstance(op, graph.SizesOp):
            elements = op.sizes.data
        elif isinstance(op, _ARITHMETIC) and all(x in self._shapes for x in op.operands):
            elements = _folded(op, [self._shapes[x] for x in op.operands])
        if elements is not None:
            self._shapes[op.result] = np.array(elements, object).reshape(static_shape_of(op.result))


def _folded(op: graph.TensorOp, operands: Sequence[Array]) -> ArrayLike | None:
    """The elements that a view, a gather, a cast, a product or a reduction gives, if known."""
    if not is_closed(op):
        return None
    if all(is_static(x.flat) for x in operands):
        return evaluate(op, [*map(np.ndarray.astype, operands, map(dtype_of, op.operands))])[0]
    # A size that has been cast to a float is a whole number still.
    first, *others = (
        np.array([n if isinstance(n, Dim) else int(n) for n in x.flat], object).reshape(x.shape)
        for x in operands
    )
    if isinstance(op, graph.ViewOp | graph.GatherOp) and all(is_static(x.flat) for x in others):
        return SEMANTICS[type(op)](op, first, *(x.astype(INT64) for x in others))
    if isinstance(op, graph.ReduceOp) and op.combiner.data in (Combiner.PROD, Combiner.SUM):
        combine = np.prod if op.combiner.data == Combiner.PROD else np.sum
        return combine(first, op.axes.get_values())
    if isinstance(op, graph.MulOp):
        return first * others[0]
    return first if isinstance(op, graph.CastOp) else None
