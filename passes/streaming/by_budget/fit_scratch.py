"""Spilling the tensors that do not fit, and starting transfers early."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ....dialects import graph
from ....dialects.exchange.transfers import LoadOp, LookupOp, StoreOp, WaitOp
from ....dialects.graph import placement_of
from ....dialects.names import annotations_of, from_words
from ....dialects.types import rank_of
from ....support.dtypes import Array
from ...analysis.blocks import inner_blocks, main_block
from ...base import Pass
from ...needs import PROGRAM
from ...utils.rewriting import apply_once, erase_dead
from ..patterns import (
    Annotations,
    ForwardValue,
    LiveInterval,
    Reload,
    Spill,
    SpillBuffers,
    SpilledValue,
)
from .eviction import PrefetchWindow, evict, widen
from .pressure import LifetimeHole, LiveRange, MemoryPressure, SymbolWrites

_SHORT_HOLE = 2
"""A hole of fewer products than this could hide no transfer, so it is used only if need be."""

_WINDOWS = (0.25, 0.5, 1, 2)
"""Loads and stores take turns in claiming the free memory, up to these shares of the window."""


@dataclass
class InsertWait(RewritePattern):
    """store x; ...; op -> store x; ...; wait x; op"""

    stores: Mapping[Operation, list[Operation]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for store in self.stores.get(op, ()):
            rewriter.insert(WaitOp(store.operands[0]))


@dataclass(frozen=True)
class FitScratchPass(Pass):
    """Afterwards the tensors that are alive at any op take about `bytes` at most, if they can.

    Where they would take more, those whose next use is furthest away leave memory. What came from
    disk is loaded again, and anything else is stored to a `spill` buffer first. Equal loads that
    fit become one.

    Of the bytes, `window` is kept for transfers under way: each load starts that far ahead of its
    use, and an `exchange.wait` follows each store as far behind. A transfer with a slot stays
    where it is. The tensors with the percent-encoded names in `keep` stay in memory.
    """

    name = "graph-fit-scratch"
    needs = PROGRAM

    bytes: int = 0
    window: int = 0
    keep: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        self._fit(main_block(module), self.bytes, SpillBuffers(module))

    def _fit(self, block: Block, limit: int, buffers: SpillBuffers) -> None:
        parent = block.parent_op()
        assert parent is not None
        if repeated := _repeated_loads(block):
            apply_once(parent, ForwardValue(repeated))
        pressure = MemoryPressure(block.ops)
        profile = pressure.profile()
        reserved = {
            position: max(min(inner.unspilled, limit - self.window), 0)
            for position, inner in _inner_requirements(pressure.ops).items()
        }
        for position, share in reserved.items():
            profile[position] += share
        holes = _evictions(pressure, profile, limit, self.window, set(from_words(self.keep)))
        schedule = _TransferSchedule(pressure, sorted(holes, key=lambda hole: hole.start))
        for position, share in reserved.items():
            for inner in inner_blocks(pressure.ops[position]):
                self._fit(inner, max(limit - int(profile[position]) + share, 0), buffers)
            # Nothing is loaded ahead into the memory that the region may use.
            profile[position] = limit
        for share in _WINDOWS if self.window else ():
            widen(schedule.loads.values(), profile, limit, int(share * self.window))
            widen(schedule.stores.values(), profile[::-1], limit, int(share * self.window))
        schedule.apply(parent, buffers)
        erase_dead(block.ops)


@dataclass(frozen=True)
class ScratchRequirement:
    """The scratch memory that a block takes."""

    least: int
    """The peak if every tensor leaves memory whenever it can."""

    tensor: str
    """The name of the largest tensor at that peak."""

    unspilled: int
    """The peak if nothing is spilled, and nothing is loaded before it is used."""


def scratch_requirement(block: Block) -> ScratchRequirement:
    pressure = MemoryPressure(block.ops)
    unspilled, least = pressure.profile(), pressure.profile()
    inner = _inner_requirements(pressure.ops)
    for hole in pressure.holes():
        least[hole.start : hole.stop] -= hole.live.size
        if hole.is_clean:
            unspilled[hole.start : hole.stop] -= hole.live.size
    for position, requirement in inner.items():
        unspilled[position] += requirement.unspilled
        least[position] += requirement.least
    peak = int(least.argmax())
    there = (r for r in pressure.ranges if peak in r.uses or r.start <= peak < r.uses[0])
    largest = max(there, key=lambda live: live.size, default=None)
    is_inner = peak in inner and (largest is None or inner[peak].least > largest.size)
    tensor = inner[peak].tensor if is_inner else largest.name if largest else ""
    return ScratchRequirement(int(least[peak]), tensor, int(unspilled.max()))


def _inner_requirements(ops: Sequence[Operation]) -> dict[int, ScratchRequirement]:
    """The requirement of each loop and branch, by its position."""
    return {
        position: max(map(scratch_requirement, blocks), key=lambda inner: inner.unspilled)
        for position, op in enumerate(ops)
        if (blocks := inner_blocks(op))
    }


def _is_movable(op: Operation) -> bool:
    """Whether the op is a transfer of a fixed row that no phase schedule has given a slot."""
    return isinstance(op, LoadOp | StoreOp) and op.has_fixed_row and placement_of(op).slot is None


def _repeated_loads(block: Block) -> dict[Operation, Operation]:
    """The loads that give what an earlier one gave, each with that one."""
    writes, repeated = SymbolWrites(block.ops), dict[Operation, Operation]()
    earlier: dict[object, tuple[int, Operation]] = {}
    for position, op in enumerate(block.ops):
        if isinstance(op, LoadOp) and _is_movable(op):
            key = op.symbol, op.row, op.positions, op.spans
            if key in earlier and writes.last(op, position) < earlier[key][0]:
                repeated[op] = earlier[key][1]
            else:
                earlier[key] = position, op
    return repeated


def _evictions(
    pressure: MemoryPressure, profile: Array, limit: int, window: int, kept: Collection[str]
) -> Iterator[LifetimeHole]:
    """The holes in which tensors are on disk. The profile is lowered by them.

    A movable load first sinks to its first use. Then long holes make room for the window too, and
    last any hole serves to meet the limit.
    """
    holes: list[LifetimeHole] = []
    for hole in pressure.holes():
        if hole.is_clean and hole.is_first and _is_movable(hole.live.value.op):
            profile[hole.start - 1 : hole.stop] -= hole.live.size
            yield hole
        elif hole.stop > hole.start and hole.live.name not in kept:
            holes.append(hole)
    products = [
        position
        for position, op in enumerate(pressure.ops)
        if isinstance(op, graph.ContractionOp | graph.ScoringOp) or inner_blocks(op)
    ]

    def is_long(hole: LifetimeHole) -> bool:
        return bisect_left(products, hole.stop) - bisect_left(products, hole.start) >= _SHORT_HOLE

    chosen = set(evict([*filter(is_long, holes)], profile, limit - window))
    yield from (hole for hole in holes if hole in chosen)
    yield from evict([hole for hole in holes if hole not in chosen], profile, limit)


class _TransferSchedule:
    """The window of the load that ends each chosen hole, and of each store that is waited for."""

    def __init__(self, pressure: MemoryPressure, holes: Sequence[LifetimeHole]):
        self._ops, end = pressure.ops, len(pressure.ops)
        self._holes: dict[LiveRange, list[LifetimeHole]] = defaultdict(list)
        for hole in holes:
            self._holes[hole.live].append(hole)
        self.loads: dict[LifetimeHole, PrefetchWindow] = {}
        self.stores: dict[LiveRange, PrefetchWindow] = {}
        lookups = [n for n, op in enumerate(self._ops) if isinstance(op, LookupOp)]
        made: dict[SSAValue, int] = {x: n for n, op in enumerate(self._ops) for x in op.results}
        for live in pressure.ranges:
            for hole in self._holes.get(live, ()):
                earliest = hole.start
                if hole.is_clean and (load := live.load):
                    floor = 0 if hole.is_first and _is_movable(load) else hole.start
                    floor = max([floor, *(made.get(x, -1) + 1 for x in load.operands)])
                    earliest = max(pressure.writes.last(load, hole.stop) + 1, floor)
                elif live not in self.stores:
                    # The store has the first half of the hole, and the load the second.
                    earliest, unused = (hole.start + hole.stop) // 2, end - hole.start
                    self.stores[live] = PrefetchWindow(live.size, end - earliest, unused, unused)
                # A lookup waits for all that started before it.
                if before := bisect_left(lookups, hole.stop):
                    earliest = max(earliest, lookups[before - 1] + 1)
                self.loads[hole] = PrefetchWindow(live.size, earliest, hole.stop, hole.stop)
            last, unused = self._ops[live.uses[-1]], end - live.uses[-1] - 1
            is_stored = isinstance(last, StoreOp) and last.value in (live.value, *live.views)
            if live not in self.stores and is_stored and _is_movable(last):
                self.stores[live] = PrefetchWindow(live.size, 1, unused, unused)

    def apply(self, parent: Operation, buffers: SpillBuffers) -> None:
        """Inserts the stores, the loads and the waits."""
        dirty = (live for live, holes in self._holes.items() if not all(h.is_clean for h in holes))
        spills = {live: _spill(live, buffers) for live in dirty}
        holes = sorted(self.loads, key=lambda hole: hole.stop)
        spill, reload = Spill(spills.values()), Reload(self._interval(h, spills) for h in holes)
        if spills:
            apply_once(parent, spill)
        if holes:
            apply_once(parent, reload)
        # A wait frees memory, and so goes ahead of the loads that start at the same op.
        first_loads = {interval.start: load for interval, load in reversed(reload.loads.items())}
        waits: dict[Operation, list[Operation]] = defaultdict(list)
        for live, window in self.stores.items():
            op = self._ops[-window.start]
            store = spill.stores[spills[live]] if live in spills else self._ops[live.uses[-1]]
            waits[first_loads.get(op, op)].append(store)
        if waits:
            apply_once(parent, InsertWait(waits))

    def _interval(
        self, hole: LifetimeHole, spills: Mapping[LiveRange, SpilledValue]
    ) -> LiveInterval:
        """The uses from a hole to the tensor's next one."""
        live, origin, start = hole.live, hole.live.value.op, self._ops[self.loads[hole].start]
        end = min(
            (h.start for h in self._holes[live] if h.stop > hole.stop), default=len(self._ops)
        )
        users = [self._ops[n] for n in live.uses if hole.stop <= n < end]
        if hole.is_clean:
            annotations = Annotations(origin.location, placement_of(origin), annotations_of(origin))
            return LiveInterval(live.value, users, origin, start, annotations, live.views)
        spill = spills[live]
        return LiveInterval(live.value, users, spill, start, spill.annotations, live.views)


def _spill(live: LiveRange, buffers: SpillBuffers) -> SpilledValue:
    """A spill of the tensor as soon as it is made, in the order that it has in memory."""
    value = live.value
    axes = [0, *range(2, rank_of(value)), 1] if live.is_channels_last else []
    annotations = Annotations(value.op.location)
    return SpilledValue(value, buffers.declare(value, axes), value.op, annotations, axes)
