"""Arithmetic on indices. Python's own needs checks for signs and zero that cannot matter here."""

from typing import Any

from numba import types

from .vectors import WORD, call, intrinsic, word


@intrinsic(types.int64)
def least(builder: Any, a: Any, b: Any) -> Any:
    return call(builder, "llvm.smin.i64", WORD, word(a), word(b))


@intrinsic(types.int64)
def greatest(builder: Any, a: Any, b: Any) -> Any:
    return call(builder, "llvm.smax.i64", WORD, word(a), word(b))


@intrinsic(types.boolean)
def within(builder: Any, index: Any, size: Any) -> Any:
    """`0 <= index < size`."""
    return builder.icmp_unsigned("<", word(index), word(size))


@intrinsic(types.int64)
def either(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, without a branch."""
    return builder.select(builder.icmp_signed("!=", condition, WORD(0)), word(a), word(b))


@intrinsic(types.UniTuple(types.int64, 2))
def divide(builder: Any, a: Any, b: Any) -> list[Any]:
    """`divmod(a, b)`, for `a >= 0` and `b > 0`."""
    return [builder.udiv(word(a), word(b)), builder.urem(word(a), word(b))]


@intrinsic(types.UniTuple(types.int64, 3))
def split(builder: Any, vertex: Any, size: Any, extent: Any) -> list[Any]:
    """A vertex's first and last index along one axis, and its number along the other axes."""
    count = builder.udiv(builder.add(size, builder.sub(extent, WORD(1))), extent)
    rest, position = divide(builder, vertex, count)
    first = builder.mul(position, extent)
    return [first, least(builder, builder.add(first, extent), size), rest]


@intrinsic(types.UniTuple(types.int64, 2))
def taps_inside(builder: Any, corner: Any, taps: Any, dilation: Any, field: Any) -> list[Any]:
    """The range of the taps `t` for which `0 <= corner + t * dilation < field`."""

    def taps_before(position: Any) -> Any:
        distance = greatest(builder, builder.sub(position, corner), 0)
        rounded_up = builder.add(distance, builder.sub(dilation, WORD(1)))
        return least(builder, builder.udiv(rounded_up, dilation), taps)

    return [taps_before(WORD(0)), taps_before(field)]
