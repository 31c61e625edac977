"""Lowering of the ops that only name or move elements. Most become no step at all."""

from math import prod

import numpy as np

from ....dialects import exchange, graph
from ....dialects.graph.semantics import identity_of
from ....dialects.strided import Layout
from ....dialects.types import shape_of
from ....support.dtypes import Shape
from ..buffers import Buffer
from ..function import FunctionLowering, lowers


@lowers(exchange.HostLoadOp)
def host_load(lowering: FunctionLowering, op: exchange.HostLoadOp) -> None:
    lowering.buffers[op.result] = lowering.streams[op.resource]


@lowers(exchange.HostStoreOp)
def host_store(lowering: FunctionLowering, op: exchange.HostStoreOp) -> None:
    lowering.steps.label = op.resource.name()
    lowering.steps.copy(lowering[op.value], lowering.streams[op.resource])


@lowers(graph.ConstantOp)
def constant(lowering: FunctionLowering, op: graph.ConstantOp) -> None:
    lowering.buffers[op.result] = lowering.steps.constant(op.array)


@lowers(exchange.DeviceCopyOp)
def device_copy(lowering: FunctionLowering, op: exchange.DeviceCopyOp) -> None:
    source = lowering[op.input]
    lowering.steps.copy(source, lowering.home(op.result, source.layout.order))


@lowers(graph.InitOp)
def init(lowering: FunctionLowering, op: graph.InitOp) -> None:
    home = lowering.start_series(op.result)
    if op.combiner is not None:
        identity = np.asarray(identity_of(op.combiner.data, home.dtype), home.dtype)
        lowering.steps.copy(lowering.steps.constant(identity).broadcast(home.shape), home)


@lowers(graph.DynamicSliceOp)
def dynamic_slice(lowering: FunctionLowering, op: graph.DynamicSliceOp) -> None:
    lowering.buffers[op.result] = lowering.series.part(op, lowering[op.input])


@lowers(graph.DynamicUpdateOp)
def dynamic_update(lowering: FunctionLowering, op: graph.DynamicUpdateOp) -> None:
    if (home := lowering.series.offered(op.input, op)) is None:
        home = lowering.start_series(op.result)
        lowering.steps.copy(lowering[op.input], home)
    lowering.buffers[op.result] = home
    lowering.series.members.add(op.result)
    lowering.steps.copy(lowering[op.update], lowering.series.part(op, home))


@lowers(graph.ReadOp)
def read(lowering: FunctionLowering, op: graph.ReadOp) -> None:
    stored = lowering.steps.state(op.symbol)
    is_overwritten = lowering.hazards.is_overwritten(op.symbol, op.result, op)
    lowering.buffers[op.result] = lowering.steps.copied(stored) if is_overwritten else stored


@lowers(graph.AssignOp, graph.AssignPartOp)
def assign(lowering: FunctionLowering, op: graph.AssignOp | graph.AssignPartOp) -> None:
    lowering.steps.copy(lowering[op.value], lowering.steps.assigned_by(op))


def _order_of_repeats(source: Layout, shape: Shape) -> list[int] | None:
    """An image that is enlarged by a broadcast and a reshape keeps its innermost axis."""
    if 0 not in source.strides or (inner := source.inner_axis) is None:
        return None
    place = prod(source.shape[:inner]), source.shape[inner]
    axes = range(len(shape))
    kept = [axis for axis in axes if (prod(shape[:axis]), shape[axis]) == place]
    return [*(axis for axis in axes if axis not in kept), *kept] if kept else None


@lowers(graph.ReshapeOp, graph.TransposeOp, graph.BroadcastOp, graph.SliceOp)
def view(lowering: FunctionLowering, op: graph.ViewOp) -> None:
    source = lowering[op.input]
    if (layout := op.view(source.layout)) is not None:
        lowering.buffers[op.result] = source.viewed(layout)
        return
    order = _order_of_repeats(source.layout, shape_of(op.result))
    if (home := lowering.home(op.result, order).reshape(source.shape)) is not None:
        lowering.steps.copy(source, home)
    else:
        copy = lowering.steps.copied(source)
        lowering.steps.copy(copy.viewed(Layout.dense(shape_of(op.result))), lowering[op.result])


@lowers(graph.ConcatOp)
def concat(lowering: FunctionLowering, op: graph.ConcatOp) -> None:
    parts, axis, start = [lowering[input] for input in op.inputs], op.axis.value.data, 0
    home = lowering.home(op.result, leading_order(parts))
    for part in parts:
        lowering.steps.copy(part, home.slice(axis, start, part.shape[axis]))
        start += part.shape[axis]


def leading_order(buffers: list[Buffer]) -> tuple[int, ...]:
    """The order of axes of the buffer with the most distinct elements."""

    def distinct(layout: Layout) -> int:
        return layout.select([axis for axis, step in enumerate(layout.strides) if step]).size

    return max((buffer.layout for buffer in buffers), key=distinct).order
