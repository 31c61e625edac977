"""The placement of waits for transfers and collectives, late enough that they overlap the work."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from ...dialects import tile
from ...dialects.module import functions_of
from ...support.errors import ModelError
from ..analysis import AliasAnalysis
from ..analysis.blocks import blocks_of
from ..analysis.memory.async_queue import AsyncQueue
from ..base import Pass
from .outline_calls import OutlineCallsPass

_STORE_LAG = 2
"""The compute intervals that a store has to finish in. Then its memory is wanted back."""

_STEPS_IN_AN_INTERVAL = 16
"""A compute interval is the work between two transfers, once it has a product or so many steps."""


@dataclass(frozen=True)
class InsertWaitsPass(Pass):
    """Afterwards each transfer has its `tile.wait`, and each collective its `tile.join`.

    A wait stands just before the first step that needs the memory, or else at the end of its
    block. A store is waited for after two compute intervals at most, unless a wait for it is given
    already. Only functions marked `needs_waits` are changed, and they lose that mark.

    It applies `tile-outline-calls` first if that has not run.
    """

    name = "tile-insert-waits"
    needs = ()

    def rewrite(self, module: ModuleOp) -> None:
        # A wait between two call marks would end up in the callee, apart from its start.
        OutlineCallsPass().rewrite(module)
        if functions := [f for f in functions_of(module) if tile.NEEDS_WAITS in f.attributes]:
            aliases = AliasAnalysis(module)
            for function in functions:
                for kind in (tile.WaitOp, tile.JoinOp):
                    _insert_waits(function.body.block, kind, aliases)
                del function.attributes[tile.NEEDS_WAITS]


def check_waits_inserted(module: ModuleOp) -> None:
    """Refuses a module whose transfers or collectives still lack their waits."""
    for function in functions_of(module):
        if tile.NEEDS_WAITS in function.attributes:
            raise ModelError(
                f"@{function.sym_name.data} does not yet wait for what it starts; "
                f"run {InsertWaitsPass.name} first"
            )


def _insert_waits(block: Block, kind: type[tile.AsyncWaitOp], aliases: AliasAnalysis) -> None:
    """Walks the block with the queue of one kind of start, and waits only when it must."""
    queue, deadlines = AsyncQueue(aliases), dict[tile.AsyncStartOp, int]()
    awaited = {memory for op in block.ops if isinstance(op, kind) for memory in op.memories}
    interval = steps = 0

    def wait(count: int, before: Operation | None) -> None:
        if count:
            point = InsertPoint.before(before) if before else InsertPoint.at_end(block)
            Rewriter.insert_op(kind(queue.pop(count)), point)

    for op in list(block.ops):
        queued = enumerate(queue.starts, 1)
        if op.has_trait(IsTerminator):
            wait(len(queue.starts), op)
        elif isinstance(op, kind):
            # The queue is served in order, so a given wait must take in the older starts too.
            given = set(op.memories)
            named = (n for n, start in queued if start.memories[0] in given)
            wait(max(named, default=0), op)
            block.erase_op(op)
        elif isinstance(op, kind.START):
            if steps >= _STEPS_IN_AN_INTERVAL:
                interval, steps = interval + 1, 0
            overdue = (n for n, start in queued if deadlines.get(start, interval + 1) <= interval)
            wait(max(queue.blocking(op), *overdue, 0), op)
            queue.push(op)
            if isinstance(op, tile.StartStoreOp) and op.memory not in awaited:
                deadlines[op] = interval + _STORE_LAG
        elif not isinstance(op, tile.StorageOp | tile.ViewOp):
            wait(queue.blocking(op), op)
            steps += _STEPS_IN_AN_INTERVAL if _may_multiply(op) else 1
            if isinstance(op, tile.ControlOp):
                for inner in blocks_of(op):
                    _insert_waits(inner, kind, aliases)
    wait(len(queue.starts), None)


def _may_multiply(step: Operation) -> bool:
    """Whether the step may be as long as a matrix product. A call or a loop is taken to be."""
    if isinstance(step, tile.ComputeSetOp):
        return any(codelet.flops for codelet in step.codelets)
    return not isinstance(step, tile.CopyOp)
