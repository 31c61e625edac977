"""NumPy's subscripts, read as a view that a gather may follow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, cast

from xdsl.ir import SSAValue

from ...support.dtypes import StaticShape
from .arguments import is_boolean


@dataclass
class Subscript:
    """A parsed subscript: a slice, a reshape of it, and the index arrays of a gather."""

    ranges: dict[int, range] = field(default_factory=dict[int, range])
    """The positions to slice along each axis."""

    shape: list[int] = field(default_factory=list[int])
    """The view's shape: the slice's, with the new axes and without those that an integer picks."""

    indices: list[SSAValue] = field(default_factory=list[SSAValue])
    axis: int = 0
    """The first of the view's axes that the indices address."""


def parse_subscript(
    key: object, shape: StaticShape, as_index: Callable[[Any], SSAValue]
) -> Subscript:
    """Parses the `key` of `x[key]`. `as_index` turns an index array into a value."""
    items = _expanded(
        cast(tuple[object, ...], key) if isinstance(key, tuple) else (key,), len(shape)
    )
    subscript, axes = Subscript(), iter(enumerate(shape))
    for item in items:
        if item is None:
            subscript.shape.append(1)
            continue
        axis, size = next(axes)
        if isinstance(item, slice):
            subscript.ranges[axis] = positions = range(size)[item]
            subscript.shape.append(len(positions))
        elif is_boolean(item):
            raise TypeError("a mask would select a shape that depends on data; use ops.where")
        elif isinstance(item, Integral):
            if not -size <= int(item) < size:
                raise ValueError(f"index {item} is out of range for axis {axis}, of size {size}")
            subscript.ranges[axis] = range(int(item) % size, int(item) % size + 1)
        else:
            subscript.axis = subscript.axis if subscript.indices else len(subscript.shape)
            subscript.indices.append(as_index(item))
            subscript.shape.append(size)
    picking = [n for n, item in enumerate(items) if not (item is None or isinstance(item, slice))]
    if subscript.indices and picking[-1] - picking[0] >= len(picking):
        raise ValueError("index arrays, and integers with them, must stand side by side")
    return subscript


def _expanded(items: tuple[object, ...], rank: int) -> list[object]:
    """The items, with a whole slice for each axis that they leave out."""
    gaps = [n for n, item in enumerate(items) if item is Ellipsis]
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(gaps) > 1:
        raise ValueError(f"the subscript must address at most {rank} axes, with one `...` at most")
    gap = gaps[0] if gaps else len(items)
    return [*items[:gap], *[slice(None)] * missing, *items[gap + 1 :]]
