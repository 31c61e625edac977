"""Products of bytes that have zero points, as products of the bytes themselves and corrections.

The first factor becomes ui8 and the second i8, as most dot-product instructions take them. Then
`sum((a - p) * (b - q))` is `sum(a * b) - p * sum(b) - q * sum(a - p)`, exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from ....support.dtypes import INT8, INT32, UINT8, DType
from ..expr import Expr
from ..ops.linear import ConvOp, MatmulOp
from ..window import Window


def top_bit(dtype: DType) -> int:
    return 128 if dtype == UINT8 else -128


def flipped(x: Expr) -> Expr:
    """The bytes in the type of the other sign, 128 more or less, so that they keep their order."""
    return (x ^ top_bit(x.dtype)).cast(INT8 if x.dtype == UINT8 else UINT8)


@dataclass(frozen=True)
class Bytes:
    """A tensor of bytes, and the zero point of the same type that broadcasts against it."""

    values: Expr
    zero: Expr | None

    def of_type(self, dtype: DType) -> "Bytes":
        """The same differences from the zero point, in bytes of either sign."""
        if self.values.dtype == dtype:
            return self
        return Bytes(flipped(self.values), flipped(self.zero or self.values.like(0)))


def untransposed(parameter: Expr, is_transposed: bool) -> Expr:
    """A factor's scale or zero point, shaped to broadcast against the product."""
    last = parameter.rank - 1
    return parameter.move_axis(last, last - 1) if is_transposed and last > 0 else parameter


def _less(sums: Expr, zero: Expr | None, totals: Callable[[], Expr]) -> Expr:
    """`sums - zero * totals()`, or just the sums if there is no zero point."""
    return sums - zero.cast(INT32) * totals() if zero else sums


def _product(a: Expr, b: Expr, transpose_a: bool = False, transpose_b: bool = False) -> Expr:
    return a.wrap(MatmulOp(a.value, b.value, transpose_a, transpose_b, INT32))


def matmul(
    lhs: Bytes, rhs: Bytes, transpose_lhs: bool = False, transpose_rhs: bool = False
) -> Expr:
    """The i32 matrix product. A zero point may differ along any axis but the summed one."""
    lhs, rhs = lhs.of_type(UINT8), rhs.of_type(INT8)
    a, b = lhs.values, rhs.values
    depth = a.shape[-2 if transpose_lhs else -1]
    p = lhs.zero and untransposed(lhs.zero, transpose_lhs)
    q = rhs.zero and untransposed(rhs.zero, transpose_rhs)

    def row_sums() -> Expr:
        sums = _product(a, b.like(1, (depth, 1)), transpose_lhs)
        return _less(sums, p, lambda: sums.like(depth))

    # Products with ones take the sums of rows and columns without a widened copy.
    sums = _product(a, b, transpose_lhs, transpose_rhs)
    sums = _less(sums, p, lambda: _product(a.like(1, (1, depth)), b, False, transpose_rhs))
    return _less(sums, q, row_sums)


def conv(image: Bytes, kernel: Bytes, windows: Sequence[Window], groups: int) -> Expr:
    """The i32 convolution by plain windows. Padding stands for the image's one zero point.

    The kernel's zero point may differ for each output channel.
    """
    image, kernel = image.of_type(UINT8), kernel.of_type(INT8)
    x, w, p = image.values, kernel.values, image.zero and image.zero.reshape()
    outputs, terms, spatial = w.shape[0], prod(w.shape[1:]), [1] * len(windows)
    if p:
        for axis, window in enumerate(windows, 2):
            x = x.pad(axis, window.pad, p)
        windows = [replace(window, pad=(0, 0)) for window in windows]

    def convolved(weights: Expr) -> Expr:
        return x.wrap(ConvOp(x.value, weights.value, windows, groups, INT32))

    def filter_sums() -> Expr:
        sums = _product(x.like(1, (1, terms)), w.reshape(outputs, terms), transpose_b=True)
        return sums.reshape(outputs, *spatial)

    def window_sums() -> Expr:
        sums = convolved(w.like(1, (groups, *w.shape[1:])))
        sums = _less(sums, p, lambda: sums.like(terms))
        if groups == 1:
            return sums
        batch, _, *field = sums.shape
        spread = sums.unsqueeze(2).broadcast((batch, groups, outputs // groups, *field))
        return spread.reshape(batch, outputs, *field)

    q = kernel.zero and kernel.zero.reshape(kernel.zero.size, *spatial)
    return _less(_less(convolved(w), p, filter_sums), q, window_sums)
