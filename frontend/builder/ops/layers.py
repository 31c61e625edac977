"""Pooling and normalisation. Images are `[batch, channels, ...]`."""

from math import prod

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.ops.elementwise import FLOATS
from ....support.dtypes import widened
from ..arguments import Ints, axis_of
from ..blame import blamed
from ..tensor import Tensor, TensorLike, emitted, value_of, values_of
from .convolution import per_axis, plain_windows


def _pool(combiner: Combiner, x: Tensor, size: Ints, stride: Ints, pad: Ints) -> Tensor:
    image, windows = value_of(x), plain_windows(x.ndim, stride, pad, 1)
    taps = per_axis("kernel size", size, len(windows))
    return emitted(x.trace, graph.PoolOp(combiner, image, taps, windows))


@blamed
def max_pool(x: Tensor, kernel_size: Ints, stride: Ints = 1, padding: Ints = 0) -> Tensor:
    """The largest element of each window. Padding is ignored."""
    return _pool(Combiner.MAX, x, kernel_size, stride, padding)


@blamed
def average_pool(x: Tensor, kernel_size: Ints, stride: Ints = 1, padding: Ints = 0) -> Tensor:
    """The mean of each window. Padding is not counted."""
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
    """The logarithm of `softmax`, computed without the rounding of `log(softmax(x))`."""
    trace, (value,) = values_of(x)
    return emitted(trace, graph.SoftmaxOp(value, axis_of(axis, x.ndim), log=True))


@blamed
def layer_norm(
    x: Tensor,
    weight: "TensorLike | None" = None,
    bias: "TensorLike | None" = None,
    eps: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    """Layer normalisation over the axes from `axis` on, followed by `* weight + bias`.

    Before the weight and the bias, those axes have a mean of 0 and a variance of 1.
    """
    trace, (value,) = values_of(x)
    axis = axis_of(axis, x.ndim)
    rows = trace.emit.reshape(value, (*x.shape[:axis], prod(x.shape[axis:])))
    y = emitted(trace, graph.NormalizeOp(rows, axis, eps, centered=True)).reshape(x.shape)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias
