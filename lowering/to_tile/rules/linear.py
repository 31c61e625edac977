"""Lowering of matmul."""

from collections.abc import Sequence

from xdsl.ir import Region

from ....dialects import graph, tile
from ....dialects.strided import Layout
from ....dialects.syntax import flag
from ....dialects.types import encoding_of, rank_of
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering, lowers


def epilogue_of(op: graph.EpilogueOp) -> Region | None:
    return op.epilogue.clone() if op.epilogue else None


def outputs_of(
    lowering: FunctionLowering, op: graph.EpilogueOp, order: Sequence[int]
) -> list[Buffer]:
    """The buffers of the result and of the epilogue's operands, all with their axes in `order`."""
    dest = lowering.destination(op.result, order, aliasable_operands=op.extra_operands)
    extras = [lowering[extra].broadcast(dest.shape) for extra in op.extra_operands]
    return [buffer.select(order) for buffer in (dest, *extras)]


def _swapped(matrices: Buffer) -> Buffer:
    *batch, rows, columns = range(len(matrices.shape))
    return matrices.select([*batch, columns, rows])


@lowers(graph.MatmulOp)
def matmul(lowering: FunctionLowering, op: graph.MatmulOp) -> None:
    lhs, rhs = lowering[op.lhs], lowering[op.rhs]
    is_packed = encoding_of(op.rhs) is not None
    lhs = _swapped(lhs) if op.transpose_lhs else lhs
    if op.interleave > 1 and lhs.layout.strides[-1] == 0:
        # The ones that sum a matrix's columns would otherwise need a kernel of their own.
        lhs = lowering.steps.copied(lhs)
    rhs = _swapped(rhs) if op.transpose_rhs and not is_packed else rhs
    outputs = outputs_of(lowering, op, range(rank_of(op.result)))
    multiply(lowering.steps, lhs, rhs, is_packed, outputs, epilogue_of(op))


def multiply(
    steps: StepBuilder,
    lhs: Buffer,
    rhs: Buffer,
    is_packed: bool,
    outputs: Sequence[Buffer],
    body: Region | None,
) -> None:
    """Adds a matmul. Batch axes along which `rhs` is broadcast join the rows where they can."""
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
    rhs, lhs, dest, *extras = buffers
    batch = range(0 if is_packed else rank - 1)
    rhs = rhs.select([*batch, *range(rank, rank + len(matrix))])
    steps.compute(tile.MatmulOp, [lhs, rhs, *extras], [dest], {"packed": flag(is_packed)}, body)


def _with_unit_axis(buffer: Buffer, axis: int) -> Buffer:
    shape, strides = list(buffer.shape), list(buffer.layout.strides)
    shape.insert(axis, 1)
    strides.insert(axis, 0)
    return buffer.viewed(Layout(tuple(shape), tuple(strides), buffer.layout.offset))
