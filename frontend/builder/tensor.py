"""The tensors that a builder hands out, with Python's operators."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar, TypeAlias

from numpy.typing import ArrayLike, DTypeLike
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.graph import Predicate
from ...dialects.graph.ops.indexing import indexed_shape
from ...dialects.syntax import integer
from ...dialects.types import dtype_of, rank_of, shape_of, size_of, static_shape_of
from ...support.dtypes import INT32, INT64, DType, StaticShape, is_integer
from .arguments import Ints, array_of, axes_of, element_type, integers_of, shape_holding
from .blame import blamed, blaming
from .subscripts import Subscript, parse_subscript
from .trace import Trace

TensorLike: TypeAlias = "Tensor | ArrayLike"
"""A tensor, or a number or an array, which takes the element type of the tensor beside it."""

Kind = Callable[..., graph.TensorOp]


def _operator(name: str, kind: Kind, reflected: bool = False):
    def method(self: "Tensor", other: TensorLike) -> "Tensor":
        with blaming(name):
            return apply(kind, other, self) if reflected else apply(kind, self, other)

    return method


def _operators(name: str, kind: Kind):
    """The methods for `x + y`, `1 + x` and `x += y`."""

    def in_place(self: "Tensor", other: TensorLike) -> "Tensor":
        with blaming(f"{name}="):
            return apply_in_place(kind, self, other)

    return _operator(name, kind), _operator(name, kind, reflected=True), in_place


def comparison(predicate: Predicate) -> Kind:
    return partial(graph.CompareOp, predicate)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A tensor of a builder's program, with NumPy's operators.

    It stands for storage, which in-place ops can write. Indexing, `T` and `reshape` give views of
    that storage.
    """

    trace: Trace
    value: SSAValue
    read_only: str | None = None
    """What the tensor is, for the error message, if it cannot be written."""

    __array_ufunc__ = None
    """Makes NumPy leave `array + tensor` to the tensor."""

    @property
    def shape(self) -> StaticShape:
        return static_shape_of(self.value)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    @property
    def ndim(self) -> int:
        return rank_of(self.value)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> "Tensor":
        """A view with the axes reversed."""
        return self.transpose()

    @blamed
    def transpose(self, *axes: Ints) -> "Tensor":
        """A view with the axes in the given order, by default reversed."""
        perm = axes_of(_flattened(axes), self.ndim) if axes else range(self.ndim)[::-1]
        return view_of(self, self.trace.emit.transpose(value_of(self), perm))

    @blamed
    def reshape(self, *shape: Ints) -> "Tensor":
        """A view of the same elements, in row-major order, in another shape. One size may be -1."""
        resolved = shape_holding(_flattened(shape), self.size)
        return view_of(self, self.trace.emit.reshape(value_of(self), resolved))

    @blamed
    def astype(self, dtype: DTypeLike) -> "Tensor":
        """A copy with this element type. Floats round towards zero to integers."""
        return emitted(self.trace, graph.CastOp(value_of(self), element_type(dtype)))

    __add__, __radd__, __iadd__ = _operators("+", graph.AddOp)
    __sub__, __rsub__, __isub__ = _operators("-", graph.SubOp)
    __mul__, __rmul__, __imul__ = _operators("*", graph.MulOp)
    __truediv__, __rtruediv__, __itruediv__ = _operators("/", graph.DivOp)
    __pow__, __rpow__, __ipow__ = _operators("**", graph.PowOp)
    __and__, __rand__, __iand__ = _operators("&", graph.AndOp)
    __or__, __ror__, __ior__ = _operators("|", graph.OrOp)
    __xor__, __rxor__, __ixor__ = _operators("^", graph.XorOp)
    __lt__ = _operator("<", comparison(Predicate.LT))
    __le__ = _operator("<=", comparison(Predicate.LE))
    __gt__ = _operator(">", comparison(Predicate.GT))
    __ge__ = _operator(">=", comparison(Predicate.GE))
    __eq__: ClassVar[Any] = _operator("==", comparison(Predicate.EQ))
    __ne__: ClassVar[Any] = _operator("!=", comparison(Predicate.NE))
    __hash__ = object.__hash__

    @blamed
    def __neg__(self) -> "Tensor":
        return apply(graph.NegOp, self)

    @blamed
    def __abs__(self) -> "Tensor":
        return apply(graph.AbsOp, self)

    @blamed
    def __invert__(self) -> "Tensor":
        return apply(graph.NotOp, self)

    def __matmul__(self, other: TensorLike) -> "Tensor":
        return matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> "Tensor":
        return matmul(other, self)

    def __getitem__(self, key: object) -> "Tensor":
        with blaming("indexing"):
            view, subscript = _subscripted(self, key)
            if not subscript.indices:
                return view
            return emitted(
                self.trace, graph.GatherOp(view.value, subscript.indices, subscript.axis)
            )

    def __setitem__(self, key: object, source: TensorLike) -> None:
        with blaming("assignment"):
            view, subscript = _subscripted(self, key)
            if subscript.indices:
                _scatter(view, subscript, source)
            else:
                copy_into(view, source)

    @blamed
    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no rows")
        return self.shape[0]

    def __iter__(self) -> "Iterator[Tensor]":
        return (self[row] for row in range(len(self)))

    @blamed
    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the program runs; use ops.where")

    def __array__(self, *_: object, **__: object) -> None:
        raise TypeError("a tensor has no value until the program runs; make it an output")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype})"


