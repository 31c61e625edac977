"""Convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .....dialects import graph
from .....dialects.graph import Combiner, Window
from .....dialects.graph.expr import Expr
from .....dialects.graph.ops.base import broadcast_shapes, same_shape
from .....dialects.graph.window import Ends
from .....support.dims import Dim, Size, Span, greatest, is_static, least
from .....support.dtypes import Shape
from .....support.errors import UnsupportedError
from .....support.sizes import round_up
from ...building.size_arithmetic import first_question
from ...node import Node, expect
from ...rules import rule
from ..elementwise import root


def _per_axis(node: Node, name: str, count: int, default: int) -> list[int]:
    values = node.integers(name, []) or [default] * count
    expect(len(values) == count, f"{name} must have {count} elements, got {values}")
    return values


def stated_windows(node: Node, field: Shape, taps: Sequence[Size]) -> list[Window]:
    rank = len(field)
    expect(rank and len(taps) == rank, f"its kernel {list(taps)} must fit the field {list(field)}")
    pads = _per_axis(node, "pads", 2 * rank, 0)
    strides, dilations = (_per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    expect(min(*strides, *dilations) > 0, "its strides and dilations must be positive")
    return [
        Window(pad=(pads[i], pads[rank + i]), kernel_dilation=dilations[i], stride=strides[i])
        for i in range(rank)
    ]


def _auto_pad(node: Node) -> str:
    words = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return node.keyword("auto_pad", *words) if node.text("auto_pad", "") else "NOTSET"


def _halves(total: Size, mode: str) -> Ends:
    less, more = total // 2, total - total // 2
    return (less, more) if mode == "SAME_UPPER" else (more, less)


def _windows(node: Node, field: Shape, taps: Sequence[Size]) -> list[Window]:
    mode = _auto_pad(node)

    def padded(window: Window, size: Size, count: Size) -> Window:
        last_start, reach = (size - 1) // window.stride * window.stride, window.kernel_size(count)
        low, high = _halves(greatest(last_start + reach - size, 0), mode)
        # Padding that no window reaches is harmless, and makes the result's size a plain quotient.
        high = reach - 1 - low if isinstance(size, Dim) else high
        return replace(window, pad=(0, 0) if mode == "VALID" else (low, high))

    windows = stated_windows(node, field, taps)
    return windows if mode == "NOTSET" else list(map(padded, windows, field, taps))


def convolution_windows(node: Node, x: Expr, kernel: Expr) -> list[Window]:
    taps = list(kernel.shape[2:])
    fits = same_shape(tuple(node.sizes("kernel_shape", taps)), tuple(taps))
    expect(fits, f"kernel_shape must be {taps}")
    return _windows(node, x.shape[2:], taps)


def biased(y: Expr, bias: Expr | None) -> Expr:
    return y + bias.along(1, y.rank) if bias else y


@rule("Conv")
def conv(node: Node, x: Expr, kernel: Expr, bias: Expr | None = None) -> Expr:
    windows = convolution_windows(node, x, kernel)
    return biased(x.wrap(graph.ConvOp(x.value, kernel.value, windows, node.integer("group"))), bias)


@rule("ConvTranspose")
def conv_transpose(node: Node, x: Expr, kernel: Expr, bias: Expr | None = None) -> Expr:
    field, taps, groups = x.shape[2:], kernel.shape[2:], node.integer("group")
    mode, extras = _auto_pad(node), _per_axis(node, "output_padding", len(field), 0)
    wanted = node.integers("output_shape", [])[-len(field) :]
    windows: list[Window] = []
    for axis, stated in enumerate(stated_windows(node, field, taps)):
        reach, crop = stated.kernel_size(taps[axis]), stated.pad
        full = (field[axis] - 1) * stated.stride + reach + extras[axis]
        if wanted or mode.startswith("SAME"):
            excess = full - (wanted[axis] if wanted else field[axis] * stated.stride)
            before, after = _halves(greatest(excess, 0), mode)
            crop = before, after + least(excess, 0)
        low, high = reach - 1 - crop[0], reach - 1 - crop[1] + extras[axis]
        window = Window(
            dilation=stated.stride,
            pad=(greatest(low, 0), greatest(high, 0)),
            kernel_dilation=stated.kernel_dilation,
            kernel_flip=True,
            output_truncate=(greatest(-low, 0), greatest(-high, 0)),
        )
        windows.append(window)
    expect(groups > 0, "its group must be positive")
    inputs, outputs = kernel.shape[0] // groups, kernel.shape[1]
    if groups == 1:
        kernel = kernel.move_axis(1, 0)
    else:
        kernel = kernel.reshape(groups, inputs, outputs, *taps).move_axis(2, 1)
        kernel = kernel.reshape(groups * outputs, inputs, *taps)
    return biased(x.wrap(graph.ConvOp(x.value, kernel.value, windows, groups)), bias)


def _covering(window: Window, size: Size, taps: int) -> Window:
    """The window for `ceil_mode`, padded for a last position that overhangs the input.

    That position counts only if it starts before the upper padding.
    """
    (low, high), reach, stride = window.pad, window.kernel_size(taps), window.stride
    if isinstance(size, Dim):
        return replace(window, pad=(low, least(high + stride, reach) - 1))
    last_start = round_up(low + size + high - reach, stride)
    if last_start < low + size:
        return replace(window, pad=(low, greatest(last_start + reach - low - size, high)))
    return replace(window, pad=(low, greatest(last_start - stride + reach - low - size, 0)))


class _Pool:
    """The windows of a pooling node."""

    def __init__(self, node: Node, x: Expr):
        self.taps, field = node.integers("kernel_shape"), x.shape[2:]
        self.stated = self.windows = _windows(node, field, self.taps)
        # Windows that are padded to the same size cover an open axis as they are.
        if node.flag("ceil_mode") and (is_static(field) or not _auto_pad(node).startswith("SAME")):
            self.windows = list(map(_covering, self.stated, field, self.taps))

    def __call__(self, combiner: Combiner, x: Expr) -> Expr:
        return x.wrap(graph.PoolOp(combiner, x.value, self.taps, self.windows))

    def counts(self, x: Expr, with_padding: bool) -> Expr:
        """The number of elements that each window averages. An overhang never counts."""
        field: list[Size] = []
        windows: list[Window] = []
        for size, stated, window in zip(x.shape[2:], self.stated, self.windows, strict=True):
            ends = zip(stated.pad, window.pad, strict=True)
            low, high = (least(a, b) for a, b in ends) if with_padding else (0, 0)
            field.append(low + size + high)
            windows.append(replace(window, pad=(window.pad[0] - low, window.pad[1] - high)))
        if not any(any(window.pad) for window in windows):
            return x.like(prod(self.taps))
        ones = x.like(1, (1, 1, *field))
        return x.wrap(graph.PoolOp(Combiner.SUM, ones.value, self.taps, windows))

    def origins(self, x: Expr, y: Expr, column_major: bool) -> Expr:
        """MaxPool's indices: where in the flattened `x` each window first holds its maximum."""
        places = x.iota(x.size).reshape(*x.shape)
        if column_major:
            places = places.reshape(*x.shape[:2], *x.shape[:1:-1])
            places = places.transpose(0, 1, *range(x.rank - 1, 1, -1))
        for axis, window in enumerate(self.windows, 2):
            x, places = x.pad(axis, window.pad), places.pad(axis, window.pad, places.like(-1))
        origins = places.like(-1, y.shape)
        for number in reversed(range(prod(self.taps))):
            tap = map(int, np.unravel_index(number, self.taps))
            met = {
                axis: Span(at * w.kernel_dilation, y.shape[axis], w.stride)
                for axis, (at, w) in enumerate(zip(tap, self.windows, strict=True), 2)
            }
            place, element = places.slice(met), x.slice(met)
            origins = place.where((element.eq(y) | element.ne(element)) & (place >= 0), origins)
        return origins


