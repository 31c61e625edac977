"""Lowering of the ops that only name or move elements. Most become no step at all."""

from math import prod

from ....dialects import exchange, graph
from ....dialects.reference.semantics import identity_of
from ....dialects.strided import Layout
from ....dialects.types import shape_of
from ....support.dims import upper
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
    lowering.steps.copy(source, lowering.destination(op.result, source.layout.order))


@lowers(graph.InitOp)
def init(lowering: FunctionLowering, op: graph.InitOp) -> None:
    dest = lowering.start_chain(op.result)
    if op.combiner is None:
        lowering.undefined.append(dest.root)
    else:
        lowering.steps.fill(dest, identity_of(op.combiner.data, dest.dtype))


@lowers(graph.DynamicSliceOp)
def dynamic_slice(lowering: FunctionLowering, op: graph.DynamicSliceOp) -> None:
    lowering.buffers[op.result] = lowering.chains.part(op, lowering[op.input])


@lowers(graph.DynamicUpdateOp)
def dynamic_update(lowering: FunctionLowering, op: graph.DynamicUpdateOp) -> None:
    if (dest := lowering.chains.reusable(op.input, op)) is None:
        dest = lowering.start_chain(op.result)
        lowering.steps.copy(lowering[op.input], dest)
    lowering.buffers[op.result] = dest
    lowering.chains.members.add(op.result)
    lowering.steps.copy(lowering[op.update], lowering.chains.part(op, dest))


@lowers(graph.ReadOp)
def read(lowering: FunctionLowering, op: graph.ReadOp) -> None:
    """A read is the variable's own storage, or a copy if that changes while the value is live."""
    stored = lowering.steps.state(op.symbol)
    is_overwritten = lowering.hazards.is_overwritten(op.symbol, op.result, op)
    lowering.buffers[op.result] = lowering.steps.copied(stored) if is_overwritten else stored


@lowers(graph.AssignOp, graph.AssignPartOp)
def assign(lowering: FunctionLowering, op: graph.AssignOp | graph.AssignPartOp) -> None:
    lowering.steps.copy(lowering[op.value], lowering.steps.assigned_by(op))


def _order_of_repeats(source: Layout, shape: Shape) -> list[int] | None:
    """The order of axes that lets an image keep its innermost one as it is enlarged by repeats."""
    if 0 not in source.strides or (inner := source.inner_axis) is None:
        return None
    place = prod(source.shape[:inner]), source.shape[inner]
    axes = range(len(shape))
    kept = [axis for axis in axes if (prod(shape[:axis]), shape[axis]) == place]
    return [*(axis for axis in axes if axis not in kept), *kept] if kept else None


@lowers(graph.ReshapeOp, graph.TransposeOp, graph.BroadcastOp, graph.SliceOp)
def view(lowering: FunctionLowering, op: graph.ViewOp) -> None:
    """A view op is a change of strides. Only a reshape that no strides can express is a copy."""
    source = lowering[op.input]
    if (layout := op.view(source.layout)) is not None:
        lowering.buffers[op.result] = source.viewed(layout)
        return
    order = _order_of_repeats(source.layout, shape_of(op.result))
    if (dest := lowering.destination(op.result, order).reshape(source.shape)) is not None:
        lowering.steps.copy(source, dest)
    else:
        copy = lowering.steps.copied(source)
        lowering.steps.copy(copy.viewed(Layout.dense(shape_of(op.result))), lowering[op.result])


@lowers(graph.ConcatOp)
def concat(lowering: FunctionLowering, op: graph.ConcatOp) -> None:
    """Copies each input into its slice, which is no step if it was computed there."""
    parts, axis, start = [lowering[input] for input in op.inputs], op.axis.value.data, 0
    dest = lowering.destination(op.result, leading_order(parts))
    for part in parts:
        lowering.steps.copy(part, dest.slice(axis, start, part.shape[axis]))
        start += part.shape[axis]


def leading_order(buffers: list[Buffer]) -> tuple[int, ...]:
    """The order of axes of the buffer with the most distinct elements."""

    def distinct(layout: Layout) -> int:
        return upper(layout.select([axis for axis, step in enumerate(layout.strides) if step]).size)

    return max((buffer.layout for buffer in buffers), key=distinct).order
