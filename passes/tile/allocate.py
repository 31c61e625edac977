"""Memory allocation: an offset for each scratch buffer in its function's frame, by live ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects import tile
from ...dialects.syntax import integer
from ...dialects.types import bytes_of
from ...support.dtypes import Array
from ...support.sizes import PAGE, round_up
from ..analysis import AliasAnalysis, Liveness, liveness_through_calls
from ..analysis.calls import callee_name
from ..base import Pass
from ..needs import TILE_IR
from .insert_waits import check_waits_inserted

Placed = tile.AllocOp | tile.CallOp
"""The ops that take room in a frame: a buffer, or a callee's own frame."""


_TOLERATED_WASTE, _TOLERATED_BYTES = 0.01, 1 << 20
_ROUNDS, _SKYLINES, _MOST_PLACINGS, _PROMOTION = 32, 6, 40_000, 1.5
_MINOR = 64
"""The factor by which a buffer is smaller than the largest if it finds room in any layout."""


@dataclass(frozen=True)
class AllocatePass(Pass):
    """Afterwards each `tile.alloc` and each callee's frame has an offset in its function's frame.

    Buffers that are never in use at the same time share memory. An argument of a call is in use
    only from the first to the last step of the callee that uses it.
    """

    name = "tile-allocate"
    needs = (TILE_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        # Without its wait, a buffer would seem free while the disk still uses it.
        check_waits_inserted(module)
        aliases = AliasAnalysis(module)
        frames: dict[str, int] = {}
        # The disk reads and writes memory directly only at whole pages.
        has_transfers = any(isinstance(op, tile.StartOp) for op in module.walk())
        granule = PAGE if has_transfers else tile.ALIGNMENT
        livenesses = liveness_through_calls(aliases)
        for function in aliases.functions:
            liveness = livenesses[function.sym_name.data]
            ops = [op for op in liveness.ops if isinstance(op, Placed)]
            if any(op.at is None for op in ops):
                sizes = [round_up(_size(op, frames), granule) for op in ops]
                live_ranges = [_live_range(op, liveness) for op in ops]
                for op, offset in zip(ops, pack(sizes, live_ranges), strict=True):
                    op.at = integer(offset)
            frames[function.sym_name.data] = frame_bytes(function, frames)


def frame_bytes(function: func.FuncOp, frames: Mapping[str, int]) -> int:
    """The size of an allocated function's frame, given those of its callees."""
    placed = (op for op in function.walk() if isinstance(op, Placed))
    return max(
        (op.at.value.data + _size(op, frames) for op in placed if op.at is not None), default=0
    )


def _size(op: Placed, frames: Mapping[str, int]) -> int:
    if isinstance(op, tile.CallOp):
        return frames[callee_name(op)]
    return round_up(bytes_of(op.result), tile.ALIGNMENT)


def _live_range(op: Placed, liveness: Liveness) -> range:
    return liveness.extent(op) if isinstance(op, tile.CallOp) else liveness.live_range(op.result)


def pack(sizes: Sequence[int], live_ranges: Sequence[range]) -> list[int]:
    """Offsets at which no two buffers meet in both space and time: greedy first fit, by size.

    The largest go first, each into the lowest gap left by those whose live ranges meet its own. If
    that wastes much, the buffers that ended up too high get an earlier turn, a few times over.
    Last, the order of the best-fit skyline heuristic is tried, which suits a frame that is full
    from start to end.
    """
    size = np.array(sizes, np.int64)
    starts, stops = np.array([(r.start, r.stop) for r in live_ranges], np.int64).reshape(-1, 2).T
    changes = np.zeros(stops.max(initial=0) + 1, np.int64)
    np.add.at(changes, np.concatenate([starts, stops]), np.concatenate([size, -size]))
    enough = changes.cumsum().max() * (1 + _TOLERATED_WASTE) + _TOLERATED_BYTES
    ranks = size.astype(np.float64)
    large = np.flatnonzero(size * _MINOR >= size.max(initial=0))
    minor = np.lexsort((starts, -size))[len(large) :]
    best, least = ranks, np.inf
    affordable = _MOST_PLACINGS // max(len(large), 1)
    for _ in range(min(_ROUNDS, affordable)):
        order = large[np.lexsort((starts[large], -ranks[large]))]
        ends = _first_fit(size[order], starts[order], stops[order]) + size[order]
        if (height := ends.max(initial=0)) < least:
            best, least = ranks.copy(), height
        if height <= enough:
            break
        ranks[order[ends > enough]] *= _PROMOTION
    order, offsets = np.lexsort((starts, -best)), np.zeros_like(size)
    areas = (size * (stops - starts).astype(np.float64))[large]
    for _ in range(min(_SKYLINES, affordable) if least > enough else 0):
        turns = large[by_area := np.argsort(-areas, kind="stable")]
        lows = _skyline(size[turns], starts[turns], stops[turns])
        if (height := (ends := lows + size[turns]).max()) < least:
            order, least = np.concatenate([turns[lows.argsort(kind="stable")], minor]), height
        areas[by_area[ends > enough]] *= _PROMOTION
    offsets[order] = _first_fit(size[order], starts[order], stops[order])
    return offsets.tolist()


def _skyline(sizes: Array, starts: Array, stops: Array) -> Array:
    """Offsets from stacking: the next buffer is the first of those that would lie lowest."""
    lows, rests = np.zeros((2, len(sizes)), np.int64)
    for _ in sizes:
        n = rests.argmin()
        lows[n] = rests[n]
        beside = (starts < stops[n]) & (stops > starts[n])
        np.maximum(rests, lows[n] + sizes[n], out=rests, where=beside)
        rests[n] = np.iinfo(np.int64).max
    return lows


def _first_fit(sizes: Array, starts: Array, stops: Array) -> Array:
    lows, highs = np.zeros((2, len(sizes)), np.int64)
    for n, size in enumerate(sizes):
        (beside,) = ((starts[:n] < stops[n]) & (stops[:n] > starts[n])).nonzero()
        # Sorted apart, the ends still pair up around each gap.
        above, below = np.sort(lows[beside]), np.sort(highs[beside])
        if len(beside) and above[0] < size:
            (gaps,) = (above[1:] - below[:-1] >= size).nonzero()
            lows[n] = below[gaps[0] if len(gaps) else -1]
        highs[n] = lows[n] + size
    return lows
