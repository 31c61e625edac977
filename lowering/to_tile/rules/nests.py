"""Lowering of elementwise work, indexing and ops on rows to loop nests."""

from collections.abc import Sequence

from xdsl.ir import Operation, Region

from ....dialects import graph, tile
from ....dialects.scalar import copy_of_body
from ....dialects.strided import Layout
from ....dialects.types import rank_of, shape_of
from ....support.dims import upper
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering, codelet_properties, lowers
from ..vertices import loop_nest
from .movement import leading_order


def map_elements(
    steps: StepBuilder, inputs: Sequence[Buffer], outputs: Sequence[Buffer], body: Region
) -> None:
    """Adds a `tile.map`, with the axes of its operands ordered and merged for one loop nest."""
    if outputs[0].layout.size == 0:
        return
    buffers = [*outputs, *(input.broadcast(outputs[0].shape) for input in inputs)]
    layouts = loop_nest([buffer.layout for buffer in buffers])
    views = [buffer.viewed(layout) for buffer, layout in zip(buffers, layouts, strict=True)]
    steps.compute(tile.MapOp, views[len(outputs) :], views[: len(outputs)], body=body)


@lowers(graph.FusedOp)
def fused(lowering: FunctionLowering, op: graph.FusedOp) -> None:
    shape = shape_of(op.outputs[0])
    inputs = [lowering[input].broadcast(shape) for input in op.inputs]
    order = leading_order(inputs) if inputs else None
    outputs = [
        lowering.destination(output, order, aliasable_operands=op.inputs) for output in op.outputs
    ]
    map_elements(lowering.steps, inputs, outputs, copy_of_body(op.body))


@lowers(graph.IotaOp)
def iota(lowering: FunctionLowering, op: graph.IotaOp) -> None:
    lowering.steps.compute(tile.IotaOp, [], [lowering.destination(op.result)])


@lowers(graph.SizesOp)
def sizes(lowering: FunctionLowering, op: graph.SizesOp) -> None:
    steps, dest, shape = lowering.steps, lowering.destination(op.result), (len(op.sizes.data),)
    vector = dest.reshape(shape) or steps.alloc(shape, dest.dtype)
    steps.compute(tile.SizesOp, [], [vector], {"sizes": op.sizes})
    if vector.root is not dest.root:
        steps.copy(vector.viewed(Layout.dense(dest.shape)), dest)


def _index_views(
    table: Buffer, elements: Buffer, indices: Sequence[Buffer], axis: int, order: Sequence[int]
) -> list[Buffer]:
    """Views of the table, the elements and the indices over one space, walked in `order`."""
    space, strides, end = elements.shape, table.layout.strides, axis + len(indices)
    trailing = len(strides) - end
    index_shape = space[axis : len(space) - trailing]
    still = (0,) * len(index_shape)
    table_strides = strides[:axis] + still + strides[end:] + strides[axis:end]
    views = [
        table.viewed(Layout(space + table.shape[axis:end], table_strides, table.layout.offset))
    ]
    views.append(elements)
    for index in indices:
        moving = (0,) * axis + index.layout.broadcast(index_shape).strides + (0,) * trailing
        views.append(index.viewed(Layout(space, moving, index.layout.offset)))
    ordered = [view.select([*order, *range(len(space), len(view.shape))]) for view in views]
    return merge_leading(ordered, len(space))


@lowers(graph.GatherOp)
def gather(lowering: FunctionLowering, op: graph.GatherOp) -> None:
    table, indices = lowering[op.input], [lowering[index] for index in op.indices]
    # Resizing an image gathers along one axis, and should leave the channels where they are.
    keeps_axes = len(indices) == 1 == rank_of(op.indices[0])
    dest = lowering.destination(op.result, table.layout.order if keeps_axes else None)
    if dest.layout.size:
        table, dest, *indices = _index_views(
            table, dest, indices, op.axis.value.data, dest.layout.order
        )
        lowering.steps.compute(tile.GatherOp, [table, *indices], [dest])


@lowers(graph.ScatterOp)
def scatter(lowering: FunctionLowering, op: graph.ScatterOp) -> None:
    updates, indices = lowering[op.updates], [lowering[index] for index in op.indices]
    table, is_view = lowering[op.input], isinstance(op.input.owner, graph.ViewOp)
    dest = lowering.destination(
        op.result, None if is_view else table.layout.order, aliasable_operands=[op.input]
    )
    lowering.steps.copy(table, dest)
    if updates.layout.size:
        in_order = range(len(updates.shape))
        dest, *inputs = _index_views(dest, updates, indices, op.axis.value.data, in_order)
        lowering.steps.compute(tile.ScatterOp, inputs, [dest], {"combiner": op.combiner})


ROW_CODELETS: dict[type[Operation], type[tile.RowsOp]] = {
    graph.SoftmaxOp: tile.SoftmaxOp,
    graph.NormalizeOp: tile.NormalizeOp,
    graph.ScanOp: tile.ScanOp,
    graph.ArgReduceOp: tile.ArgReduceOp,
    graph.ArgSortOp: tile.ArgSortOp,
}


@lowers(*ROW_CODELETS)
def rows(lowering: FunctionLowering, op: graph.RowOp | graph.NormalizeOp) -> None:
    (source, *extras), axis = map(lowering.__getitem__, op.operands), op.axis.value.data
    order = [*(other for other in source.layout.order if other != axis), axis]
    aliasable_operands = op.operands if isinstance(op, graph.OverwritingOp) else ()
    dest = lowering.destination(op.result, order, aliasable_operands)
    if dest.layout.size == 0:
        return
    if upper(abs(source.layout.strides[axis])) > 1 and upper(source.shape[axis]) >= 16:
        # Rows are read several times, and a copy transposes them a cache line at a time.
        source = lowering.steps.copied(source, order)
    buffers = [dest, source, *(extra.broadcast(dest.shape) for extra in extras)]
    dest, *inputs = merge_leading([buffer.select(order) for buffer in buffers], len(order) - 1)
    properties = codelet_properties(op)
    body = op.regions[0].clone() if op.regions else None
    lowering.steps.compute(ROW_CODELETS[type(op)], inputs, [dest], properties, body)


@lowers(graph.SuppressOp)
def suppress(lowering: FunctionLowering, op: graph.SuppressOp) -> None:
    if (dest := lowering.destination(op.result)).layout.size:
        lowering.steps.compute(tile.SuppressOp, [lowering[x] for x in op.operands], [dest])
