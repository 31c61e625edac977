"""Fourier transforms, as products with a table of sines and cosines, in f64, and mel filters."""

from math import log1p, tau

from ....dialects import graph
from ....dialects.graph.expr import Expr, stack
from ....support.dims import Size, Span, least
from ....support.dtypes import FLOAT64
from ....support.errors import UnsupportedError
from ..files.weights import element_type
from ..node import Node, expect
from ..rules import rule
from .linear import product

MAX_LENGTH = 8192
"""The length of the longest transform. The table grows with its square."""


def _parts(x: Expr) -> list[Expr]:
    """The real part, and the imaginary one if there is one."""
    expect(
        x.rank >= 2 and int(x.shape[-1]) in (1, 2), "its input's last axis must have size 1 or 2"
    )
    return [x.cast(FLOAT64).at(x.rank - 1, part) for part in range(x.shape[-1])]


def _over(number: float, length: Size, like: Expr) -> float | Expr:
    return number / length if isinstance(length, int) else number / like.like(length)


def _transform(parts: list[Expr], length: Size, bins: Size, inverse: bool) -> list[Expr]:
    """The first bins of the last axis's spectrum, unscaled. Missing samples are zero."""
    expect(length > 0, "its length must be positive")
    if length > MAX_LENGTH:
        raise UnsupportedError(f"a transform may have at most {MAX_LENGTH} samples, got {length}")
    samples, last = least(parts[0].shape[-1], length), parts[0].rank - 1
    real, *imaginary = (part.slice({last: Span(0, samples)}) for part in parts)
    turns = (real.iota(samples).along(0, 2) * real.iota(bins)).rem(length).cast(FLOAT64)
    angles = turns * _over(tau if inverse else -tau, length, turns)
    cos, sin = (angles.apply(graph.CosOp), angles.apply(graph.SinOp))
    result = [product(real, cos), product(real, sin)]
    for part in imaginary:
        result = [result[0] - product(part, sin), result[1] + product(part, cos)]
    return result


@rule("DFT")
def dft(node: Node, x: Expr, length: Expr | None = None, _axis: Expr | None = None) -> Expr:
    axis, last = x.axis(node.integers("axis", [-2])[0]), x.rank - 2
    expect(axis <= last, "its axis must not be the last")
    parts, given = [part.move_axis(axis, last) for part in _parts(x)], x.shape[axis]
    inverse, onesided = node.flag("inverse"), node.flag("onesided")
    size = node.size("dft_length") if length else 2 * given - 2 if inverse and onesided else given
    if inverse and onesided:
        # A bin stands for its mirror image too, unless it is its own.
        twice = parts[0].iota(given) * 2
        copies = (twice <= size).cast(FLOAT64) + ((twice > 0) & (twice < size)).cast(FLOAT64)
        result = _transform([part * copies for part in parts], size, size, inverse)[:1]
    else:
        result = _transform(parts, size, size // 2 + 1 if onesided else size, inverse)
    y = stack(result, last + 1)
    y = y * _over(1, size, y) if inverse and size != 1 else y
    return y.move_axis(last, axis).cast(x.dtype)


@rule("STFT")
def stft(
    node: Node, x: Expr, _step: Expr, window: Expr | None = None, length: Expr | None = None
) -> Expr:
    parts, step = _parts(x) if x.rank == 3 else [x.cast(FLOAT64)], node.size("frame_step")
    size = node.size("frame_length") if length else window.size if window else x.shape[1]
    expect(step > 0 and size <= x.shape[1], "its frames must advance, and fit in the signal")
    places = x.iota((x.shape[1] - size) // step + 1).along(0, 2) * step + x.iota(size)
    frames = [part.gather([places], 1) for part in parts]
    frames = [frame * window.cast(FLOAT64) for frame in frames] if window else frames
    bins = size // 2 + 1 if node.flag("onesided") else size
    return stack(_transform(frames, size, bins, inverse=False), 3).cast(x.dtype)


@rule("MelWeightMatrix")
def mel_weights(node: Node, bands: Expr, *_: Expr) -> Expr:
    """Triangles whose corners lie evenly on the mel scale, each rounded down to a bin."""
    count, length, rate = map(node.single, ("num_mel_bins", "dft_length", "sample_rate"))
    hertz = [*node.reals("lower_edge_hertz"), *node.reals("upper_edge_hertz")]
    expect(min(count, length, rate) > 0, "its bins, length and sample rate must be positive")
    expect(len(hertz) == 2 and 0 <= hertz[0] <= hertz[1], "its edges must be two rising numbers")
    low, high = (log1p(edge / 700) for edge in hertz)
    mels = bands.iota(count + 2).cast(FLOAT64) * ((high - low) / (count + 2)) + low
    corners = (mels.apply(graph.Expm1Op) * (700 * (length + 1)) / rate).apply(graph.FloorOp)
    left, top, right = (corners.slice({0: Span(start, count)}) for start in range(3))
    bins = bands.iota(length // 2 + 1).cast(FLOAT64).unsqueeze(1)
    rising, falling = (bins - left) / (top - left), (right - bins) / (right - top)
    weights = rising.where(bins < top, falling).maximum(0).unless(bins.eq(top), 1)
    return weights.cast(element_type(node.integer("output_datatype")))
