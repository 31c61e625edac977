"""Lowering of loads and stores to starts, for which `tile-insert-waits` later adds the waits."""

from math import prod

from xdsl.dialects.builtin import IndexType

from ....dialects import graph, tile
from ....dialects.exchange import transfers
from ....dialects.strided import Layout
from ....dialects.syntax import integer
from ....dialects.types import bytes_of, dtype_of, shape_of
from ....support.dims import Dim
from ....support.errors import UnsupportedError
from ....support.sizes import PAGE
from ..buffers import Buffer, StepBuilder
from ..function import FunctionLowering, lowers

_FEW_PAGES = 16 * PAGE


def _start(
    lowering: FunctionLowering, kind: type[tile.StartOp], op: transfers.RowAccessOp, memory: Buffer
) -> tile.StartOp:
    """Adds the start of a transfer between `memory` and the row that the op names."""
    steps, index, row = lowering.steps, op.row_index, op.row.value.data
    if index is not None and index.type == IndexType():
        index, values = lowering.loops.repeat_of(index, op)
        if values.step != 1 or (row := row + int(values.start)) < 0:
            raise UnsupportedError(f"{steps.label}: a loop must take rows one by one, from 0 on")
    elif index is not None:
        index = steps.operand(lowering[index])
    steps.add(start := kind(steps.label, steps.operand(memory), op, index))
    start.row = integer(row)
    return start


def _load_destination(steps: StepBuilder, op: transfers.LoadOp) -> Buffer:
    """Memory that starts as far into a page as the bytes do on disk, so they need no staging."""
    shape, dtype, variable = shape_of(op.result), dtype_of(op.result), steps.variable(op.symbol)
    offset = op.positions.start * prod(shape[1:]) * dtype.itemsize if op.positions else 0
    if isinstance(offset, Dim):
        return steps.alloc(shape, dtype)
    if variable and variable.frozen and isinstance(variable.source, graph.FileAttr):
        offset += variable.source.data.offset
    skew, rest = divmod(offset % PAGE, dtype.itemsize)
    if rest or not skew or bytes_of(op.result) < _FEW_PAGES:
        return steps.alloc(shape, dtype)
    return steps.alloc((skew + prod(shape),), dtype).viewed(Layout.dense(shape).shifted(skew))


@lowers(transfers.LoadOp)
def load(lowering: FunctionLowering, op: transfers.LoadOp) -> None:
    dest = lowering.buffers[op.result] = _load_destination(lowering.steps, op)
    _start(lowering, tile.StartLoadOp, op, dest)


@lowers(transfers.StoreOp)
def store(lowering: FunctionLowering, op: transfers.StoreOp) -> None:
    memory = lowering.steps.row_major(lowering[op.value])
    lowering.stores[op.value] = _start(lowering, tile.StartStoreOp, op, memory)


@lowers(transfers.WaitOp)
def wait(lowering: FunctionLowering, op: transfers.WaitOp) -> None:
    """Adds a wait for just this store. `tile-insert-waits` extends it to the older transfers."""
    if (start := lowering.stores.get(op.value)) and start.parent is lowering.steps.block:
        lowering.steps.add(tile.WaitOp([start.memory]))


@lowers(transfers.LookupOp)
def lookup(lowering: FunctionLowering, op: transfers.LookupOp) -> None:
    steps = lowering.steps
    indices = steps.operand(steps.row_major(lowering[op.indices]))
    dest = lowering.buffers[op.result] = steps.alloc(shape_of(op.result), dtype_of(op.result))
    steps.add(tile.LookupOp(steps.label, dest.root, op.table, indices))


@lowers(transfers.MultiOp)
def multi(lowering: FunctionLowering, op: transfers.MultiOp) -> None:
    lowering.buffers.update(zip(op.results, lowering.lower_block(op.body.block), strict=True))


@lowers(transfers.IoCopyOp)
def io_copy(lowering: FunctionLowering, op: transfers.IoCopyOp) -> None:
    lowering.steps.copy(lowering[op.input], lowering.destination(op.result))
