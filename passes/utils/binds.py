"""The repair, after any pass, of ops that have come to stand before the bind of their sizes."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from ...dialects.diagnostics import IrError
from ...dialects.graph import BindOp
from ..analysis.binds import binds_among, names_used_in
from ..analysis.blocks import end_of
from ..analysis.dependences import Dependences


def sink_below_binds(module: ModuleOp, binds: Iterable[BindOp]) -> None:
    """Moves each op that precedes a bind which it needs, with its dependents, to just after it."""
    for block in dict.fromkeys(bind.parent for bind in binds):
        if block is not None and _has_early_use(block):
            _sort(module, block)


def _has_early_use(block: Block) -> bool:
    unbound = binds_among(block.ops)
    for op in block.ops:
        if not unbound or not names_used_in(op).isdisjoint(unbound):
            break
        if isinstance(op, BindOp):
            unbound.pop(op.subject_name, None)
    return bool(unbound)


def _sort(module: ModuleOp, block: Block) -> None:
    """Kahn's topological sort, which takes the earliest op that is ready."""
    dependences = Dependences(module, block)
    ops, ready = dependences.ops, list[int]()
    position = {op: n for n, op in enumerate(ops)}
    sorter = TopologicalSorter(
        {
            n: [position[x] for x in dependences.predecessors[op] if x in position]
            for op, n in position.items()
        }
    )
    try:
        sorter.prepare()
    except CycleError as cycle:
        members: list[int] = cycle.args[1]
        raise IrError("a size is needed to compute itself", ops[members[0]]) from None
    while sorter.is_active():
        for n in sorter.get_ready():
            heappush(ready, n)
        ops[n := heappop(ready)].detach()
        Rewriter.insert_op(ops[n], end_of(block))
        sorter.done(n)
