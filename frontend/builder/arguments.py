"""Python's and NumPy's spellings of arrays, element types, shapes and axes."""

from collections.abc import Iterable, Sequence
from math import prod
from operator import index
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...support.dtypes import BOOL, DTYPE_NAMES, FLOAT32, Array, DType, StaticShape, is_float

Ints = int | Sequence[int]
"""One integer or several, as NumPy takes for a shape or for axes."""


def element_type(dtype: DTypeLike) -> DType:
    resolved = np.dtype(dtype).newbyteorder("=")
    if resolved not in DTYPE_NAMES:
        raise TypeError(f"the type must be one of {', '.join(map(str, DTYPE_NAMES))}, got {dtype}")
    return np.dtype(resolved.name)


def array_of(value: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """The value as a new array.

    Without a `dtype`, an array keeps its own and floats are float32.
    """
    array = np.asarray(value)
    own = element_type(array.dtype)
    if dtype is None:
        dtype = FLOAT32 if is_float(own) and not hasattr(value, "dtype") else own
    wanted = element_type(dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(wanted, order="C")
    if not is_float(wanted) and (lost := converted != array).any():
        raise ValueError(f"{wanted} cannot hold {array[lost][0]}; cast the tensor instead")
    return converted


def is_boolean(value: object) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == BOOL


def integers_of(values: SupportsIndex | Iterable[SupportsIndex]) -> StaticShape:
    return tuple(map(index, values)) if isinstance(values, Iterable) else (index(values),)


def axis_of(axis: int, rank: int) -> int:
    """The axis as a number from 0 on. A negative one counts from the end."""
    if not -rank <= index(axis) < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return index(axis) % rank


def axes_of(axes: Ints | None, rank: int) -> StaticShape:
    """The axes as numbers from 0 on. None means all of them."""
    given = range(rank) if axes is None else integers_of(axes)
    resolved = tuple(axis_of(axis, rank) for axis in given)
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"an axis is named twice in {list(given)}")
    return resolved


def shape_holding(shape: StaticShape, size: int) -> StaticShape:
    """The shape with its -1, if any, replaced by the length that gives `size` elements."""
    rest = -prod(shape)
    if shape.count(-1) == 1 and rest > 0 and size % rest == 0:
        return tuple(size // rest if length == -1 else length for length in shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"the new shape must hold {size} elements, got {list(shape)}")
    return shape
