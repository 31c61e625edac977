"""The rule of allocated IR: no two live buffers share a byte of their function's frame."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import tile
from ...dialects.types import bytes_of, size_of
from ..analysis.calls import callee_name
from ..analysis.memory.aliasing import AliasAnalysis
from ..analysis.memory.liveness import Liveness
from .diagnostics import name_of, refuse


@dataclass
class _Tenancy:
    """The positions during which a buffer's contents, or a callee's frame, hold some bytes."""

    op: tile.AllocOp | tile.CallOp
    span: range
    start: int
    stop: int

    def __str__(self) -> str:
        if isinstance(self.op, tile.CallOp):
            return f"the frame of {self.op.callee}"
        return name_of(self.op.result)


def check_frames(aliases: AliasAnalysis, livenesses: Mapping[str, Liveness]) -> None:
    """Checks each function's offsets, by a sweep over its live ranges."""
    frames: dict[str, int] = {}
    for function in aliases.functions:
        liveness = livenesses[function.sym_name.data]
        tenancies = list(_buffers(liveness, livenesses, aliases))
        for op in liveness.ops:
            if isinstance(op, tile.CallOp) and op.at is not None:
                at, extent = op.at.value.data, liveness.extent(op)
                span = range(at, at + frames[callee_name(op)])
                tenancies.append(_Tenancy(op, span, extent.start, extent.stop))
        tenancies = [tenancy for tenancy in tenancies if tenancy.span]
        _sweep(sorted(tenancies, key=lambda t: (t.start, isinstance(t.op, tile.CallOp))))
        frames[function.sym_name.data] = max((t.span.stop for t in tenancies), default=0)


def _sweep(tenancies: Sequence[_Tenancy]) -> None:
    """Refuses the first tenancy whose bytes are taken. Live ones lie apart, so they sort."""
    live: list[_Tenancy] = []
    ends: list[tuple[int, int]] = []

    def index_of(byte: int) -> int:
        return bisect_left(live, byte, key=lambda tenancy: tenancy.span.start)

    for new in tenancies:
        while ends and ends[0][0] <= new.start:
            del live[index_of(heappop(ends)[1])]
        index = index_of(new.span.stop)
        if index and (old := live[index - 1]).span.stop > new.span.start:
            shared = max(old.span.start, new.span.start), min(old.span.stop, new.span.stop)
            refuse(
                new.op,
                f"{new} overlaps {old}, which is live, in bytes [{shared[0]}, {shared[1]}); "
                "move one of them, or remove an `at` and run tile-allocate",
            )
        live.insert(index, new)
        heappush(ends, (new.stop, new.span.start))


def _buffers(
    liveness: Liveness, callees: Mapping[str, Liveness], aliases: AliasAnalysis
) -> Iterator[_Tenancy]:
    """The tenancies of the placed buffers. A step that overwrites all of one starts another."""
    uses: dict[tile.AllocOp, list[tuple[Operation, range, bool]]] = defaultdict(list)
    for op in liveness.ops:
        for index, operand in enumerate(() if isinstance(op, tile.ViewOp) else op.operands):
            root = aliases.place(operand).root if _is_memory(operand) else None
            if isinstance(root, SSAValue) and isinstance(alloc := root.owner, tile.AllocOp):
                extent = liveness.extent(op)
                if isinstance(op, tile.CallOp):
                    used = callees[callee_name(op)].argument_live_range(index)
                    extent = extent[used.start : used.stop]
                if extent and alloc.at is not None:
                    kills = _is_overwritten(op, operand) and size_of(operand) == size_of(root)
                    is_brief = op.regions and not isinstance(op, tile.WhileOp)
                    uses[alloc].append((op, extent[:1] if is_brief else extent, kills))
    for alloc, its_uses in uses.items():
        assert alloc.at is not None
        span = range(alloc.at.value.data, alloc.at.value.data + bytes_of(alloc.result))
        for start, stop in _live_ranges(alloc, its_uses, liveness):
            yield _Tenancy(alloc, span, start, stop)


def _is_memory(value: SSAValue) -> bool:
    return isinstance(value.owner, tile.AllocOp | tile.ViewOp)


def _is_overwritten(op: Operation, operand: SSAValue) -> bool:
    """Whether the op gives each element of the operand a value, whatever it held."""
    if isinstance(op, tile.CodeletOp):
        return operand in op.outputs and not isinstance(op, tile.ScatterOp | tile.AppendOp)
    if isinstance(op, tile.AsyncStartOp):
        return operand is op.filled
    return isinstance(op, tile.CopyOp) and operand is op.destination


def _live_ranges(
    alloc: tile.AllocOp, uses: Sequence[tuple[Operation, range, bool]], liveness: Liveness
) -> list[tuple[int, int]]:
    """The disjoint ranges from each use back to the overwrite that is sure to precede it."""
    ranges: list[tuple[int, int]] = []
    overwrites: dict[Block | None, int] = {}
    step, first = uses[0][0], uses[0][1].start
    while step is not None and step.parent is not alloc.parent:
        step = step.parent_op()
        # Any iteration may be the last to write the buffer.
        first = liveness.position(step) if isinstance(step, tile.LoopOp) else first
    for op, extent, kills in uses:
        start, stop = extent.start, extent.stop
        step = op.parent_op() if isinstance(op, tile.CodeletOp) else op
        assert step is not None
        if kills:
            overwrites[step.parent] = start
        while step.parent not in overwrites and step.parent is not alloc.parent:
            step = step.parent_op()
            assert step is not None
            if isinstance(step, tile.LoopOp):
                # The contents come from outside the body, so they last around the back edge.
                loop = liveness.extent(step)
                start, stop = loop.start, loop.stop
        start = overwrites.get(step.parent, min(start, first))
        while ranges and ranges[-1][1] > start:
            earlier = ranges.pop()
            start, stop = min(start, earlier[0]), max(stop, earlier[1])
        ranges.append((start, stop))
    return ranges