def _flattened(parts: Sequence[Ints]) -> StaticShape:
    return tuple(number for part in parts for number in integers_of(part))


def first_tensor(*operands: object) -> Tensor:
    """The first tensor among some operands, all of whose tensors must be of one builder."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        given = ", ".join(type(operand).__name__ for operand in operands) or "nothing"
        raise TypeError(f"expected a tensor, got {given}; make one with the builder's `constant`")
    if any(tensor.trace is not tensors[0].trace for tensor in tensors):
        raise ValueError("the tensors belong to different builders")
    return tensors[0]


def value_of(tensor: Tensor) -> SSAValue:
    """The tensor's SSA value, as the function that is being built sees it."""
    return first_tensor(tensor).trace.local(tensor.value)


def values_of(*operands: TensorLike) -> tuple[Trace, list[SSAValue]]:
    """The operands' trace and their values. Numbers and arrays become constants."""
    like = first_tensor(*operands)
    return like.trace, [
        value_of(x) if isinstance(x, Tensor) else like.trace.constant(array_of(x, like.dtype))
        for x in operands
    ]


def tensor_like(operand: TensorLike, other: Tensor, dtype: DType | None = None) -> Tensor:
    """The operand as a tensor of the other's builder."""
    if isinstance(operand, Tensor):
        return first_tensor(operand, other)
    return Tensor(other.trace, other.trace.constant(array_of(operand, dtype)), "a constant")


def index_value(indices: TensorLike, table: Tensor) -> SSAValue:
    """The value of some indices, with integers other than i32 cast to i64."""
    value = value_of(tensor_like(indices, table))
    is_narrow = is_integer(dtype_of(value)) and dtype_of(value) != INT32
    return table.trace.emit.cast(value, INT64) if is_narrow else value


def emitted(trace: Trace, op: graph.TensorOp) -> Tensor:
    return Tensor(trace, trace.emit(op))


def view_of(tensor: Tensor, value: SSAValue) -> Tensor:
    """The tensor for a view of `tensor`. It is read-only if that one is, or if it broadcasts."""
    is_broadcast = size_of(value) > tensor.size
    reason = "a broadcast, whose elements share storage" if is_broadcast else tensor.read_only
    return Tensor(tensor.trace, value, reason)


def apply(kind: Kind, *operands: TensorLike) -> Tensor:
    trace, values = values_of(*operands)
    return emitted(trace, kind(*values))


def apply_in_place(kind: Kind, target: Tensor, *others: TensorLike) -> Tensor:
    trace, values = values_of(_writable(target), *others)
    return _overwriting(trace, kind(*values), 0)


def copy_into(destination: Tensor, source: TensorLike) -> Tensor:
    trace, (target, values) = values_of(_writable(destination), source)
    op = graph.CopyOp(values, target)
    op.verify_()
    return Tensor(trace, trace.emit.builder.insert(op).result)


def _writable(target: Tensor) -> Tensor:
    if (reason := first_tensor(target).read_only) is not None:
        raise ValueError(f"cannot write to {reason}; use the out-of-place op")
    return target


def _overwriting(trace: Trace, op: graph.TensorOp, position: int) -> Tensor:
    op.properties["inplace"] = integer(position)
    op.verify_()
    return emitted(trace, op)


def _subscripted(tensor: Tensor, key: object) -> tuple[Tensor, Subscript]:
    subscript = parse_subscript(key, tensor.shape, lambda indices: index_value(indices, tensor))
    emit = tensor.trace.emit
    view = emit.reshape(emit.slice(value_of(tensor), subscript.ranges), subscript.shape)
    return view_of(tensor, view), subscript


def _scatter(view: Tensor, subscript: Subscript, source: TensorLike) -> None:
    trace, (target, values) = values_of(_writable(view), source)
    indices, axis = subscript.indices, subscript.axis
    updates = trace.emit.broadcast(values, indexed_shape(target, indices, axis))
    _overwriting(trace, graph.ScatterOp(graph.Combiner.REPLACE, updates, target, indices, axis), 1)


@blamed
def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """`a @ b`, as in NumPy: leading axes broadcast, and a vector stands for a row or a column."""
    trace, (lhs, rhs) = values_of(a, b)
    emit, is_row, is_column = trace.emit, rank_of(lhs) == 1, rank_of(rhs) == 1
    lhs = emit.reshape(lhs, [1, size_of(lhs)]) if is_row else lhs
    rhs = emit.reshape(rhs, [size_of(rhs), 1]) if is_column else rhs
    product = emit(graph.MatmulOp(lhs, rhs))
    *batch, rows, columns = shape_of(product)
    shape = [*batch, *([] if is_row else [rows]), *([] if is_column else [columns])]
    return Tensor(trace, emit.reshape(product, shape))
