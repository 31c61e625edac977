"""The two gradients of a convolution, each of which is one convolution."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ....support.dims import Size
from ....support.dtypes import DType, Shape
from ..expr import Expr
from ..ops.linear import ConvOp
from ..window import Ends, Window

Gradient = Callable[[Expr, Expr, Shape, Sequence[Window], int, DType], Expr]


def input_gradient(
    g: Expr, kernel: Expr, field: Shape, windows: Sequence[Window], groups: int, dtype: DType
) -> Expr:
    """The input's gradient, given the result's, `g`. `field` is the input's spatial shape."""
    axes = zip(windows, field, kernel.shape[2:], strict=True)
    backwards = [_input_window(*axis) for axis in axes]
    return g.wrap(ConvOp(g.value, _swap_in_groups(kernel, groups).value, backwards, groups, dtype))


def kernel_gradient(
    g: Expr, input: Expr, taps: Shape, windows: Sequence[Window], groups: int, dtype: DType
) -> Expr:
    """The kernel's gradient, given the result's, `g`. `taps` is the kernel's spatial shape."""
    across = [_kernel_window(*axis) for axis in zip(windows, input.shape[2:], taps, strict=True)]
    input = _swap_leading(input)
    if groups > 1 and input.shape[0] == g.shape[1] == groups and g.shape[0] > 0:
        # With the batch as one more spatial axis, a depthwise kernel's gradient is depthwise too.
        operands = input.unsqueeze(0).value, _swap_leading(g).unsqueeze(1).value
        sums = g.wrap(ConvOp(*operands, [Window(), *across], groups, dtype))
        return sums.reshape(groups, 1, *taps)
    # The batch is summed over, so it trades places with the channels of each group.
    input = input if groups == 1 else _swap_leading(_swap_in_groups(input, groups))
    return _swap_leading(g.wrap(ConvOp(input.value, _swap_leading(g).value, across, groups, dtype)))


def _margins(w: Window, size: Size, taps: Size) -> Ends:
    """The padding around the dilated gradient that restores the whole correlation's length."""
    kept = w.kept_size(size, taps)
    unreached = (kept - 1) % w.stride if kept else 0
    return w.output_truncate[0], w.output_truncate[1] + unreached


def _input_window(w: Window, size: Size, taps: Size) -> Window:
    """The window that takes the result's gradient and the kernel to the input's gradient."""
    (lower, upper), reach = _margins(w, size, taps), w.kernel_size(taps) - 1
    return replace(
        w,
        truncate=w.output_pad,
        dilation=w.stride,
        pad=(lower + reach, upper + reach),
        kernel_flip=w.flip == w.kernel_flip,
        output_truncate=w.pad,
        stride=w.dilation,
        output_pad=w.truncate,
    )


def _kernel_window(w: Window, size: Size, taps: Size) -> Window:
    """The window that takes the input and the result's gradient to the kernel's gradient."""
    return replace(
        w,
        flip=w.flip != w.kernel_flip,
        kernel_truncate=w.output_pad,
        kernel_dilation=w.stride,
        kernel_pad=_margins(w, size, taps),
        output_truncate=w.kernel_pad,
        stride=w.kernel_dilation,
        output_pad=w.kernel_truncate,
    )


def _swap_leading(x: Expr) -> Expr:
    return x.transpose(1, 0, *range(2, len(x.shape)))


def _swap_in_groups(x: Expr, groups: int) -> Expr:
    """Swaps the first two axes within each group: `[G * A, B, ...]` becomes `[G * B, A, ...]`."""
    if groups == 1:
        return _swap_leading(x)
    outer, inner, *field = x.shape
    split = x.reshape(groups, outer // groups, inner, *field)
    swapped = split.transpose(0, 2, 1, *range(3, len(split.shape)))
    return swapped.reshape(groups * inner, outer // groups, *field)
