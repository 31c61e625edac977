"""The cost simulator: it walks allocated tile IR with a clock for the work and one for the disk."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import tile
from ..dialects.module import symbols_of
from ..dialects.names import from_ir
from ..dialects.types import bytes_of, dtype_of, shape_of, size_of
from ..frontend.mlir.inspection import entry_function
from ..passes.analysis import AliasAnalysis, CallExpansion, Liveness, liveness_through_calls
from ..protocol.results import Timeline, TimeSlice
from ..support.costs import FLOP_RATE, MEMORY_RATE, disk_seconds
from ..support.dims import Size, substitute, upper
from ..support.dtypes import Array
from ..support.system.cpu import usable_cores

_SLICES = 400
_MAX_EVENTS = 50_000
"""The number of events beyond which one round of a loop stands for all the later ones."""


@dataclass(frozen=True)
class _Event:
    """A step, the start of a transfer or a wait, with its costs."""

    label: str
    """The node, or what a transfer reads or writes."""

    scratch: int
    seconds: float = 0
    flops: int = 0
    read: int = 0
    written: int = 0
    starts: bool = False
    awaited: int = 0
    """How many transfers it waits for."""

    times: int = 1


class _TimedEvent(NamedTuple):
    """An event with its times on one of the two clocks."""

    start: float
    end: float
    event: _Event


def simulate_run(module: ModuleOp, threads: int | None, sizes: Mapping[str, int]) -> Timeline:
    """The timeline of one run, with symbols at their `sizes` or else at their bounds.

    Transfers overlap with the work if a core is left for them.
    """
    cores = usable_cores()
    threads = min(threads or cores, cores)
    work, disk, in_flight = list[_TimedEvent](), list[_TimedEvent](), deque[float]()
    now = disk_free = 0.0
    for event in _Walk(module, threads, sizes).main():
        start = now
        if event.read or event.written:
            begins = max(now, disk_free)
            disk_free = begins + event.times * disk_seconds(event.read, event.written, 1)
            disk.append(_TimedEvent(begins, disk_free, event))
            if not (event.starts and threads < cores):
                now = disk_free
        if event.starts:
            in_flight.append(disk_free)
        for _ in range(event.awaited):
            now = max(now, in_flight.popleft())
        now += event.times * event.seconds
        work.append(_TimedEvent(start, now, event))
    events = [span.event for span in work]
    traffic = Counter[str]()
    for _, _, event in disk:
        traffic[event.label] += event.times * (event.read + event.written)
    return Timeline(
        flops=sum(event.times * event.flops for event in events),
        read_bytes=sum(event.times * event.read for event in events),
        written_bytes=sum(event.times * event.written for event in events),
        compute_seconds=sum(event.times * event.seconds for event in events),
        disk_seconds=sum(span.end - span.start for span in disk),
        seconds=now,
        slices=_slices(work, disk, now / _SLICES) if now else (),
        traffic=traffic,
    )


def _slices(
    work: list[_TimedEvent], disk: list[_TimedEvent], length: float
) -> tuple[TimeSlice, ...]:
    def shares(span: _TimedEvent) -> Iterator[tuple[int, float]]:
        start, end = span.start / length, span.end / length
        for index in range(int(start), min(int(end) + 1, _SLICES)):
            yield index, min(end, index + 1) - max(start, index)

    scratch, longest = [0] * _SLICES, [(0.0, "")] * _SLICES
    computing, reading, writing = ([0.0] * _SLICES for _ in range(3))
    for span in work:
        for index, share in shares(span):
            scratch[index] = max(scratch[index], span.event.scratch)
            if span.event.seconds:
                computing[index] += share
                longest[index] = max(longest[index], (share, span.event.label))
    for span in disk:
        for index, share in shares(span):
            (writing if span.event.written else reading)[index] += share
    labels = [label for _, label in longest]
    return tuple(map(TimeSlice, scratch, computing, reading, writing, labels))


class _Walk:
    """The walk that lists the events of a run in their order, through calls and loops."""

    def __init__(self, module: ModuleOp, threads: int, sizes: Mapping[str, int]):
        self._main, self._threads, self._sizes = entry_function(module), threads, sizes
        self._calls = CallExpansion(symbols_of(module))
        self._lives = liveness_through_calls(AliasAnalysis(module))
        self._events = 0

    def main(self) -> Iterator[_Event]:
        labels = iter(label for op in self._main.walk() for label in self._calls.labels(op))
        return self._function(self._main, np.zeros(0, np.int64), labels)

    def _function(
        self, function: func.FuncOp, outer: Array, labels: Iterator[str]
    ) -> Iterator[_Event]:
        """A function's events. `outer` is its callers' scratch memory at each of its positions."""
        lives = self._lives[function.sym_name.data]
        changes = np.zeros(lives.extent(lives.ops[-1]).stop + 1, np.int64)
        for op in lives.ops:
            if isinstance(op, tile.AllocOp) and (life := lives.live_range(op.result)):
                changes[life.start] += bytes_of(op.result)
                changes[life.stop] -= bytes_of(op.result)
        scratch = np.cumsum(changes)
        scratch[: outer.size] += outer
        names = {op: [next(labels) for _ in range(self._calls.size(op))] for op in lives.ops}
        return self._block(function.body.block, lives, scratch, names, 1)

    def _block(
        self,
        block: Block,
        lives: Liveness,
        scratch: Array,
        labels: Mapping[Operation, list[str]],
        times: int,
    ) -> Iterator[_Event]:
        for op in block.ops:
            self._events += 1
            extent = lives.extent(op)
            if isinstance(op, tile.RepeatOp):
                count = self._most(op.trips)
                for done in range(count):
                    is_last = self._events > _MAX_EVENTS
                    rounds = count - done if is_last else 1
                    yield from self._block(op.body.block, lives, scratch, labels, times * rounds)
                    if is_last:
                        break
            elif isinstance(op, tile.WhileOp):
                # The number of trips depends on the data. One is counted.
                yield from self._block(op.body.block, lives, scratch, labels, times)
            elif isinstance(op, tile.IfOp):
                # Which branch runs depends on the data. The longer one is taken to.
                branches = [*op.then_body.blocks, *op.else_body.blocks]
                for longer in sorted(branches, key=lambda branch: len(branch.ops))[-1:]:
                    yield from self._block(longer, lives, scratch, labels, times)
            elif callee := self._calls.callee(op):
                outer = scratch[extent.start : extent.stop]
                for event in self._function(callee, outer, iter(labels[op])):
                    yield replace(event, times=event.times * times)
            elif event := self._event(op, "".join(labels[op]), int(scratch[extent.start])):
                yield replace(event, times=times)

    def _event(self, op: Operation, label: str, scratch: int) -> _Event | None:
        event = _Event(label, scratch)
        if isinstance(op, tile.ComputeSetOp | tile.CopyOp):
            kernels = op.codelets if isinstance(op, tile.ComputeSetOp) else [op]
            flops = sum(self._most(x.flops) for x in kernels if isinstance(x, tile.CodeletOp))
            moved = sum(self._touched(x, kernel) for kernel in kernels for x in kernel.operands)
            seconds = max(flops / FLOP_RATE, moved / MEMORY_RATE) / self._threads
            return replace(event, seconds=seconds, flops=flops)
        if isinstance(op, tile.StartOp | tile.LookupOp):
            symbol = op.table if isinstance(op, tile.LookupOp) else op.buffer
            event = replace(event, label=from_ir(symbol.root_reference))
        if isinstance(op, tile.StartOp) and op.spans:
            # Spans are data. Those of a cache load half of it, and store an entry each.
            whole, count = self._bytes(op.memory), self._most(shape_of(op.spans)[0])
            if isinstance(op, tile.StartLoadOp):
                return replace(event, read=whole // 2, starts=True)
            return replace(event, written=count * whole // int(shape_of(op.memory)[0]), starts=True)
        if isinstance(op, tile.StartStoreOp):
            return replace(event, written=self._bytes(op.memory), starts=True)
        if isinstance(op, tile.StartLoadOp):
            return replace(event, read=self._bytes(op.memory), starts=True)
        if isinstance(op, tile.LookupOp):
            return replace(event, read=self._bytes(op.memory))
        if isinstance(op, tile.WaitOp):
            return replace(event, awaited=len(op.memories))
        return None

    def _touched(self, operand: SSAValue, kernel: Operation) -> int:
        """The bytes of an operand that a kernel fetches. A lookup skips most of its table."""
        count = self._most(prod(tile.layout_of(operand).unbroadcast_shape))
        if isinstance(kernel, tile.GatherOp | tile.ScatterOp):
            count = min(count, self._most(prod(kernel.space)))
        elif isinstance(kernel, tile.AppendOp):
            count = min(count, self._most(size_of(kernel.inputs[0])))
        elif isinstance(kernel, tile.CachedAttentionOp) and operand in kernel.inputs[1:3]:
            # Positions are data, so the cache counts as half full, as it does for the flops.
            count = count * kernel.reach // (2 * kernel.capacity)
        return count * dtype_of(operand).itemsize

    def _most(self, size: Size) -> int:
        return upper(substitute(size, self._sizes))

    def _bytes(self, memory: SSAValue) -> int:
        return self._most(size_of(memory)) * dtype_of(memory).itemsize
