"""Lowering of matmul, convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Block, Region

from ...dialects import graph, tile
from ...dialects.strided import Layout
from ...dialects.syntax import flag, integers
from ...dialects.types import encoding_of, rank_of, scalar_type, shape_of
from ...support.dtypes import DType
from .buffers import Buffer, StepBuilder, merge_leading
from .function import FunctionLowering, codelet_properties, lowers
from .nests import map_elements

_FEW_CHANNELS = 16
"""With fewer input channels, the micro-kernel would spend its time changing taps."""


def _epilogue(op: graph.EpilogueOp) -> Region | None:
    return op.epilogue.clone() if op.epilogue else None


def _outputs(
    lowering: FunctionLowering, op: graph.EpilogueOp, order: Sequence[int]
) -> list[Buffer]:
    """The result and then the epilogue's operands, all with their axes in `order`."""
    home = lowering.home(op.result, order, in_step=op.extra_operands)
    extras = [lowering[extra].broadcast(home.shape) for extra in op.extra_operands]
    return [buffer.select(order) for buffer in (home, *extras)]


def _swapped(matrices: Buffer) -> Buffer:
    *batch, rows, columns = range(len(matrices.shape))
    return matrices.select([*batch, columns, rows])


@lowers(graph.MatmulOp)
def matmul(lowering: FunctionLowering, op: graph.MatmulOp) -> None:
    lhs, rhs = lowering[op.lhs], lowering[op.rhs]
    is_packed = encoding_of(op.rhs) is not None
    lhs = _swapped(lhs) if op.transpose_lhs else lhs
    rhs = _swapped(rhs) if op.transpose_rhs and not is_packed else rhs
    outputs = _outputs(lowering, op, range(rank_of(op.result)))
    _multiply(lowering.steps, lhs, rhs, is_packed, outputs, _epilogue(op))


def _multiply(
    steps: StepBuilder,
    lhs: Buffer,
    rhs: Buffer,
    is_packed: bool,
    outputs: Sequence[Buffer],
    body: Region | None,
) -> None:
    """Adds a matmul. Batch axes along which `rhs` stands still join the rows where they can."""
    *leading, _ = outputs[0].shape
    if outputs[0].layout.size == 0:
        return
    matrix = rhs.shape if is_packed else rhs.shape[-2:]
    strides = rhs.layout.broadcast((*leading[:-1], *matrix)).strides
    # A second factor is the same for every row, so here it gets a row axis that stands still.
    strides = (*strides[: len(leading) - 1], 0, *strides[len(leading) - 1 :])
    rhs = rhs.viewed(Layout((*leading, *matrix), strides, rhs.layout.offset))
    buffers = merge_leading([rhs, lhs.broadcast((*leading, lhs.shape[-1])), *outputs], len(leading))
    rank = len(buffers[1].shape) - 1
    if rank == 0 or buffers[0].layout.strides[rank - 1] != 0:
        buffers, rank = [_with_unit_axis(buffer, rank) for buffer in buffers], rank + 1
    rhs, lhs, home, *extras = buffers
    batch = range(0 if is_packed else rank - 1)
    rhs = rhs.select([*batch, *range(rank, rank + len(matrix))])
    steps.compute(tile.MatmulOp, [lhs, rhs, *extras], [home], {"packed": flag(is_packed)}, body)


def _with_unit_axis(buffer: Buffer, axis: int) -> Buffer:
    shape, strides = list(buffer.shape), list(buffer.layout.strides)
    shape.insert(axis, 1)
    strides.insert(axis, 0)
    return buffer.viewed(Layout(tuple(shape), tuple(strides), buffer.layout.offset))


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _widened(steps: StepBuilder, image: Buffer, dtype: DType) -> Buffer:
    if image.dtype == dtype:
        return image
    block = Block(arg_types=[scalar_type(image.dtype)])
    element = block.args[0]
    if element.type != scalar_type(dtype):
        extend = arith.ExtUIOp if image.dtype.kind == "u" else arith.ExtSIOp
        wide = extend.create(operands=[element], result_types=[scalar_type(dtype)])
        block.add_op(wide)
        element = wide.result
    block.add_op(graph.YieldOp(element))
    map_elements(steps, [image], [copy := steps.alloc(image.shape, dtype)], Region(block))
    return copy


