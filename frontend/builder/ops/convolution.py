"""Convolution and its gradients. Images are `[batch, channels, ...]`."""

from collections.abc import Sequence
from operator import index

from numpy.typing import DTypeLike

from ....dialects import graph
from ....dialects.graph import Window
from ....dialects.graph.expr import Expr
from ....dialects.graph.formulas import conv_gradients
from ....dialects.types import rank_of
from ....support.dtypes import StaticShape
from ..arguments import Ints, element_type, integers_of, is_boolean
from ..blame import blamed
from ..tensor import Tensor, TensorLike, emitted, values_of

Windows = Window | Sequence[Window]
"""One window for all spatial axes, or one for each."""


def per_axis(name: str, given: Ints, count: int) -> StaticShape:
    """One number for each of `count` axes, given either one for all or one for each."""
    values = integers_of(given)
    if len(values) not in (1, count):
        raise ValueError(f"the {name} needs one number, or {count}, got {list(values)}")
    return values * (count // len(values))


def plain_windows(rank: int, stride: Ints, padding: Ints, dilation: Ints) -> list[Window]:
    """The windows for a stride, a padding and a dilation, on an input of this rank."""
    if (count := rank - 2) < 1:
        raise ValueError(f"the input needs a batch, channels and a spatial axis, got {rank} axes")
    pads = integers_of(padding)
    pads = pads if len(pads) == 2 * count else 2 * per_axis("padding", pads, count)
    strides, dilations = per_axis("stride", stride, count), per_axis("dilation", dilation, count)
    return [
        Window(pad=(pads[n], pads[count + n]), kernel_dilation=dilations[n], stride=strides[n])
        for n in range(count)
    ]


def _normal(window: object) -> Window:
    """The same window in Python's own numbers, with one number standing for both ends."""
    if not isinstance(window, Window):
        raise TypeError(f"the window must be an ops.Window, got {type(window).__name__}")
    settings = vars(window).copy()
    for name, default in vars(Window()).items():
        if isinstance(default, tuple):
            settings[name] = per_axis(name, settings[name], 2)
        elif not isinstance(default, bool):
            settings[name] = index(settings[name])
        elif is_boolean(settings[name]):
            settings[name] = bool(settings[name])
        else:
            raise TypeError(f"{name} must be True or False, got {settings[name]!r}")
    return Window(**settings)


def _each_axis(rank: int, window: Windows) -> list[Window]:
    return [*map(_normal, window if isinstance(window, Sequence) else [window] * (rank - 2))]


def windows_of(
    rank: int, stride: Ints, padding: Ints, dilation: Ints, window: Windows | None
) -> list[Window]:
    """The windows that `conv`'s arguments state, by `window` or by the other three."""
    plain = plain_windows(rank, stride, padding, dilation)
    if window is None:
        return plain
    if set(plain) != {Window()}:
        raise ValueError("a window holds the stride, padding and dilation; give them there")
    return _each_axis(rank, window)


@blamed
def conv(
    x: TensorLike,
    weight: TensorLike,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    window: Windows | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The convolution of `x` with `weight[out channels, in channels / groups, ...]`, unflipped.

    The padding is one number, one for each spatial axis, or all the starts and then all the ends.
    A `window` states any transforms instead. `dtype` is the result's, by default that of `x`.
    """
    trace, (image, kernel) = values_of(x, weight)
    windows = windows_of(rank_of(image), stride, padding, dilation, window)
    result = None if dtype is None else element_type(dtype)
    return emitted(trace, graph.ConvOp(image, kernel, windows, index(groups), result))


@blamed
def conv_input_gradient(
    dy: Tensor,
    weight: TensorLike,
    input_shape: StaticShape,
    window: Windows,
    groups: int = 1,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The gradient of `conv`'s input, given that of its result."""
    return _gradient(conv_gradients.input_gradient, dy, weight, input_shape, window, groups, dtype)


@blamed
def conv_weight_gradient(
    x: TensorLike,
    dy: Tensor,
    weight_shape: StaticShape,
    window: Windows,
    groups: int = 1,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The gradient of `conv`'s weight, given that of its result."""
    return _gradient(conv_gradients.kernel_gradient, dy, x, weight_shape, window, groups, dtype)


def _gradient(
    rule: conv_gradients.Gradient,
    dy: Tensor,
    other: TensorLike,
    shape: StaticShape,
    window: Windows,
    groups: int,
    dtype: DTypeLike | None,
) -> Tensor:
    trace, values = values_of(dy, other)
    g, factor = (Expr(value, trace.emit) for value in values)
    result = dy.dtype if dtype is None else element_type(dtype)
    windows = _each_axis(dy.ndim, window)
    return Tensor(trace, rule(g, factor, tuple(shape[2:]), windows, groups, result).value)
