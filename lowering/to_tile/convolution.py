"""Lowering of convolution and pooling. A convolution takes the first method that suits it."""

from collections.abc import Sequence
from math import prod

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Block, Region

from ...dialects import graph, tile
from ...dialects.graph import winograd
from ...dialects.strided import Layout, merge_axes
from ...dialects.syntax import flag, integers
from ...dialects.types import encoding_of, rank_of, scalar_type, shape_of
from ...support.dtypes import FLOAT32, DType
from .buffers import Buffer, StepBuilder
from .function import FunctionLowering, codelet_properties, lowers
from .linear import epilogue_of, multiply, outputs_of
from .nests import map_elements
from .panels import packed

_FEW_CHANNELS = 16
"""With fewer input channels, the micro-kernel would spend its time changing taps."""

_MANY_ROWS = 192
"""A matrix of fewer rows does not pay for fetching the weights."""

_GRADIENT_VERTICES = 8
_SHARED = 3 << 19
"""The elements that the vertices of one part can hope to find in the last cache."""

_LEAST_TILES = 128
"""Each part of a kernel's gradient is transformed back and summed, which fewer do not pay for."""


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def with_adjacent_channels(steps: StepBuilder, image: Buffer) -> Buffer:
    return image if image.shape[-1] <= 1 or image.layout.strides[-1] == 1 else steps.copied(image)


