"""Octave convolution (Chen et al. 2019), which keeps some channels at half the resolution."""

from collections.abc import Mapping
from fractions import Fraction
from math import floor

from numpy.typing import DTypeLike

from ....dialects import graph
from ....dialects.graph import Combiner, Window
from ....support.dtypes import widened
from ..arguments import Ints, element_type
from ..blame import blamed
from ..tensor import Tensor, TensorLike, emitted, first_tensor, value_of
from .convolution import Windows, conv, windows_of

PATHS = ("ll", "lh", "hl", "hh")
"""The four convolutions, each named by the part that it reads and the part that it adds to."""

_PARTS = {"l": "low", "h": "high"}


def low_channels(alpha: float | str | Fraction, channels: int) -> int:
    """`floor(alpha * channels)`, for alpha as it is written: 0.29 of 100 channels are 29."""
    return floor(Fraction(str(alpha)) * channels)


def halved(x: Tensor) -> Tensor:
    """Downsamples: the mean of each block of two elements along every spatial axis."""
    field = x.shape[2:]
    if any(size % 2 for size in field):
        raise ValueError(f"to be halved, every spatial axis must be even, got {list(field)}")
    rank, wide = len(field), x if widened(x.dtype) == x.dtype else x.astype(widened(x.dtype))
    sums = graph.PoolOp(Combiner.SUM, value_of(wide), [2] * rank, [Window(stride=2)] * rank)
    return _as(emitted(x.trace, sums) * 0.5**rank, x.dtype)


def doubled(x: Tensor) -> Tensor:
    """Upsamples: each element twice along every spatial axis."""
    emit, (batch, channels, *field) = x.trace.emit, x.shape

    def blocks(width: int) -> list[int]:
        return [batch, channels, *(n for size in field for n in (size, width))]

    repeated = emit.broadcast(emit.reshape(value_of(x), blocks(1)), blocks(2))
    return Tensor(x.trace, emit.reshape(repeated, [batch, channels, *(2 * n for n in field)]))


def _as(x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def _total(part: str, terms: list[Tensor], dtype: DTypeLike) -> Tensor | None:
    if len({term.shape for term in terms}) > 1:
        shapes = " and ".join(str(list(term.shape)) for term in terms)
        raise ValueError(f"the paths to the {_PARTS[part]} output must agree, got {shapes}")
    return _as(sum(terms[1:], terms[0]), dtype) if terms else None


@blamed
def octave_conv(
    low: Tensor | None,
    high: Tensor | None,
    weights: Mapping[str, TensorLike],
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    window: Windows | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Tensor | None, Tensor | None]:
    """Octave convolution of a low-resolution and a high-resolution image.

    It returns `ll(low) + hl(halved(high))` and `doubled(lh(low)) + hh(high)`, with None for an
    output that no path reaches. `weights` holds a weight for each path that exists. All paths share
    the other settings, which are those of `conv`.
    """
    like, inputs = first_tensor(low, high), {"l": low, "h": high}
    _check_paths(weights, inputs)
    windows = windows_of(like.ndim, stride, padding, dilation, window)
    result = like.dtype if dtype is None else element_type(dtype)
    terms: dict[str, list[Tensor]] = {"l": [], "h": []}
    for path in filter(weights.__contains__, PATHS):
        x = first_tensor(inputs[path[0]])
        x = halved(x) if path == "hl" else x
        y = conv(x, weights[path], groups=groups, window=windows, dtype=widened(result))
        terms[path[1]].append(doubled(y) if path == "lh" else y)
    return _total("l", terms["l"], result), _total("h", terms["h"], result)


def _check_paths(weights: object, inputs: Mapping[str, Tensor | None]) -> None:
    if not isinstance(weights, Mapping):
        raise TypeError(f"the weights must be a dict by path, got {type(weights).__name__}")
    paths: list[object] = [*weights]
    for path in paths:
        if path not in PATHS:
            raise ValueError(f"a path is one of {', '.join(PATHS)}, got {path!r}")
    for part, x in inputs.items():
        is_read = any(f"{part}{end}" in paths for end in _PARTS)
        if is_read and x is None:
            raise ValueError(f"a path reads the {_PARTS[part]} input, which is None")
        if x is not None and not is_read:
            raise ValueError(f"no path reads the {_PARTS[part]} input; give a weight, or None")
