"""Graph values with operators, so that a decomposition or a gradient reads as its formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import SSAValue

from ...support.dims import Dim, Size, Span
from ...support.dtypes import DType, Shape, widened
from ...support.errors import ModelError
from ..types import dtype_of, shape_of, size_of
from .emitter import Elements, Emitter
from .enumerations import Combiner, Predicate
from .ops import elementwise as e
from .ops.base import TensorOp
from .ops.constants import IotaOp
from .ops.dynamic import DynamicPartOp
from .ops.indexing import GatherOp, ScatterOp
from .ops.linear import MatmulOp
from .ops.reduction import ReduceOp

Operand: TypeAlias = "Expr | float | Dim"


def _operator(
    kind: Callable[[SSAValue, SSAValue], TensorOp], reflected: bool = False
) -> "Callable[[Expr, Operand], Expr]":
    def method(self: "Expr", other: Operand) -> "Expr":
        other = self.like(other)
        return other.apply(kind, self) if reflected else self.apply(kind, other)

    return method


def _comparison(predicate: Predicate) -> "Callable[[Expr, Operand], Expr]":
    return _operator(lambda lhs, rhs: e.CompareOp(predicate, lhs, rhs))


def normal_axis(axis: int, rank: int) -> int:
    """The axis as a number from 0 on. A negative one counts from the end, as in ONNX."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


