"""Convolution, pooling and normalisation. Images are `[batch, channels, ...]`."""

from math import prod

from ....dialects import graph
from ....dialects.graph import Combiner, Window
from ....dialects.graph.elementwise import FLOATS
from ....dialects.types import rank_of
from ....support.dtypes import Shape, widened
from ..arguments import Integers, axis_of, integers_of
from ..blame import blamed
from ..tensor import Operand, Tensor, emitted, value_of, values_of


def _per_axis(name: str, given: Integers, count: int) -> Shape:
    values = integers_of(given)
    if len(values) not in (1, count):
        raise ValueError(f"the {name} needs one number, or {count}, got {list(values)}")
    return values * (count // len(values))


def _windows(rank: int, stride: Integers, padding: Integers, dilation: Integers) -> list[Window]:
    if (count := rank - 2) < 1:
        raise ValueError(f"the input needs a batch, channels and a spatial axis, got {rank} axes")
    pads = integers_of(padding)
    pads = pads if len(pads) == 2 * count else 2 * _per_axis("padding", pads, count)
    strides, dilations = _per_axis("stride", stride, count), _per_axis("dilation", dilation, count)
    return [
        Window(pad=(pads[n], pads[count + n]), kernel_dilation=dilations[n], stride=strides[n])
        for n in range(count)
    ]


@blamed
def conv(
    x: Operand,
    weight: Operand,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates with `weight[out channels, in channels / groups, ...]`.

    The padding is one number, one for each spatial axis, or all the starts and then all the ends.
    """
    trace, (image, kernel) = values_of(x, weight)
    windows = _windows(rank_of(image), stride, padding, dilation)
    return emitted(trace, graph.ConvOp(image, kernel, windows, groups))


def _pool(combiner: Combiner, x: Tensor, size: Integers, stride: Integers, pad: Integers) -> Tensor:
    image, windows = value_of(x), _windows(x.ndim, stride, pad, 1)
    taps = _per_axis("kernel size", size, len(windows))
    return emitted(x.trace, graph.PoolOp(combiner, image, taps, windows))


@blamed
def max_pool(
    x: Tensor, kernel_size: Integers, stride: Integers = 1, padding: Integers = 0
) -> Tensor:
    """The largest element of each window. Padding takes no part."""
    return _pool(Combiner.MAX, x, kernel_size, stride, padding)


@blamed
def average_pool(
    x: Tensor, kernel_size: Integers, stride: Integers = 1, padding: Integers = 0
) -> Tensor:
    """The mean of each window. Padding takes no part."""
    trace, _ = values_of(x)
    wide = x.astype(widened(FLOATS.check(x.dtype)))
    ones = Tensor(trace, trace.emit.constant(1, wide.dtype, (1, 1, *x.shape[2:])))
    sums, counts = (_pool(Combiner.SUM, y, kernel_size, stride, padding) for y in (wide, ones))
    return (sums / counts).astype(x.dtype)


@blamed
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis."""
    trace, (value,) = values_of(x)
    return emitted(trace, graph.SoftmaxOp(value, axis_of(axis, x.ndim)))


@blamed
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its rounding."""
    trace, (value,) = values_of(x)
    return emitted(trace, graph.SoftmaxOp(value, axis_of(axis, x.ndim), log=True))


@blamed
def layer_norm(
    x: Tensor,
    weight: "Operand | None" = None,
    bias: "Operand | None" = None,
    eps: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    """Gives the axes from `axis` on a mean of 0 and a variance of 1, and then scales and shifts."""
    trace, (value,) = values_of(x)
    axis = axis_of(axis, x.ndim)
    rows = trace.emit.reshape(value, (*x.shape[:axis], prod(x.shape[axis:])))
    y = emitted(trace, graph.NormalizeOp(rows, axis, eps, centered=True)).reshape(x.shape)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias
