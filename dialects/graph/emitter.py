"""Building graph IR tersely, for the importer and for rewrites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from xdsl.builder import Builder
from xdsl.ir import SSAValue

from ...support.dtypes import Array, DType
from ..types import dtype_of, rank_of, shape_of
from .ops.base import TensorOp, replaced
from .ops.elementwise import CastOp
from .ops.shape import BroadcastOp, ConcatOp, ReshapeOp, SliceOp, TransposeOp
from .ops.state import ConstantOp
from .window import Ends


@dataclass(frozen=True)
class Emitter:
    """A builder of graph ops, on top of xDSL's builder or rewriter.

    A helper whose op would change nothing, such as a cast to the same type, returns its operand.
    """

    builder: Builder

    def __call__(self, op: TensorOp) -> SSAValue:
        return self.builder.insert(op).result

    def constant(
        self, values: ArrayLike, dtype: DType, shape: Sequence[int] | None = None
    ) -> SSAValue:
        with np.errstate(over="ignore"):
            array: Array = np.asarray(values, dtype)
        return self(ConstantOp(array if shape is None else np.broadcast_to(array, shape)))

    def scalar(self, value: float, like: SSAValue) -> SSAValue:
        return self.constant(value, dtype_of(like))

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        return x if dtype_of(x) == dtype else self(CastOp(x, dtype))

    def reshape(self, x: SSAValue, shape: Sequence[int]) -> SSAValue:
        return x if shape_of(x) == tuple(shape) else self(ReshapeOp(x, shape))

    def broadcast(self, x: SSAValue, shape: Sequence[int]) -> SSAValue:
        return x if shape_of(x) == tuple(shape) else self(BroadcastOp(x, shape))

    def transpose(self, x: SSAValue, perm: Sequence[int]) -> SSAValue:
        return x if list(perm) == list(range(rank_of(x))) else self(TransposeOp(x, perm))

    def slice(self, x: SSAValue, ranges: dict[int, range]) -> SSAValue:
        """A slice that takes `ranges[axis]` of the axes named, and the whole of the others."""
        whole = [range(size) for size in shape_of(x)]
        taken = [ranges.get(axis, positions) for axis, positions in enumerate(whole)]
        return x if taken == whole else self(SliceOp(x, taken))

    def flip(self, x: SSAValue, axes: Sequence[int]) -> SSAValue:
        return self.slice(x, {axis: range(shape_of(x)[axis])[::-1] for axis in axes})

    def concat(self, inputs: Sequence[SSAValue], axis: int) -> SSAValue:
        return inputs[0] if len(inputs) == 1 else self(ConcatOp(inputs, axis))

    def pad(self, x: SSAValue, axis: int, ends: Ends, fill: SSAValue | None = None) -> SSAValue:
        """Lengthens an axis at both ends with a scalar, by default zero."""

        def margin(size: int) -> list[SSAValue]:
            if size == 0:
                return []
            shape = replaced(shape_of(x), axis, size)
            return [self.broadcast(fill, shape) if fill else self.constant(0, dtype_of(x), shape)]

        return self.concat([*margin(ends[0]), x, *margin(ends[1])], axis)