@rule("MaxPool")
def max_pool(node: Node, x: Expr) -> list[Expr]:
    pool = _Pool(node, x)
    y = pool(Combiner.MAX, x)
    return [y, pool.origins(x, y, node.flag("storage_order"))] if node.wants(1) else [y]


@rule("AveragePool")
def average_pool(node: Node, x: Expr) -> Expr:
    pool, wide = _Pool(node, x), x.widen()
    overhung = [w for w, s in zip(pool.windows, pool.stated, strict=True) if w.pad[1] > s.pad[1]]
    if node.flag("count_include_pad") and any(w.kernel_dilation > 1 for w in overhung):
        if question := first_question(x.shape[2:]):
            raise question
        raise UnsupportedError(
            "ONNX and onnxruntime disagree on whether count_include_pad counts what a dilated "
            "window overhangs in ceil_mode; state that padding in pads instead"
        )
    shares = 1 / pool.counts(wide, node.flag("count_include_pad"))
    return (pool(Combiner.SUM, wide) * shares).cast(x.dtype)


@rule("LpPool", "GlobalLpPool")
def lp_pool(node: Node, x: Expr) -> Expr:
    p = node.integer("p")
    powers = abs(x.widen()) ** p
    is_global = node.proto.op_type == "GlobalLpPool"
    sums = powers.sum(range(2, x.rank)) if is_global else _Pool(node, x)(Combiner.SUM, powers)
    return root(sums, p).cast(x.dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Expr) -> Expr:
    combiner = Combiner.MAX if node.proto.op_type == "GlobalMaxPool" else Combiner.MEAN
    return x.reduce(combiner, range(2, x.rank))


@rule("MaxUnpool")
def max_unpool(node: Node, x: Expr, places: Expr, _shape: Expr | None = None) -> Expr:
    field, taps = x.shape[2:], node.integers("kernel_shape")
    axes = zip(field, taps, stated_windows(node, field, taps), strict=True)
    sizes = [(size - 1) * w.stride + count - sum(w.pad) for size, count, w in axes]
    shape = node.sizes("output_shape", [*x.shape[:2], *sizes])
    return x.like(0, [prod(shape)]).scatter([places], 0, x).reshape(*shape)


@rule("Col2Im")
def columns_to_image(node: Node, x: Expr, _image: Expr, _block: Expr) -> Expr:
    field, taps = tuple(node.sizes("image_shape")), node.integers("block_shape")
    windows, rank = stated_windows(node, field, taps), len(field)
    places: list[Expr] = []
    kept: dict[int, Span] = {}
    padded: list[Size] = []
    for axis, (size, count, w) in enumerate(zip(field, taps, windows, strict=True)):
        starts = x.iota(w.output_size(size, count)).along(rank + axis, 2 * rank) * w.stride
        places.append(x.iota(count).along(axis, 2 * rank) * w.kernel_dilation + starts)
        kept[2 + axis] = Span(w.pad[0], size)
        padded.append(w.input_size(size))
    leading = x.shape[0], x.shape[1] // prod(taps)
    columns = x.reshape(*leading, *broadcast_shapes([place.shape for place in places]))
    return x.like(0, (*leading, *padded)).scatter(places, 2, columns, Combiner.SUM).slice(kept)
