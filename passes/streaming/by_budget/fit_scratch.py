"""Spilling the tensors that do not fit, and starting transfers early."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph, transfers
from ....dialects.graph import placement_of
from ....dialects.interfaces import ViewLike
from ....dialects.names import TENSOR_NAME, from_words
from ....dialects.types import rank_of
from ....support.dtypes import Array
from ...analysis.blocks import entry_block, inner_blocks
from ...base import Pass
from ...utils.rewriting import emitter_at, erase_dead
from ..by_phase.stream_activations import unused_names
from .eviction import Slack, evict, widen
from .pressure import Gap, Occupancy, Storage

_SHORT_GAP = 2
"""Over fewer products than this a tensor stays if it can, as no transfer could be hidden."""

_WINDOWS = (0.25, 0.5, 1, 2)
"""Loads and stores take turns in claiming the free memory, up to these shares of the window."""


@dataclass(frozen=True)
class FitScratchPass(Pass):
    """Afterwards the tensors that are alive at any op take about `bytes` at most, if they can.

    Where they would take more, those whose next use is furthest away leave memory. What came from
    disk is loaded again, and anything else is stored to a `spill` buffer first. Equal loads that
    fit become one.

    Of the bytes, `window` is kept for transfers under way: each load starts that far ahead of its
    use, and an `exchange.wait` follows each store as far behind. Those with a slot keep it.
    The tensors with the percent-encoded names in `keep` stay in memory.
    """

    name = "graph-fit-scratch"

    bytes: int = 0
    window: int = 0
    keep: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        if (block := entry_block(module)) is not None:
            spills = _Spills(module, block, set(from_words(self.keep)))
            _Fitting(block, self.bytes, self.window, spills).run()


@dataclass(frozen=True)
class ScratchRequirement:
    """The scratch memory that a block takes."""

    least: int
    """If all leaves memory that can."""

    tensor: str
    """The largest of those that make up the least."""

    unspilled: int
    """If nothing is written, and nothing loaded before it is used."""


def scratch_requirement(block: Block) -> ScratchRequirement:
    occupancy = Occupancy(list(block.ops))
    lean, inner = occupancy.profile(), _inner_needs(occupancy.ops)
    gaps = occupancy.gaps()
    for gap in (gap for gap in gaps if gap.is_clean):
        lean[gap.start : gap.stop] -= gap.storage.size
    least = lean.copy()
    for gap in (gap for gap in gaps if not gap.is_clean):
        least[gap.start : gap.stop] -= gap.storage.size
    for position, need in inner.items():
        lean[position] += need.unspilled
        least[position] += need.least
    peak = int(least.argmax())
    there = (s for s in occupancy.storages if peak in s.uses or s.start <= peak < s.uses[0])
    largest = max(there, key=lambda storage: storage.size, default=None)
    is_inner = peak in inner and (largest is None or inner[peak].least > largest.size)
    tensor = inner[peak].tensor if is_inner else largest.name if largest else ""
    return ScratchRequirement(int(least[peak]), tensor, int(lean.max()))


def _inner_needs(ops: Sequence[Operation]) -> dict[int, ScratchRequirement]:
    return {
        position: max(map(scratch_requirement, blocks), key=lambda need: need.unspilled)
        for position, op in enumerate(ops)
        if (blocks := inner_blocks(op))
    }


class _Spills:
    def __init__(self, module: ModuleOp, block: Block, kept: set[str]):
        self.kept = kept
        self._names, self._function = unused_names(module), block.parent_op()

    def buffer_for(self, value: SSAValue) -> transfers.BufferOp:
        assert self._function is not None
        buffer = transfers.BufferOp(next(self._names), 1, value.type)
        buffer.attributes[transfers.SPILL] = UnitAttr()
        Rewriter.insert_op(buffer, InsertPoint.before(self._function))
        return buffer


def _is_free(op: Operation) -> bool:
    """Whether it is a transfer that no schedule has given a place."""
    is_fixed_row = isinstance(op, transfers.LoadOp | transfers.StoreOp) and op.index is None
    return is_fixed_row and placement_of(op).slot is None


def _merge_loads(block: Block) -> None:
    occupancy, earlier = Occupancy(list(block.ops)), dict[object, tuple[int, Operation]]()
    for position, op in enumerate(occupancy.ops):
        if isinstance(op, transfers.LoadOp) and _is_free(op):
            key = op.symbol, op.row, op.positions
            if key in earlier and occupancy.last_write(op, position) < earlier[key][0]:
                Rewriter.replace_op(op, [], earlier[key][1].results)
            else:
                earlier[key] = position, op


class _Fitting:
    def __init__(self, block: Block, limit: int, window: int, spills: _Spills):
        _merge_loads(block)
        self._block, self._limit, self._window, self._spills = block, limit, window, spills
        self._occupancy = Occupancy(list(block.ops))
        self._ops = self._occupancy.ops
        self._gaps: dict[Storage, list[Gap]] = defaultdict(list)
        self._loads: dict[Gap, Slack] = {}
        self._stores: dict[Storage, Slack] = {}

    def run(self) -> None:
        profile, inner = self._occupancy.profile(), _inner_needs(self._ops)
        shares = {at: min(need.unspilled + self._window, self._limit) for at, need in inner.items()}
        for position, share in shares.items():
            profile[position] += max(share - self._window, 0)
        for gap in sorted(self._evictions(profile), key=lambda gap: gap.start):
            self._gaps[gap.storage].append(gap)
        for position, share in shares.items():
            room = self._limit - int(profile[position]) + max(share - self._window, 0)
            # Nothing is loaded ahead into the memory that the region may use.
            profile[position] = self._limit
            for block in inner_blocks(self._ops[position]):
                _Fitting(block, max(room, 0), self._window, self._spills).run()
        self._find_slack()
        for share in _WINDOWS if self._window else ():
            loads, stores = list(self._loads.values()), list(self._stores.values())
            widen(loads, stores, profile, self._limit, int(share * self._window))
        self._rewrite()

    def _evictions(self, profile: Array) -> Iterator[Gap]:
        products = [n for n, op in enumerate(self._ops) if _is_long(op)]
        gaps: list[Gap] = []
        for gap in self._occupancy.gaps():
            if gap.is_clean and _is_first(gap) and _is_free(gap.storage.value.op):
                profile[gap.start - 1 : gap.stop] -= gap.storage.size
                yield gap
            elif gap.stop > gap.start and gap.storage.name not in self._spills.kept:
                gaps.append(gap)

        def is_long(gap: Gap) -> bool:
            inside = bisect_right(products, gap.stop - 1) - bisect_right(products, gap.start - 1)
            return inside >= _SHORT_GAP

        chosen = set(evict([*filter(is_long, gaps)], profile, self._limit - self._window))
        yield from (gap for gap in gaps if gap in chosen)
        yield from evict([gap for gap in gaps if gap not in chosen], profile, self._limit)

    def _find_slack(self) -> None:
        lookups = [n for n, op in enumerate(self._ops) if isinstance(op, transfers.LookupOp)]
        for storage in self._occupancy.storages:
            gaps, last = self._gaps.get(storage, []), storage.uses[-1]
            if first := next((gap for gap in gaps if not gap.is_clean), None):
                middle = (first.start + first.stop) // 2
                self._stores[storage] = Slack(storage.size, first.start, middle, first.start)
            elif isinstance(store := self._ops[last], transfers.StoreOp) and _is_free(store):
                self._stores[storage] = Slack(storage.size, last + 1, len(self._ops) - 1, last + 1)
            for gap in gaps:
                bound = self._stores[storage].bound if gap is first else gap.start
                if gap.is_clean and (load := storage.load):
                    is_moved = _is_first(gap) and _is_free(load)
                    bound = max(
                        self._occupancy.last_write(load, gap.stop) + 1, 0 if is_moved else bound
                    )
                # A lookup waits for all that started before it.
                before = bisect_right(lookups, gap.stop - 1)
                bound = max(bound, lookups[before - 1] + 1) if before else bound
                self._loads[gap] = Slack(storage.size, gap.stop, bound, gap.stop)

    def _rewrite(self) -> None:
        spilled = {
            storage: self._spill(storage)
            for storage, gaps in self._gaps.items()
            if not all(gap.is_clean for gap in gaps)
        }
        # A wait frees memory, and so goes ahead of the loads that start at the same op.
        first_at = list(self._ops)
        for gap in sorted(self._loads, key=lambda gap: gap.stop):
            load = self._reload(gap, None if gap.is_clean else spilled[gap.storage][0])
            if first_at[at := self._loads[gap].free] is self._ops[at]:
                first_at[at] = load
        for storage, slack in self._stores.items():
            store = spilled[storage][1] if storage in spilled else self._ops[storage.uses[-1]]
            wait = transfers.WaitOp(store.operands[0])
            Rewriter.insert_op(wait, InsertPoint.before(first_at[slack.free]))
        erase_dead(self._block.ops)

    def _spill(self, storage: Storage) -> tuple[transfers.BufferOp, transfers.StoreOp]:
        """Stores it as soon as it is made, in the order that it has in memory."""
        value = storage.value
        emit = emitter_at(InsertPoint.after(value.op), lambda new: _stem_from(new, value.op))
        stored = emit.transpose(value, _memory_order(storage))
        buffer = self._spills.buffer_for(stored)
        return buffer, emit.builder.insert(transfers.StoreOp(stored, buffer))

    def _reload(self, gap: Gap, buffer: transfers.BufferOp | None) -> Operation:
        """Has the uses from the gap to the next one read a new load, and gives that."""
        storage, origin = gap.storage, gap.storage.value.op
        point = InsertPoint.before(self._ops[self._loads[gap].free])
        emit = emitter_at(point, lambda new: _stem_from(new, origin))
        load = emit.builder.insert(transfers.LoadOp(buffer) if buffer else _copy(origin, {}))
        load.results[0].name_hint, order = storage.value.name_hint, _memory_order(storage)
        back = [order.index(axis) for axis in range(len(order))]
        values: dict[SSAValue, SSAValue] = {storage.value: emit.transpose(load.results[0], back)}
        end = min(
            (g.start for g in self._gaps[storage] if g.stop > gap.stop), default=len(self._ops)
        )
        for user in (self._ops[n] for n in storage.uses if gap.stop <= n < end):
            for op in user.walk():
                op.operands = [
                    self._viewed(x, values, user)
                    if self._occupancy.storage_of.get(x) is storage
                    else x
                    for x in op.operands
                ]
        return load

    def _viewed(self, old: SSAValue, values: dict[SSAValue, SSAValue], user: Operation) -> SSAValue:
        """The same view of what was loaded."""
        views: list[ViewLike] = []
        value = old
        while value not in values:
            assert isinstance(value.owner, ViewLike)
            views.append(value.owner)
            value = value.owner.operands[0]
        for view in reversed(views):
            Rewriter.insert_op(_copy(view, values), InsertPoint.before(user))
        return values[old]


def _is_long(op: Operation) -> bool:
    return isinstance(op, graph.ContractionOp | graph.AttentionOp) or bool(inner_blocks(op))


def _is_first(gap: Gap) -> bool:
    return gap.start == gap.storage.uses[0] + 1


def _memory_order(storage: Storage) -> list[int]:
    rank = rank_of(storage.value)
    return [0, *range(2, rank), 1] if storage.is_channels_last else [*range(rank)]


def _stem_from(new: Operation, old: Operation) -> None:
    new.location = old.location


def _copy(op: Operation, values: dict[SSAValue, SSAValue]) -> Operation:
    copy = op.clone(values)
    copy.attributes.pop(TENSOR_NAME, None)
    return copy
