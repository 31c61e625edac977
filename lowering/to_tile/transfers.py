"""Lowering of loads and stores to starts, and the placing of their waits."""

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...dialects import tile, transfers
from ...dialects.types import dtype_of, shape_of
from ...passes.analysis import AliasAnalysis
from ...passes.analysis.transfers import InFlight
from .buffers import Buffer
from .function import FunctionLowering, lowers

_STORE_LAG = 2
"""A store has this many bouts of work to finish in. Then its memory is wanted back."""

_STEPS_IN_A_BOUT = 16
"""A bout is the work between two transfers, once it holds a product or this many steps."""


def _start(
    lowering: FunctionLowering, kind: type[tile.StartOp], op: transfers.RowAccessOp, memory: Buffer
) -> None:
    steps, index = lowering.steps, op.row_index
    if index is not None:
        is_loop = index.type == IndexType()
        index = lowering.loop_indices[index] if is_loop else steps.operand(lowering[index])
    buffer, row = op.buffer.root_reference, op.row.value.data
    steps.add(kind(steps.label, steps.operand(memory), buffer, row, index))


@lowers(transfers.LoadOp)
def load(lowering: FunctionLowering, op: transfers.LoadOp) -> None:
    home = lowering.steps.alloc(shape_of(op.result), dtype_of(op.result))
    lowering.buffers[op.result] = home
    _start(lowering, tile.StartLoadOp, op, home)


@lowers(transfers.StoreOp)
def store(lowering: FunctionLowering, op: transfers.StoreOp) -> None:
    _start(lowering, tile.StartStoreOp, op, lowering.steps.row_major(lowering[op.value]))


@lowers(transfers.MultiOp)
def multi(lowering: FunctionLowering, op: transfers.MultiOp) -> None:
    lowering.buffers.update(zip(op.results, lowering.lower_block(op.body.block), strict=True))


@lowers(transfers.IoCopyOp)
def io_copy(lowering: FunctionLowering, op: transfers.IoCopyOp) -> None:
    lowering.steps.copy(lowering[op.input], lowering.home(op.result))


def insert_waits(block: Block, aliases: AliasAnalysis) -> None:
    """Waits for a load when its memory is first used, and for a store when it has had its time."""
    flight, due = InFlight(aliases), dict[tile.StartOp, int]()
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
        elif isinstance(op, tile.StartOp):
            if steps >= _STEPS_IN_A_BOUT:
                bout, steps = bout + 1, 0
            overdue = [n for n, s in enumerate(flight.starts, 1) if due.get(s, bout + 1) <= bout]
            wait(max(flight.blocking(op), *overdue, 0), op)
            flight.starts.append(op)
            if isinstance(op, tile.StartStoreOp):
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
