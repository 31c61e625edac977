"""The search for the scale and the zero point that give each block the least error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....support.dtypes import BFLOAT16, Array

_STEPS = np.linspace(14.3, 17.1, 8, dtype=np.float32)
"""The numbers of steps that a 4-bit block's range is tried at. Over 15, its ends are clipped."""

_WIDER_SCALES = 4
"""The scales that an 8-bit block tries, each about 1% wider than the last."""

_PRIOR_ROWS = 32
"""The rows of even weights that an estimate of importance starts from, against noise."""

_LEAST_SHARE = 0.1
_TINY = 2.0**-126


@dataclass(frozen=True)
class Format:
    """How a matrix is quantised. 4-bit blocks have zero points, and 8-bit ones are symmetric."""

    bits: int
    block: int

    @property
    def has_zeros(self) -> bool:
        return self.bits == 4


class QuantizedBlocks(NamedTuple):
    """Quantised blocks, whose values are `(levels - zeros) * scales`."""

    levels: Array
    scales: Array
    zeros: Array
    error: float
    """The sum of the squared errors."""

    energy: float
    """The sum of the squared weights."""


def search(x: Array, format: Format) -> QuantizedBlocks:
    """Quantises f32 weights of shape [block, blocks, rows]. Rows come last, for long loops."""
    low, high = np.minimum(x.min(0), 0), np.maximum(x.max(0), 0)
    grid = _Grid(x, format.bits)
    scales, zeros = (_with_zeros if format.has_zeros else _symmetric)(grid, low, high)
    levels, errors = grid.fit(scales, zeros)
    # In steps and then in f64, so that no scale overflows a square.
    squares, steps = np.square(scales, dtype=np.float64), np.add(errors, levels, out=grid.spare)
    error, energy = (float((_dot(y, y) * squares).sum()) for y in (errors, steps))
    stored = np.add(levels, zeros, out=levels).astype(np.uint8)
    return QuantizedBlocks(stored, scales, zeros.astype(np.uint8), error, energy)


class _Grid:
    """Weights, and the buffers in which they are rounded to one set of levels after another."""

    def __init__(self, x: Array, bits: int):
        self.x, self.top = x, 2**bits - 1
        self._levels, self._errors, self.spare = (np.empty_like(x) for _ in range(3))

    def fit(self, scales: Array, zeros: Array) -> tuple[Array, Array]:
        """The nearest levels less the zeros, and the errors in steps. Both last until next time."""
        levels, steps = self._levels, np.multiply(self.x, 1 / scales, out=self._errors)
        np.maximum(np.rint(steps, out=levels), -zeros, out=levels)
        np.minimum(levels, self.top - zeros, out=levels)
        return levels, np.subtract(steps, levels, out=steps)


def _symmetric(grid: _Grid, low: Array, high: Array) -> tuple[Array, Array]:
    """The scale with the least squared error, of a few that clip nothing, and the middle level."""
    # With a sign in the scale, the largest weight gets the one level that has no opposite.
    tightest, zeros = np.where(high > -low, high, low) / -128, np.full_like(low, 128)
    scales, least = tightest, np.full(low.shape, np.inf)
    for number in range(_WIDER_SCALES):
        _, errors = grid.fit(tried := _rounded(tightest * (1 + number / 128)), zeros)
        error = _dot(errors, errors) * np.square(tried, dtype=np.float64)
        scales, least = np.where(error < least, tried, scales), np.minimum(error, least)
    return scales, zeros


def _with_zeros(grid: _Grid, low: Array, high: Array) -> tuple[Array, Array]:
    """The scale and the zero point, by a grid search in which weighted least squares refit each."""
    importance = _importance(grid, np.maximum(high, -low))
    scales, zeros, least = np.ones_like(low), np.zeros_like(low), np.full(low.shape, np.inf)
    for count in _STEPS:
        scale = np.maximum((high - low) / count, _TINY)
        zero = np.rint((grid.top - (high + low) / scale) / 2).clip(0, grid.top)
        levels, errors = grid.fit(scale, zero)
        weighted = np.multiply(levels, importance, out=grid.spare)
        slope, curvature = _dot(weighted, errors), _dot(weighted, levels)
        change = slope / np.maximum(curvature, _TINY)
        error = _dot(np.multiply(errors, importance, out=grid.spare), errors) - change * slope
        error = error * np.square(scale, dtype=np.float64)
        is_better, least = error < least, np.minimum(error, least)
        scales = np.where(is_better, scale * (1 + change), scales)
        zeros = np.where(is_better, zero, zeros)
    return _rounded(scales), zeros


def _importance(grid: _Grid, largest: Array) -> Array:
    """The weight of an error at each position of the depth, of shape [block, blocks, 1].

    Training leaves small weights where inputs are large, so a position whose weights are small in
    all rows, beside the others of their blocks, counts for more.
    """
    shares = np.divide(grid.x, np.maximum(largest, _TINY), out=grid.spare)
    np.square(shares, out=shares)
    shares *= len(shares) / np.maximum(shares.sum(0), 1)
    mean = (shares.sum(2, keepdims=True) + _PRIOR_ROWS) / (shares.shape[2] + _PRIOR_ROWS)
    return np.maximum(mean, _LEAST_SHARE) ** -1.5


def _rounded(scales: Array) -> Array:
    """The nearest scales that bf16 can hold, so that a runtime may keep them in it."""
    return np.copysign(np.maximum(abs(scales), _TINY), scales).astype(BFLOAT16).astype(np.float32)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("kbn,kbn->bn", a, b)
