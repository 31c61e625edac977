"""Lowering of convolution and pooling. A convolution takes the first method that suits it."""

from collections.abc import Sequence
from math import prod

from ....dialects import graph, tile
from ....dialects.dims import sizes
from ....dialects.strided import Layout, merge_axes
from ....dialects.syntax import flag
from ....dialects.types import encoding_of, rank_of, shape_of
from ....support.dims import Size, upper
from ....support.sizes import round_up
from ..buffers import Buffer, StepBuilder
from ..function import FunctionLowering, codelet_properties, lowers
from . import kernel_gradients
from .images import channels_last, widening, with_adjacent_channels
from .linear import epilogue_of, multiply, outputs_of
from .nests import map_elements
from .panels import packed

_FEW_CHANNELS = 16
"""The input channels below which the micro-kernel would spend its time changing taps."""

_MANY_ROWS = 192
"""The rows below which a matrix does not pay for fetching the weights."""


@lowers(graph.ConvOp)
def conv(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    if 0 in shape_of(op.result):
        lowering.destination(op.result)
    elif op.winograd.value.data:
        (_winograd if op.has_small_kernel else kernel_gradients.by_winograd)(lowering, op)
    elif op.is_depthwise:
        _depthwise(lowering, op)
    elif kernel_gradients.has_one_window(op):
        kernel_gradients.by_matmul(lowering, op)
    else:
        _direct(lowering, op)


def _winograd(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order, kernel = lowering.steps, channels_last(4), lowering[op.kernel]
    dest, *extras = outputs_of(lowering, op, order)
    if encoding_of(op.kernel) is None:
        kernel = packed(steps, kernel, op.panels)
    image = with_adjacent_channels(steps, lowering[op.input].select(order))
    properties = {"tile": op.winograd, "window": op.window}
    steps.compute(tile.WinogradOp, [image, kernel, *extras], [dest], properties, epilogue_of(op))


def _depthwise(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    dest, *extras = outputs_of(lowering, op, order)
    kernel, taps = lowering[op.kernel], shape_of(op.kernel)[2:]
    kernel = kernel.select([*order[1:], 0] if kernel.shape[1] > 1 else [*order[1:-1], 0])
    inputs = [with_adjacent_channels(steps, x) for x in (lowering[op.input].select(order), kernel)]
    properties = {"taps": sizes(taps), "window": op.window}
    steps.compute(tile.DepthwiseOp, [*inputs, *extras], [dest], properties, epilogue_of(op))


def _direct(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    """Adds a `tile.conv`, or a matmul if the kernel is 1 x 1."""
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    dest, *extras = outputs = outputs_of(lowering, op, order)
    image, kernel = lowering[op.input].select(order), lowering[op.kernel]
    windows, taps, groups = op.window.data, shape_of(op.kernel)[2:], op.groups.value.data
    is_packed = encoding_of(op.kernel) is not None
    kernel = kernel if is_packed else kernel.select([*order[1:], 0])
    is_pointwise = groups == 1 and set(taps) <= {1} and set(windows) <= {graph.Window()}
    if is_pointwise and _has_long_rows([image, *outputs]):
        kernel = kernel if is_packed else kernel.select([len(taps), len(taps) + 1])
        multiply(steps, image, kernel, is_packed, outputs, epilogue_of(op))
        return
    if image.dtype != op.working_dtype and op.interleave == 1:
        wide = steps.alloc(image.shape, op.working_dtype)
        map_elements(steps, [image], [wide], widening(image.dtype, wide.dtype))
        image = wide
    if groups == 1 and 0 < upper(image.shape[-1]) < _FEW_CHANNELS and upper(prod(taps[-1:])) > 1:
        multiple = op.interleave if is_packed else 1
        image = _last_taps_as_channels(steps, image, windows[-1], taps[-1], multiple)
        windows, taps = (*windows[:-1], graph.Window()), (*taps[:-1], 1)
        if not is_packed:
            kernel = steps.reshaped(kernel, (*taps, image.shape[-1], kernel.shape[-1]))
    properties = {
        "packed": flag(is_packed),
        "taps": sizes(taps),
        "window": graph.WindowAttr(windows),
        "groups": op.groups,
    }
    inputs = [with_adjacent_channels(steps, image), kernel, *extras]
    steps.compute(tile.ConvOp, inputs, [dest], properties, epilogue_of(op))


def _has_long_rows(images: Sequence[Buffer]) -> bool:
    """Whether the pixels are the rows of one matrix, or of large ones."""
    pixels, *_ = merge_axes([x.layout.select(range(len(x.shape) - 1)) for x in images])
    return len(pixels.shape) <= 1 or upper(pixels.shape[-1]) >= _MANY_ROWS


def _last_taps_as_channels(
    steps: StepBuilder, image: Buffer, window: graph.Window, taps: Size, multiple: int
) -> Buffer:
    """A view in which each pixel holds all that the last axis's taps meet there.

    Pixels overlap, unless the kernel is dilated. Zeros bring the channels to a `multiple`.
    """
    *outer, width, given = image.shape
    channels = round_up(given, multiple)
    axis, (before, after) = len(outer), window.pad
    padded = steps.alloc((*outer, before + width + after, channels), image.dtype)
    if channels != given:
        steps.fill(padded, 0)
    steps.copy(image, padded.slice(axis, before, width).slice(axis + 1, 0, given))
    if channels == given:
        steps.fill(padded.slice(axis, 0, before), 0)
        steps.fill(padded.slice(axis, before + width, after), 0)
    shape = (*outer, window.output_size(width, taps), taps, channels)
    moves = (window.stride * channels, window.kernel_dilation * channels, 1)
    met = padded.viewed(Layout(shape, (*padded.layout.strides[:axis], *moves)))
    return steps.reshaped(met, (*shape[:-2], taps * channels))


@lowers(graph.PoolOp)
def pool(lowering: FunctionLowering, op: graph.PoolOp) -> None:
    order = channels_last(rank_of(op.result))
    dest, *extras = outputs_of(lowering, op, order)
    if dest.layout.size:
        image = with_adjacent_channels(lowering.steps, lowering[op.input].select(order))
        properties = codelet_properties(op)
        lowering.steps.compute(tile.PoolOp, [image, *extras], [dest], properties, epilogue_of(op))
