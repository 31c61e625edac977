"""A terse builder of graph IR, for the importer and for rewrites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from xdsl.builder import Builder
from xdsl.ir import SSAValue

from ...support.dims import Dim, Size, Span, is_static
from ...support.dtypes import Array, DType
from ..types import dtype_of, rank_of, shape_of
from .ops.base import TensorOp, replaced
from .ops.constants import ConstantOp, SizesOp
from .ops.elementwise import CastOp
from .ops.shape import BroadcastOp, ConcatOp, ReshapeOp, SliceOp, TransposeOp

Elements = ArrayLike | Dim | Sequence[Size]
"""The values of a constant. An array of objects may hold open sizes."""


def _holds_open_sizes(values: Elements) -> bool:
    return (array := np.asarray(values)).dtype == object and not is_static(array.flat)


@dataclass(frozen=True)
class Emitter:
    """A builder of graph ops, on top of xDSL's builder or rewriter.

    A helper whose op would change nothing, such as a cast to the same type, returns its operand.
    """

    builder: Builder

    def __call__(self, op: TensorOp) -> SSAValue:
        return self.builder.insert(op).result

    def constant(
        self, values: Elements, dtype: DType, shape: Sequence[Size] | None = None
    ) -> SSAValue:
        """A tensor of numbers or sizes, broadcast to `shape`."""
        if _holds_open_sizes(values):
            listed = np.asarray(values, object)
            sizes = [x if isinstance(x, Dim) else int(x) for x in listed.flat]
            tensor = self.cast(self(SizesOp(sizes, listed.shape)), dtype)
            return tensor if shape is None else self.broadcast(tensor, shape)
        with np.errstate(over="ignore"):
            array: Array = np.asarray(values, dtype)
        if shape is not None and not is_static(shape):
            return self.broadcast(self(ConstantOp(array)), shape)
        return self(
            ConstantOp(array if shape is None else np.broadcast_to(array, [*map(int, shape)]))
        )

    def scalar(self, value: float, like: SSAValue) -> SSAValue:
        return self.constant(value, dtype_of(like))

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        return x if dtype_of(x) == dtype else self(CastOp(x, dtype))

    def reshape(self, x: SSAValue, shape: Sequence[Size]) -> SSAValue:
        return x if shape_of(x) == tuple(shape) else self(ReshapeOp(x, shape))

    def broadcast(self, x: SSAValue, shape: Sequence[Size]) -> SSAValue:
        return x if shape_of(x) == tuple(shape) else self(BroadcastOp(x, shape))

    def transpose(self, x: SSAValue, perm: Sequence[int]) -> SSAValue:
        return x if list(perm) == list(range(rank_of(x))) else self(TransposeOp(x, perm))

    def slice(self, x: SSAValue, ranges: Mapping[int, range | Span]) -> SSAValue:
        """A slice that takes `ranges[axis]` of the axes named, and the whole of the others."""
        whole = [Span(0, size) for size in shape_of(x)]
        taken = [Span.of(ranges.get(axis, positions)) for axis, positions in enumerate(whole)]
        return x if taken == whole else self(SliceOp(x, taken))

    def flip(self, x: SSAValue, axes: Sequence[int]) -> SSAValue:
        return self.slice(x, {axis: Span(0, shape_of(x)[axis]).reversed for axis in axes})

    def concat(self, inputs: Sequence[SSAValue], axis: int) -> SSAValue:
        return inputs[0] if len(inputs) == 1 else self(ConcatOp(inputs, axis))

    def pad(
        self, x: SSAValue, axis: int, ends: tuple[Size, Size], fill: SSAValue | None = None
    ) -> SSAValue:
        """Lengthens an axis at both ends with a scalar, by default zero."""

        def margin(size: Size) -> list[SSAValue]:
            if size == 0:
                return []
            shape = replaced(shape_of(x), axis, size)
            return [self.broadcast(fill, shape) if fill else self.constant(0, dtype_of(x), shape)]

        return self.concat([*margin(ends[0]), x, *margin(ends[1])], axis)