@lowers(graph.ConvOp)
def conv(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    if 0 in shape_of(op.result):
        lowering.home(op.result)
    elif op.winograd.value.data:
        (_winograd if op.has_small_kernel else _winograd_gradient)(lowering, op)
    elif op.is_depthwise:
        _depthwise(lowering, op)
    elif _has_one_place(op):
        _whole_image(lowering, op)
    else:
        _direct(lowering, op)


def _winograd(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order, kernel = lowering.steps, channels_last(4), lowering[op.kernel]
    home, *extras = outputs_of(lowering, op, order)
    if encoding_of(op.kernel) is None:
        kernel = packed(steps, kernel, op.panels)
    image = with_adjacent_channels(steps, lowering[op.input].select(order))
    properties = {"tile": op.winograd, "window": op.window}
    steps.compute(tile.WinogradOp, [image, kernel, *extras], [home], properties, epilogue_of(op))


def _winograd_gradient(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    """Both operands are images here, whose batch and channels have traded places."""
    steps = lowering.steps
    image, updates = (
        with_adjacent_channels(steps, lowering[x].select([1, 2, 3, 0])) for x in op.operands[:2]
    )
    home, *extras = outputs_of(lowering, op, [2, 3, 0, 1])
    batch, *field, _ = updates.shape
    tiles = batch * prod(winograd.tile_counts(tuple(field), op.winograd.value.data))
    blocks = prod(-(-channels // 64) for channels in home.shape[2:])
    wanted = max(_GRADIENT_VERTICES // blocks, (image.layout.size + updates.layout.size) // _SHARED)
    count = max(min(wanted, tiles // _LEAST_TILES), 1)
    is_final = op.epilogue is None and home.dtype == FLOAT32
    sums = home if is_final else steps.alloc(home.shape, FLOAT32)
    parts = steps.alloc((count, *sums.shape), FLOAT32) if count > 1 else sums
    properties = {"tile": op.winograd, "window": op.window}
    written = parts.broadcast((count, *sums.shape))
    steps.compute(tile.WinogradGradientOp, [image, updates], [written], properties)
    if count > 1:
        combiner = {"combiner": graph.CombinerAttr(graph.Combiner.SUM)}
        steps.compute(tile.ReduceOp, [parts.select([1, 2, 3, 4, 0])], [sums], combiner)
    if not is_final:
        map_elements(steps, [sums, *extras], [home], epilogue_of(op) or _widening(FLOAT32, FLOAT32))


def _depthwise(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    home, *extras = outputs_of(lowering, op, order)
    kernel = lowering[op.kernel].select([*order[1:-1], 0])
    inputs = [with_adjacent_channels(steps, x) for x in (lowering[op.input].select(order), kernel)]
    properties = {"taps": integers(kernel.shape[:-1]), "window": op.window}
    steps.compute(tile.DepthwiseOp, [*inputs, *extras], [home], properties, epilogue_of(op))


def _has_one_place(op: graph.ConvOp) -> bool:
    is_unpadded = not any(any(window.pad) for window in op.window.data)
    is_matrix = op.groups.value.data == 1 and prod(shape_of(op.result)[2:]) == 1
    return is_unpadded and is_matrix and encoding_of(op.kernel) is None


def _whole_image(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    """A matmul over all the channels and taps, as the gradient of a 1 x 1 kernel is."""
    steps, image, kernel = lowering.steps, lowering[op.input], lowering[op.kernel]
    for axis, window in enumerate(op.window.data, 2):
        image = image.viewed(
            image.layout.slice(axis, 0, kernel.shape[axis], window.kernel_dilation)
        )
    summed = [axis for axis in image.layout.order if axis]

    def matrix(x: Buffer) -> Buffer:
        is_across, x = x.layout.inner_axis == 0, x.select([0, *summed])
        shape, order = (x.shape[0], prod(x.shape[1:])), [*range(1, len(x.shape)), 0]
        flat = x.reshape(shape) or steps.copied(x, order if is_across else None).reshape(shape)
        assert flat is not None
        return flat

    # The axis that lies innermost in the image stays so, which is how a kernel lies.
    first, second = (1, 0) if image.layout.inner_axis == 0 else (0, 1)
    outputs = outputs_of(lowering, op, [*range(2, len(image.shape)), first, second])
    factors = matrix(image), matrix(kernel)
    multiply(steps, factors[first], factors[second].select([1, 0]), False, outputs, epilogue_of(op))


def _direct(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    home, *extras = outputs = outputs_of(lowering, op, order)
    image, kernel = lowering[op.input].select(order), lowering[op.kernel]
    windows, taps, groups = op.window.data, shape_of(op.kernel)[2:], op.groups.value.data
    is_packed = encoding_of(op.kernel) is not None
    kernel = kernel if is_packed else kernel.select([*order[1:], 0])
    is_pointwise = groups == 1 and set(taps) <= {1} and set(windows) <= {graph.Window()}
    if is_pointwise and _has_long_rows([image, *outputs]):
        kernel = kernel if is_packed else kernel.select([len(taps), len(taps) + 1])
        multiply(steps, image, kernel, is_packed, outputs, epilogue_of(op))
        return
    if image.dtype != op.working_dtype:
        wide = steps.alloc(image.shape, op.working_dtype)
        map_elements(steps, [image], [wide], _widening(image.dtype, wide.dtype))
        image = wide
    if groups == 1 and 0 < image.shape[-1] < _FEW_CHANNELS and prod(taps[-1:]) > 1:
        image = _last_taps_as_channels(steps, image, windows[-1], taps[-1])
        windows, taps = (*windows[:-1], graph.Window()), (*taps[:-1], 1)
        if not is_packed:
            shape = (*taps, image.shape[-1], kernel.shape[-1])
            kernel = kernel.reshape(shape) or steps.copied(kernel).viewed(Layout.dense(shape))
    properties = {
        "packed": flag(is_packed),
        "taps": integers(taps),
        "window": graph.WindowAttr(windows),
        "groups": op.groups,
    }
    inputs = [with_adjacent_channels(steps, image), kernel, *extras]
    steps.compute(tile.ConvOp, inputs, [home], properties, epilogue_of(op))


def _has_long_rows(images: Sequence[Buffer]) -> bool:
    """Whether the pixels are the rows of one matrix, or of large ones."""
    pixels, *_ = merge_axes([x.layout.select(range(len(x.shape) - 1)) for x in images])
    return len(pixels.shape) <= 1 or pixels.shape[-1] >= _MANY_ROWS


def _widening(narrow: DType, wide: DType) -> Region:
    block = Block(arg_types=[scalar_type(narrow)])
    element = block.args[0]
    if element.type != scalar_type(wide):
        extend = arith.ExtUIOp if narrow.kind == "u" else arith.ExtSIOp
        block.add_op(
            extended := extend.create(operands=[element], result_types=[scalar_type(wide)])
        )
        element = extended.result
    block.add_op(graph.YieldOp(element))
    return Region(block)


def _last_taps_as_channels(
    steps: StepBuilder, image: Buffer, window: graph.Window, taps: int
) -> Buffer:
    """A view in which each pixel holds all that the last axis's taps meet there.

    Pixels overlap, unless the kernel is dilated.
    """
    *outer, width, channels = image.shape
    axis, (before, after) = len(outer), window.pad
    padded = steps.alloc((*outer, before + width + after, channels), image.dtype)
    steps.copy(image, padded.slice(axis, before, width))
    for margin in (padded.slice(axis, 0, before), padded.slice(axis, before + width, after)):
        steps.copy(steps.constant(np.zeros((), image.dtype)).broadcast(margin.shape), margin)
    shape = (*outer, window.output_size(width, taps), taps, channels)
    moves = (window.stride * channels, window.kernel_dilation * channels, 1)
    met = padded.viewed(Layout(shape, (*padded.layout.strides[:axis], *moves)))
    joined = (*shape[:-2], taps * channels)
    return met.reshape(joined) or steps.copied(met).viewed(Layout.dense(joined))


@lowers(graph.PoolOp)
def pool(lowering: FunctionLowering, op: graph.PoolOp) -> None:
    order = channels_last(rank_of(op.result))
    home, *extras = outputs_of(lowering, op, order)
    if home.layout.size:
        image = with_adjacent_channels(lowering.steps, lowering[op.input].select(order))
        properties = codelet_properties(op)
        lowering.steps.compute(tile.PoolOp, [image, *extras], [home], properties, epilogue_of(op))
