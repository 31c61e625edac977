"""Conversions between xDSL's types and NumPy's, and the shape and size of a typed value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from math import prod
from typing import TypeVar, cast

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerType,
    MemRefType,
    NoneAttr,
    Signedness,
    TensorType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..support.dims import Dim, Size, is_static, upper
from ..support.dtypes import (
    BFLOAT16,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    Shape,
    StaticShape,
    widened,
)
from ..support.limits import MAX_ELEMENTS, MAX_RANK
from .dims import DimsAttr, closed, filled, open_ones

_T = TypeVar("_T")

MAX_BYTES = 1 << 48
"""The size of the largest tensor. No address space is larger, and no offset in it can overflow."""

_FLOATS: dict[DType, Attribute] = {
    BFLOAT16: builtin.bf16,
    FLOAT16: builtin.f16,
    FLOAT32: builtin.f32,
    FLOAT64: builtin.f64,
}


def _element_type(dtype: DType) -> Attribute:
    if dtype in _FLOATS:
        return _FLOATS[dtype]
    if dtype.kind == "b":
        return builtin.i1
    signedness = Signedness.UNSIGNED if dtype.kind == "u" else Signedness.SIGNLESS
    return IntegerType(8 * dtype.itemsize, signedness)


ELEMENT_TYPES = {dtype: _element_type(dtype) for dtype in DTYPES.values()}
_DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}


def scalar_type(dtype: DType) -> Attribute:
    """The type of an element in a scalar body: 16-bit floats widened, and integers signless."""
    if dtype.kind == "u":
        return IntegerType(8 * dtype.itemsize)
    return ELEMENT_TYPES[widened(dtype)]


def tensor_type(shape: Iterable[Size], dtype: DType) -> TensorType:
    return _tensor_type(tuple(n if isinstance(n, Dim) else int(n) for n in shape), dtype)


@lru_cache(maxsize=4096)
def _tensor_type(shape: Shape, dtype: DType) -> TensorType:
    check_size(shape, dtype)
    if prod(upper(size) or 1 for size in shape) > MAX_ELEMENTS:
        raise VerifyException(f"a tensor has at most {MAX_ELEMENTS:,} elements, got {list(shape)}")
    encoding = NoneAttr() if is_static(shape) else DimsAttr(open_ones(shape))
    return TensorType(ELEMENT_TYPES[dtype], closed(shape), encoding)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise VerifyException(f"at most {MAX_RANK} axes are supported, got {rank}")


def check_size(shape: Shape, dtype: DType) -> None:
    if DYNAMIC_INDEX in shape:
        raise VerifyException("each ? in a shape needs a size from the type's #graph.dims")
    if any(size < 0 for size in shape):
        raise VerifyException(f"sizes must not be negative, got {list(shape)}")
    check_rank(len(shape))
    if prod(upper(size) or 1 for size in shape) * dtype.itemsize > MAX_BYTES:
        raise VerifyException(f"a tensor of shape {list(shape)} is too large to address")


def _type_of(item: SSAValue | Attribute) -> Attribute:
    return item if isinstance(item, Attribute) else item.type


def per_type(question: Callable[[Attribute], _T]) -> Callable[[SSAValue | Attribute], _T]:
    """A decorator that memoizes a function of a type on the type itself, which is slow to hash."""
    key = f"abele.{question.__name__}"

    @wraps(question)
    def ask(item: SSAValue | Attribute) -> _T:
        type = item.type if isinstance(item, SSAValue) else item
        try:
            return type.__dict__[key]
        except KeyError:
            return vars(type).setdefault(key, question(type))

    return ask


def _shaped(item: SSAValue | Attribute) -> TensorType | MemRefType:
    type = _type_of(item)
    if not isinstance(type, TensorType | MemRefType):
        raise VerifyException(f"expected a tensor or a memref, got {type}")
    return cast("TensorType | MemRefType", type)


@per_type
def open_sizes_of(item: Attribute) -> Shape:
    """The values of a type's `?`s: its open sizes, and then a memref's open strides."""
    type = _shaped(item)
    given = type.encoding if isinstance(type, TensorType) else type.memory_space
    return given.data if isinstance(given, DimsAttr) else ()


@per_type
def shape_of(item: Attribute) -> Shape:
    listed = _shaped(item).get_shape()
    return filled(listed, iter(open_sizes_of(item))) if DYNAMIC_INDEX in listed else listed


def static_shape_of(item: SSAValue | Attribute) -> StaticShape:
    """The shape as numbers. Raises `Undecided` if a size is open."""
    return tuple(map(int, shape_of(item)))


def is_open(item: SSAValue | Attribute) -> bool:
    """Whether this is a tensor or a memref with a size or a stride that only a run knows."""
    return isinstance(_type_of(item), TensorType | MemRefType) and bool(open_sizes_of(item))


def rank_of(item: SSAValue | Attribute) -> int:
    return len(shape_of(item))


@per_type
def size_of(item: Attribute) -> Size:
    return prod(shape_of(item))


def most_elements_of(item: SSAValue | Attribute) -> int:
    return upper(size_of(item))


@per_type
def dtype_of(type: Attribute) -> DType:
    """The element type of a tensor or memref, or the type of a scalar."""
    element = _shaped(type).element_type if isinstance(type, builtin.ShapedType) else type
    if element not in _DTYPES:
        raise VerifyException(f"the element type must be one of {', '.join(DTYPES)}, got {element}")
    return _DTYPES[element]


class SizedEncoding(ABC):
    """A tensor's encoding under which its memory is bytes of another shape, not its elements."""

    @abstractmethod
    def byte_shape(self, shape: Shape) -> StaticShape: ...


@per_type
def bytes_of(item: Attribute) -> int:
    """The memory that a tensor takes when its sizes are at their upper bounds."""
    if isinstance(encoding := encoding_of(item), SizedEncoding):
        return prod(encoding.byte_shape(shape_of(item)))
    return most_elements_of(item) * dtype_of(item).itemsize


@per_type
def encoding_of(item: Attribute) -> Attribute | None:
    type = _shaped(item)
    if isinstance(type, TensorType) and not isinstance(type.encoding, NoneAttr | DimsAttr):
        return type.encoding
    return None


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType)
