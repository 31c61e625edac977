"""Rotary position embedding (RoPE), in the one spelling that imports and patterns lead to."""

from ....support.dims import Span
from ..expr import Expr, concat


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: bool = False) -> Expr:
    """`x` with pairs of its last axis turned by angles, whose `cos` and `sin` broadcast to it.

    With `n` angles, pair `i` is elements `i` and `i + n`, or `2 * i` and `2 * i + 1` if
    `interleaved`. Elements from `2 * n` on stay as they are.
    """
    last, width = x.rank - 1, 2 * cos.shape[-1]
    cos, sin = (table.unsqueeze(table.rank - (not interleaved)) for table in (cos, sin))
    turned = rotated_pairs(x.slice({last: Span(0, width)}), cos, sin, interleaved)
    if width == x.shape[-1]:
        return turned
    return concat([turned, x.slice({last: Span(width, x.shape[-1] - width)})], last)


def rotated_pairs(x: Expr, cos: Expr, sin: Expr, interleaved: bool) -> Expr:
    """`pairs * cos + swapped(pairs) * [-sin, sin]`, where `pairs` is `x` with its last axis split.

    The pairs lie along the last of those two axes if `interleaved`, and else along the first.
    Swapping is a view, so the whole is one elementwise kernel, and so is its gradient.
    """
    *leading, width = x.shape
    pairs = x.reshape(*leading, *((width // 2, 2) if interleaved else (2, width // 2)))
    axis = pairs.rank - (1 if interleaved else 2)
    signs = sin.like([-1, 1] if interleaved else [[-1], [1]])
    return (pairs * cos + pairs.flip(axis) * (sin * signs)).reshape(*x.shape)
