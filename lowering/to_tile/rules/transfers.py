"""Lowering of loads and stores to starts, and the placing of their waits."""

from math import prod

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ....dialects import graph, tile, transfers
from ....dialects.strided import Layout
from ....dialects.syntax import integer
from ....dialects.types import bytes_of, dtype_of, shape_of
from ....passes.analysis import AliasAnalysis
from ....passes.analysis.transfers import InFlight
from ....support.errors import UnsupportedError
from ....support.sizes import PAGE
from ..buffers import Buffer, StepBuilder
from ..function import FunctionLowering, lowers

_FEW_PAGES = 16 * PAGE
_STORE_LAG = 2
"""A store has this many bouts of work to finish in. Then its memory is wanted back."""

_STEPS_IN_A_BOUT = 16
"""A bout is the work between two transfers, once it holds a product or this many steps."""


def _start(
    lowering: FunctionLowering, kind: type[tile.StartOp], op: transfers.RowAccessOp, memory: Buffer
) -> tile.StartOp:
    steps, index, row = lowering.steps, op.row_index, op.row.value.data
    if index is not None and index.type == IndexType():
        index, values = lowering.loops.behind(index, op)
        if values.step != 1 or (row := row + values.start) < 0:
            raise UnsupportedError(f"{steps.label}: a loop must take rows one by one, from 0 on")
    elif index is not None:
        index = steps.operand(lowering[index])
    steps.add(start := kind(steps.label, steps.operand(memory), op, index))
    start.row = integer(row)
    return start


def _landing(steps: StepBuilder, op: transfers.LoadOp) -> Buffer:
    """Memory that starts as far into a page as the bytes do on disk, so they need no staging."""
    shape, dtype, variable = shape_of(op.result), dtype_of(op.result), steps.variable(op.symbol)
    offset = op.positions.start * prod(shape[1:]) * dtype.itemsize if op.positions else 0
    if variable and variable.frozen and isinstance(variable.source, graph.FileAttr):
        offset += variable.source.data.offset
    skew, rest = divmod(offset % PAGE, dtype.itemsize)
    if rest or not skew or bytes_of(op.result) < _FEW_PAGES:
        return steps.alloc(shape, dtype)
    return steps.alloc((skew + prod(shape),), dtype).viewed(Layout.dense(shape).shifted(skew))


@lowers(transfers.LoadOp)
def load(lowering: FunctionLowering, op: transfers.LoadOp) -> None:
    home = lowering.buffers[op.result] = _landing(lowering.steps, op)
    _start(lowering, tile.StartLoadOp, op, home)


@lowers(transfers.StoreOp)
def store(lowering: FunctionLowering, op: transfers.StoreOp) -> None:
    memory = lowering.steps.row_major(lowering[op.value])
    lowering.stores[op.value] = _start(lowering, tile.StartStoreOp, op, memory)


@lowers(transfers.WaitOp)
def wish_to_wait(lowering: FunctionLowering, op: transfers.WaitOp) -> None:
    """`insert_waits` completes the wait with the transfers that are older."""
    if (start := lowering.stores.get(op.value)) and start.parent is lowering.steps.block:
        lowering.steps.add(tile.WaitOp([start.memory]))


@lowers(transfers.LookupOp)
def lookup(lowering: FunctionLowering, op: transfers.LookupOp) -> None:
    steps = lowering.steps
    indices = steps.operand(steps.row_major(lowering[op.indices]))
    home = lowering.buffers[op.result] = steps.alloc(shape_of(op.result), dtype_of(op.result))
    steps.add(tile.LookupOp(steps.label, home.root, op.table, indices))


@lowers(transfers.MultiOp)
def multi(lowering: FunctionLowering, op: transfers.MultiOp) -> None:
    lowering.buffers.update(zip(op.results, lowering.lower_block(op.body.block), strict=True))


@lowers(transfers.IoCopyOp)
def io_copy(lowering: FunctionLowering, op: transfers.IoCopyOp) -> None:
    lowering.steps.copy(lowering[op.input], lowering.home(op.result))


def insert_waits(block: Block, aliases: AliasAnalysis) -> None:
    """Waits for a load when its memory is first used, and for a store when it has had its time."""
    flight, due = InFlight(aliases), dict[tile.StartOp, int]()
    awaited = {memory for op in block.ops if isinstance(op, tile.WaitOp) for memory in op.memories}
    bout = steps = 0

    def wait(count: int, before: Operation | None) -> None:
        memories: list[SSAValue] = [flight.starts.popleft().memory for _ in range(count)]
        if memories and before is not None:
            block.insert_op_before(tile.WaitOp(memories), before)
        elif memories:
            block.add_op(tile.WaitOp(memories))

    for op in list(block.ops):
        if op.has_trait(IsTerminator):
            wait(len(flight.starts), op)
        elif isinstance(op, tile.WaitOp):
            named = [n for n, start in enumerate(flight.starts, 1) if start.memory in op.memories]
            wait(max(named, default=0), op)
            block.erase_op(op)
        elif isinstance(op, tile.StartOp):
            if steps >= _STEPS_IN_A_BOUT:
                bout, steps = bout + 1, 0
            overdue = [n for n, s in enumerate(flight.starts, 1) if due.get(s, bout + 1) <= bout]
            wait(max(flight.blocking(op), *overdue, 0), op)
            flight.starts.append(op)
            if isinstance(op, tile.StartStoreOp) and op.memory not in awaited:
                due[op] = bout + _STORE_LAG
        elif not isinstance(op, tile.StorageOp | tile.ViewOp):
            wait(flight.blocking(op), op)
            steps += _STEPS_IN_A_BOUT if _may_multiply(op) else 1
            if not isinstance(op, tile.ComputeSetOp):
                for inner in (inner for region in op.regions for inner in region.blocks):
                    insert_waits(inner, aliases)
    wait(len(flight.starts), None)


def _may_multiply(step: Operation) -> bool:
    if isinstance(step, tile.ComputeSetOp):
        return any(codelet.flops for codelet in step.codelets)
    return not isinstance(step, tile.CopyOp)
