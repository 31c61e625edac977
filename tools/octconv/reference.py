"""The float64 reference of a layer, its test data and the comparison with it.

They share no arithmetic with the compiler.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from ...dialects.graph import Window
from ...dialects.graph.window import Ends
from ...support.dtypes import Array
from .layer import BACKWARD, FORWARD, LEARNING_RATE, UPDATE, Layer, Path

_SEED = 0
_RANGES = {"x": (-1, 5), "w": (-1, 7), "dz": (-3, 7)}
_ZERO = -1


def draw_data(layer: Layer, phases: Collection[str], precision: DTypeLike) -> dict[str, Array]:
    """Inputs, weights and a delta for each path, rounded to `precision`, in the input type."""
    shapes = {**layer.inputs, **{f"w_{path.name}": path.weight_shape for path in layer.paths}}
    if BACKWARD in phases or UPDATE in phases:
        shapes |= {f"dz_{path.name}": path.output_shape for path in layer.paths}
    random = np.random.default_rng(_SEED)
    drawn = ((n, random.uniform(*_RANGES[n.split("_")[0]], shape)) for n, shape in shapes.items())
    return {name: values.astype(precision).astype(layer.input_type) for name, values in drawn}


def _spread(kept: Array, step: int, pad: Ends) -> Array:
    """Dilates and pads a list of positions, with `_ZERO` where a zero is inserted."""
    span, (low, high) = (len(kept) - 1) * step + 1 if len(kept) else 0, map(int, pad)
    places = np.full(low + span + high, _ZERO)
    places[low : low + span : step] = kept
    return places


def _kept(size: int, truncate: Ends) -> Array:
    return np.arange(int(truncate[0]), size - int(truncate[1]))


def _taps(w: Window, size: int, taps: int) -> Iterator[tuple[int, Array, Array]]:
    """Yields each real tap of an axis, the real input elements that it meets, and their outputs.

    The transforms are carried out literally, on positions in place of values.
    """
    image = _spread(_kept(size, w.truncate), w.dilation, w.pad)
    kernel = _spread(_kept(taps, w.kernel_truncate), w.kernel_dilation, w.kernel_pad)
    image, kernel = image[:: -1 if w.flip else 1], kernel[:: -1 if w.kernel_flip else 1]
    length = len(image) - len(kernel) + 1
    origins = _kept(length, w.output_truncate)[:: w.stride]
    first = int(w.output_pad[0])
    for shift in np.flatnonzero(kernel != _ZERO):
        met = image[origins + shift]
        yield int(kernel[shift]), met[met != _ZERO], first + np.flatnonzero(met != _ZERO)


class _Convolution:
    """The three passes of one path, tap by tap.

    Inside, tensors are `[groups, batch, *field, channels]`.
    """

    def __init__(self, layer: Layer, path: Path):
        self._groups, self._path = layer.groups, path
        axes = zip(layer.windows, path.input_shape[2:], layer.kernel, strict=True)
        self._pairings = [
            (
                (..., *(tap for tap, _, _ in taps)),
                (slice(None), slice(None), *np.ix_(*(inputs for _, inputs, _ in taps))),
                (slice(None), slice(None), *np.ix_(*(outputs for _, _, outputs in taps))),
            )
            for taps in product(*(_taps(*axis) for axis in axes))
        ]

    def forward(self, x: Array, w: Array) -> Array:
        x, w, y = self._image(x), self._weights(w), self._image(np.zeros(self._path.output_shape))
        for tap, inputs, outputs in self._pairings:
            y[outputs] += _each_pixel(x[inputs], w[tap].mT)
        return _channels_first(y)

    def backward(self, dz: Array, w: Array) -> Array:
        dz, w, dx = self._image(dz), self._weights(w), self._image(np.zeros(self._path.input_shape))
        for tap, inputs, outputs in self._pairings:
            dx[inputs] += _each_pixel(dz[outputs], w[tap])
        return _channels_first(dx)

    def weight_gradient(self, x: Array, dz: Array) -> Array:
        x, dz, dw = self._image(x), self._image(dz), np.zeros(self._path.weight_shape)
        for tap, inputs, outputs in self._pairings:
            self._weights(dw)[tap] = _rows(dz[outputs]).mT @ _rows(x[inputs])
        return dw

    def _image(self, x: Array) -> Array:
        batch, channels, *field = x.shape
        grouped = x.reshape(batch, self._groups, channels // self._groups, *field)
        return np.ascontiguousarray(np.moveaxis(grouped, (1, 2), (0, -1)))

    def _weights(self, w: Array) -> Array:
        return w.reshape(self._groups, len(w) // self._groups, *w.shape[1:])


def _rows(image: Array) -> Array:
    return image.reshape(len(image), -1, image.shape[-1])


def _each_pixel(image: Array, matrices: Array) -> Array:
    result = _rows(image) @ np.ascontiguousarray(matrices)
    return result.reshape(*image.shape[:-1], matrices.shape[-1])


def _channels_first(image: Array) -> Array:
    groups, batch, *field, channels = image.shape
    return np.moveaxis(image, (0, -1), (1, 2)).reshape(batch, groups * channels, *field)


def _pooled(x: Array) -> Array:
    for axis in range(2, x.ndim):
        pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
        x = pairs.mean(axis + 1)
    return x


def _upsampled(y: Array) -> Array:
    for axis in range(2, y.ndim):
        y = y.repeat(2, axis)
    return y


def expected_results(
    layer: Layer, phases: Collection[str], data: Mapping[str, Array]
) -> dict[str, Array]:
    results: dict[str, Array] = {}
    for path in layer.paths:
        x, w = (data[name].astype(np.float64) for name in (path.source, f"w_{path.name}"))
        x, conv = _pooled(x) if path.is_pooled else x, _Convolution(layer, path)
        if FORWARD in phases:
            y = _upsampled(conv.forward(x, w)) if path.is_upsampled else conv.forward(x, w)
            results[path.destination] = results.get(path.destination, 0) + y
        if BACKWARD in phases or UPDATE in phases:
            dz = data[f"dz_{path.name}"].astype(np.float64)
            if BACKWARD in phases:
                results[f"dx_{path.name}"] = conv.backward(dz, w)
            if UPDATE in phases:
                results[f"w_{path.name}_updated"] = w - LEARNING_RATE * conv.weight_gradient(x, dz)
    return results


@dataclass(frozen=True)
class Tolerance:
    """The relative and the absolute error that validation allows."""

    relative: float
    absolute: float

    def mismatches(self, actual: Array, expected: Array) -> Array:
        """The indices, a row each, of the elements that fail. A NaN or an infinity always fails."""
        error, sizes = np.abs(actual - expected), (np.abs(actual), np.abs(expected))
        with np.errstate(invalid="ignore"):
            passes = (error <= self.absolute) | (error <= self.relative * np.minimum(*sizes))
        return np.argwhere(~(passes | (np.maximum(*sizes) <= self.relative)))
