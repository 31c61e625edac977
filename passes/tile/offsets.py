"""Dynamic storage allocation: offsets for buffers whose sizes and live ranges are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...support.dtypes import Array

_TOLERATED_WASTE, _TOLERATED_BYTES = 0.01, 1 << 20
_ROUNDS, _SKYLINES = 32, 6
"""The most tries of first fit, and of the skyline."""

_MAX_PLACINGS = 40_000
"""The most buffers that all tries of one heuristic place."""

_PROMOTION = 1.5
"""The factor by which a buffer's priority rises after a try in which it lay too high."""

_MINOR = 64
"""The factor by which a buffer is smaller than the largest if it finds room in any layout."""


@dataclass(frozen=True)
class _Buffers:
    """Some buffers, in the order in which they are placed."""

    sizes: Array
    starts: Array
    stops: Array

    def __getitem__(self, order: Array) -> "_Buffers":
        return _Buffers(self.sizes[order], self.starts[order], self.stops[order])

    @property
    def peak(self) -> int:
        """The most bytes that are live at once, which no layout can undercut."""
        changes = np.zeros(self.stops.max(initial=0) + 1, np.int64)
        np.add.at(changes, self.starts, self.sizes)
        np.subtract.at(changes, self.stops, self.sizes)
        return int(changes.cumsum().max())

    def first_fit(self) -> Array:
        """Offsets in turn: each the lowest gap among the earlier buffers that live beside it."""
        starts, stops = self.starts, self.stops
        lows, highs = np.zeros((2, len(self.sizes)), np.int64)
        for n, size in enumerate(self.sizes):
            (beside,) = ((starts[:n] < stops[n]) & (stops[:n] > starts[n])).nonzero()
            # Sorted apart, the ends still pair up around each gap.
            above, below = np.sort(lows[beside]), np.sort(highs[beside])
            if len(beside) and above[0] < size:
                (gaps,) = (above[1:] - below[:-1] >= size).nonzero()
                lows[n] = below[gaps[0] if len(gaps) else -1]
            highs[n] = lows[n] + size
        return lows

    def skyline(self) -> Array:
        """Offsets from stacking: the next buffer is the first of those that would lie lowest."""
        lows, rests = np.zeros((2, len(self.sizes)), np.int64)
        for _ in self.sizes:
            n = rests.argmin()
            lows[n] = rests[n]
            beside = (self.starts < self.stops[n]) & (self.stops > self.starts[n])
            np.maximum(rests, lows[n] + self.sizes[n], out=rests, where=beside)
            rests[n] = np.iinfo(np.int64).max
        return lows


def assign_offsets(sizes: Sequence[int], live_ranges: Sequence[range]) -> list[int]:
    """Offsets at which no two buffers meet in both space and time: greedy first fit, by size.

    The largest go first. If that wastes much, the buffers that ended up too high get an earlier
    turn, a few times over. Last, the order of the best-fit skyline heuristic is tried, which suits
    a frame that is full from start to end.
    """
    size = np.array(sizes, np.int64)
    starts, stops = np.array([(r.start, r.stop) for r in live_ranges], np.int64).reshape(-1, 2).T
    buffers = _Buffers(size, starts, stops)
    enough = buffers.peak * (1 + _TOLERATED_WASTE) + _TOLERATED_BYTES
    large = np.flatnonzero(size * _MINOR >= size.max(initial=0))
    tries = _MAX_PLACINGS // max(len(large), 1)

    ranks = size.astype(np.float64)
    best, least = ranks, np.inf
    for _ in range(min(_ROUNDS, tries)):
        order = large[np.lexsort((starts[large], -ranks[large]))]
        ends = buffers[order].first_fit() + size[order]
        if (height := ends.max(initial=0)) < least:
            best, least = ranks.copy(), height
        if height <= enough:
            break
        ranks[order[ends > enough]] *= _PROMOTION
    order = np.lexsort((starts, -best))

    minor = np.lexsort((starts, -size))[len(large) :]
    areas = (size * (stops - starts).astype(np.float64))[large]
    for _ in range(min(_SKYLINES, tries) if least > enough else 0):
        turns = large[by_area := np.argsort(-areas, kind="stable")]
        lows = buffers[turns].skyline()
        if (height := (ends := lows + size[turns]).max()) < least:
            order, least = np.concatenate([turns[lows.argsort(kind="stable")], minor]), height
        areas[by_area[ends > enough]] *= _PROMOTION

    offsets = np.zeros_like(size)
    offsets[order] = buffers[order].first_fit()
    return offsets.tolist()