@dataclass(frozen=True, eq=False)
class Expr:
    """An SSA value whose operators and methods emit graph ops.

    A Python number or an open size takes the element type of the other operand.
    """

    value: SSAValue
    emit: Emitter

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return size_of(self.value)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    def axis(self, axis: int) -> int:
        return normal_axis(axis, self.rank)

    def wrap(self, value: SSAValue | TensorOp) -> "Expr":
        """Another value, or the result of an op that it inserts, with the same emitter."""
        return Expr(self.emit(value) if isinstance(value, TensorOp) else value, self.emit)

    def like(self, values: "Expr | Elements", shape: Sequence[Size] | None = None) -> "Expr":
        """A constant of this element type. An `Expr` is returned as it is."""
        if isinstance(values, Expr):
            return values
        return self.wrap(self.emit.constant(values, self.dtype, shape))

    def apply(self, kind: Callable[..., TensorOp], *others: Operand) -> "Expr":
        return self.wrap(kind(self.value, *(self.like(other).value for other in others)))

    __add__, __radd__ = _operator(e.AddOp), _operator(e.AddOp, reflected=True)
    __sub__, __rsub__ = _operator(e.SubOp), _operator(e.SubOp, reflected=True)
    __mul__, __rmul__ = _operator(e.MulOp), _operator(e.MulOp, reflected=True)
    __truediv__, __rtruediv__ = _operator(e.DivOp), _operator(e.DivOp, reflected=True)
    __pow__, __rpow__ = _operator(e.PowOp), _operator(e.PowOp, reflected=True)
    rem, __xor__, __rshift__ = _operator(e.RemOp), _operator(e.XorOp), _operator(e.ShiftRightOp)
    __and__, __or__ = _operator(e.AndOp), _operator(e.OrOp)
    maximum, minimum = _operator(e.MaxOp), _operator(e.MinOp)
    __lt__, __le__ = _comparison(Predicate.LT), _comparison(Predicate.LE)
    __gt__, __ge__ = _comparison(Predicate.GT), _comparison(Predicate.GE)
    eq, ne = _comparison(Predicate.EQ), _comparison(Predicate.NE)

    def __neg__(self) -> "Expr":
        return self.apply(e.NegOp)

    def __abs__(self) -> "Expr":
        return self.apply(e.AbsOp)

    def sqrt(self) -> "Expr":
        return self.apply(e.SqrtOp)

    def exp(self) -> "Expr":
        return self.apply(e.ExpOp)

    def is_finite(self) -> "Expr":
        return abs(self) < float("inf")

    def clip(self, low: Operand, high: Operand) -> "Expr":
        return self.maximum(low).minimum(high)

    def where(self, condition: "Expr", otherwise: Operand = 0) -> "Expr":
        """`select(condition, self, otherwise)`."""
        return condition.apply(e.SelectOp, self, self.like(otherwise))

    def unless(self, condition: "Expr", instead: Operand = 0) -> "Expr":
        """`select(condition, instead, self)`."""
        return self.like(instead).where(condition, self)

    def scaled(self, factor: float | Dim) -> "Expr":
        return self if factor == 1 else self * factor

    def cast(self, dtype: DType) -> "Expr":
        return self.wrap(self.emit.cast(self.value, dtype))

    def widen(self) -> "Expr":
        """The value, with 16-bit floats cast to f32."""
        return self.cast(widened(self.dtype))

    def reshape(self, *shape: Size) -> "Expr":
        return self.wrap(self.emit.reshape(self.value, shape))

    def unsqueeze(self, axis: int) -> "Expr":
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, axes: Sequence[int]) -> "Expr":
        return self.reshape(*(size for axis, size in enumerate(self.shape) if axis not in axes))

    def along(self, axis: int, rank: int) -> "Expr":
        """This vector, reshaped to broadcast along one axis of a tensor of that rank."""
        return self.reshape(self.size, *[1] * (rank - 1 - axis))

    def broadcast(self, shape: Sequence[Size]) -> "Expr":
        return self.wrap(self.emit.broadcast(self.value, shape))

    def transpose(self, *perm: int) -> "Expr":
        return self.wrap(self.emit.transpose(self.value, perm))

    def move_axis(self, source: int, target: int) -> "Expr":
        others = [axis for axis in range(self.rank) if axis != source]
        return self.transpose(*others[:target], source, *others[target:])

    def slice(self, ranges: Mapping[int, range | Span]) -> "Expr":
        return self.wrap(self.emit.slice(self.value, ranges))

    def at(self, axis: int, position: Size) -> "Expr":
        """The slice at one position of an axis, without that axis."""
        return self.slice({axis: Span(position, 1)}).squeeze([axis])

    def flip(self, axis: int) -> "Expr":
        return self.wrap(self.emit.flip(self.value, [axis]))

    def pad(self, axis: int, ends: tuple[Size, Size], fill: "Expr | None" = None) -> "Expr":
        return self.wrap(self.emit.pad(self.value, axis, ends, fill and fill.value))

    def iota(self, size: Size) -> "Expr":
        return self.wrap(IotaOp(size))

    def positions(self, axis: int) -> "Expr":
        """Each element's position along an axis, shaped to broadcast against this tensor."""
        return self.iota(self.shape[axis]).along(axis, self.rank)

    def gather(self, indices: "Sequence[Expr]", axis: int) -> "Expr":
        return self.wrap(GatherOp(self.value, [index.value for index in indices], axis))

    def scatter(
        self,
        indices: "Sequence[Expr]",
        axis: int,
        updates: "Expr",
        combiner: Combiner = Combiner.REPLACE,
    ) -> "Expr":
        values = [index.value for index in indices]
        return self.wrap(ScatterOp(combiner, updates.value, self.value, values, axis))

    def reduce(self, combiner: Combiner, axes: Sequence[int]) -> "Expr":
        return self.wrap(ReduceOp(combiner, self.value, axes)) if axes else self

    def sum(self, axes: Sequence[int]) -> "Expr":
        return self.reduce(Combiner.SUM, axes)

    def mean(self, axes: Sequence[int]) -> "Expr":
        return self.reduce(Combiner.MEAN, axes)

    def total(self) -> "Expr":
        """The sum of all elements, as a scalar."""
        return self.sum(range(self.rank)).reshape()

    def matmul(
        self, rhs: "Expr", transpose_lhs: bool = False, transpose_rhs: bool = False
    ) -> "Expr":
        return self.wrap(MatmulOp(self.value, rhs.value, transpose_lhs, transpose_rhs))


def concat(tensors: Sequence[Expr], axis: int) -> Expr:
    first = tensors[0]
    return first.wrap(first.emit.concat([tensor.value for tensor in tensors], axis))


def stack(tensors: Sequence[Expr], axis: int) -> Expr:
    return concat([tensor.unsqueeze(axis) for tensor in tensors], axis)


def positions_of(op: DynamicPartOp, emit: Emitter) -> Expr:
    """The positions of a dynamic slice, as a gather's indices.

    A gather counts a negative index from the end, so a negative start is moved out of range.
    """
    size = shape_of(op.input)[op.part_axis]
    index = Expr(op.index, emit)
    start = index.scaled(op.step.value.data) + op.offset.value.data
    return (start + start.iota(op.length)).where(start >= 0, start.minimum(-size - 1))