def with_adjacent_channels(steps: StepBuilder, image: Buffer) -> Buffer:
    return image if image.shape[-1] <= 1 or image.layout.strides[-1] == 1 else steps.copied(image)


@lowers(graph.ConvOp)
def conv(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    home, *extras = outputs = _outputs(lowering, op, order)
    if home.layout.size == 0:
        return
    image, kernel = lowering[op.input].select(order), lowering[op.kernel]
    windows, taps, groups = op.window.data, shape_of(op.kernel)[2:], op.groups.value.data
    is_packed = encoding_of(op.kernel) is not None
    kernel = kernel if is_packed else kernel.select([*order[1:], 0])
    if op.is_depthwise:
        kernel = steps.row_major(kernel.select([*range(len(taps)), len(taps) + 1]))
        inputs = [with_adjacent_channels(steps, image), kernel, *extras]
        properties = {"taps": integers(taps), "window": op.window}
        steps.compute(tile.DepthwiseOp, inputs, [home], properties, _epilogue(op))
        return
    if groups == 1 and set(taps) <= {1} and set(windows) <= {graph.Window()}:
        kernel = kernel if is_packed else kernel.select([len(taps), len(taps) + 1])
        _multiply(steps, image, kernel, is_packed, outputs, _epilogue(op))
        return
    image = _widened(steps, image, op.working_dtype)
    if groups == 1 and 0 < image.shape[-1] < _FEW_CHANNELS and windows[-1].kernel_dilation == 1:
        image = _last_taps_as_channels(steps, image, windows[-1], taps[-1])
        windows, taps = (*windows[:-1], graph.Window()), (*taps[:-1], 1)
        if not is_packed:
            kernel = steps.row_major(kernel)
            shape = (*taps, image.shape[-1], kernel.shape[-1])
            kernel = kernel.viewed(Layout.dense(shape).shifted(kernel.layout.offset))
    properties = {
        "packed": flag(is_packed),
        "taps": integers(taps),
        "window": graph.WindowAttr(windows),
        "groups": op.groups,
    }
    inputs = [with_adjacent_channels(steps, image), kernel, *extras]
    steps.compute(tile.ConvOp, inputs, [home], properties, _epilogue(op))


def _last_taps_as_channels(
    steps: StepBuilder, image: Buffer, window: graph.Window, taps: int
) -> Buffer:
    """An overlapping view in which each pixel holds all that the last axis's taps meet there."""
    *outer, width, channels = image.shape
    axis, (before, after) = len(outer), window.pad
    padded = steps.alloc((*outer, before + width + after, channels), image.dtype)
    steps.copy(image, padded.slice(axis, before, width))
    for margin in (padded.slice(axis, 0, before), padded.slice(axis, before + width, after)):
        steps.copy(steps.constant(np.zeros((), image.dtype)).broadcast(margin.shape), margin)
    shape = (*outer, window.output_size(width, taps), taps * channels)
    strides = (*padded.layout.strides[:axis], window.stride * channels, 1)
    return padded.viewed(replace(padded.layout, shape=shape, strides=strides))


@lowers(graph.PoolOp)
def pool(lowering: FunctionLowering, op: graph.PoolOp) -> None:
    order = channels_last(rank_of(op.result))
    home, *extras = _outputs(lowering, op, order)
    if home.layout.size:
        image = with_adjacent_channels(lowering.steps, lowering[op.input].select(order))
        properties = codelet_properties(op)
        lowering.steps.compute(tile.PoolOp, [image, *extras], [home], properties, _epilogue(op))
