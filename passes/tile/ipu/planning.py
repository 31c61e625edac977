"""The search for a codelet's split: the fastest whose temporaries fit a tile's free memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import log

import numpy as np

from ....dialects.tile import TileSplit
from ....support.chips import Chip
from ....support.dtypes import Array
from .rates import PARTIAL_BYTES, SYNC_CYCLES, ceil_div, compute_cycles, vector_cycles
from .work import Loop, OperandAccess, Work

TEMPORARY_SHARE = 0.6
"""The fraction of a tile's memory that a codelet's temporaries may take."""

_MAX_CANDIDATES = 20_000


@dataclass(frozen=True)
class Splits:
    """Candidate splits of one codelet, with a row for each loop and a column for each candidate.

    `box` is the extent of the loops that one tile takes, and `round` the part of that which it
    computes between two exchanges.
    """

    work: Work
    box: Array
    round: Array

    @staticmethod
    def of(work: Work, split: TileSplit) -> "Splits":
        columns = np.array([split.box, split.round or split.box], np.int64)
        return Splits(work, *columns.reshape(2, -1, 1))

    def __getitem__(self, chosen: Array) -> "Splits":
        return Splits(self.work, self.box[:, chosen], self.round[:, chosen])

    def split(self, number: int, first: int) -> TileSplit:
        """Candidate `number` as a `TileSplit` whose tiles start at `first`."""
        box, part = (tuple(extents[:, number].tolist()) for extents in (self.box, self.round))
        return TileSplit(box, () if part == box else part, first)

    @property
    def parts(self) -> Array:
        """The number of tiles along each loop."""
        return ceil_div(np.array(self.work.sizes, np.int64).reshape(-1, 1), self.box)

    @property
    def rounds(self) -> Array:
        """The number of rounds along each loop."""
        return ceil_div(self.box, self.round)

    @property
    def tiles(self) -> Array:
        return self.parts.prod(axis=0)

    @property
    def copies(self) -> Array:
        """The number of tiles that have a partial sum for each result."""
        return self.parts[self.work.summed].prod(axis=0)

    @property
    def syncs(self) -> Array:
        """The barriers: one for each round, one to send results home, and one for a reduction."""
        return self.rounds.prod(axis=0) + 1 + (self.copies > 1)

    def fetches(self, operand: OperandAccess) -> Array:
        """The number of times that an input is fetched: once, unless rounds evict and reuse it."""
        rounds, moving = self.rounds, sorted(operand.loops)
        own = rounds[moving].prod(axis=0)
        is_replaced = (own > 1) & (not operand.is_written) & (not operand.is_indexed)
        return np.where(is_replaced, rounds.prod(axis=0) // own, 1)

    def partials(self, extents: Array) -> Array:
        """The bytes of partial sums that a tile swaps with those that share its results."""
        result, copies = self.work.result, self.copies
        elements = np.maximum(result.most_elements(extents), copies)
        return np.where(copies > 1, elements * max(result.itemsize, PARTIAL_BYTES), 0)

    def temporary_bytes(self) -> Array:
        held = (x.most_elements(self.round) * x.itemsize for x in self.work.operands)
        return sum(held, self.partials(self.round))

    def cycles(self, chip: Chip) -> Array:
        """The estimated cycles, as if no operand were at home on the tile that needs it."""
        partials, operands = self.partials(self.box), self.work.operands
        moved = (x.most_elements(self.box) * x.itemsize * self.fetches(x) for x in operands)
        exchange = sum(moved, partials) / chip.spec.exchange_bytes
        compute = compute_cycles(self.work, self.box, chip) + vector_cycles(partials, 1, chip)
        return compute + exchange + self.syncs * SYNC_CYCLES


def _extents(loop: Loop, tiles: int, ratio: float) -> Array:
    """The extents worth trying, for numbers of parts that grow by about `ratio`."""
    grains = int(ceil_div(loop.size, loop.grain))
    most = min(grains, tiles)
    parts = np.append(np.rint(ratio ** np.arange(log(most, ratio))), most)
    return np.unique(np.minimum(ceil_div(grains, parts.astype(np.int64)) * loop.grain, loop.size))


def _boxes(loops: Sequence[Loop], tiles: int, ratio: float = 1.1) -> Array:
    """The boxes that take at most `tiles` tiles, from a grid that is as fine as time allows."""
    boxes, used = np.zeros((0, 1), np.int64), np.ones(1, np.int64)
    for loop in loops:
        extents = _extents(loop, tiles, ratio)
        taken = np.outer(used, ceil_div(loop.size, extents))
        old, new = np.nonzero(taken <= tiles)
        if len(old) > _MAX_CANDIDATES:
            if ratio < tiles:
                return _boxes(loops, tiles, ratio**1.5)
            old, new = (chosen[:: len(chosen) // _MAX_CANDIDATES + 1] for chosen in (old, new))
        boxes, used = np.vstack([boxes[:, old], extents[new]]), taken[old, new]
    return boxes


def _in_rounds(splits: Splits, room: int) -> Splits:
    """Halves each round, along the loop that saves most, until it fits or can shrink no more."""
    work, part = splits.work, splits.round.copy()
    grains = np.array([loop.grain for loop in work.loops], np.int64).reshape(-1, 1)
    needed = splits.temporary_bytes()
    pending = np.flatnonzero(needed > room)
    while len(pending) and work.loops:
        box, now = splits.box[:, pending], part[:, pending]
        halved = np.minimum(ceil_div(now, 2 * grains) * grains, now)
        trials = np.where(np.eye(len(grains), dtype=bool)[..., None], halved, now)
        sizes = np.array([Splits(work, box, trial).temporary_bytes() for trial in trials])
        best, least = sizes.argmin(axis=0), sizes.min(axis=0)
        shrinks = least < needed[pending]
        part[:, pending] = np.where(shrinks, trials[best, :, np.arange(len(pending))].T, now)
        needed[pending] = least
        pending = pending[shrinks & (least > room)]
    return Splits(work, splits.box, part)


class SplitPlanner:
    """The search for splits on one chip, memoized since a model repeats its shapes."""

    def __init__(self, chip: Chip):
        self.chip = chip
        self.room = int(chip.spec.tile_bytes * TEMPORARY_SHARE)
        self._shortlist, self._choice = cache(self._find_shortlist), cache(self._choose)

    def split(self, work: Work, tiles: range, room: int) -> TileSplit:
        """The fastest split whose temporaries fit in `room` bytes, on the fewest tiles.

        If none fits, it is the one that comes nearest.
        """
        splits, needed = self._shortlist(work, len(tiles))
        room = min(room, self.room)
        if needed[0] <= room:
            return splits.split(0, tiles.start)
        # Rounded down to its first three bits, so that alike steps share a search.
        unit = 1 << max(room.bit_length() - 3, 0)
        return self._choice(work, tiles, max(room, 0) // unit * unit)

    def cycles_by_tiles(self, work: Work, tiles: int) -> Array:
        """The least cycles on at most 0, 1, ... `tiles` tiles; infinite where nothing fits."""
        splits = _in_rounds(self._shortlist(work, tiles)[0], self.room)
        splits = splits[splits.temporary_bytes() <= self.room]
        least = np.full(tiles + 1, np.inf)
        np.minimum.at(least, splits.tiles, splits.cycles(self.chip))
        return np.minimum.accumulate(least)

    def _find_shortlist(self, work: Work, tiles: int) -> tuple[Splits, Array]:
        """The fastest split for each number of tiles, fastest first, with the bytes it needs."""
        boxes = _boxes(work.loops, tiles)
        splits = Splits(work, boxes, boxes)
        order = np.lexsort((splits.tiles, splits.cycles(self.chip)))
        _, firsts = np.unique(splits.tiles[order], return_index=True)
        splits = splits[order[np.sort(firsts)]]
        return splits, splits.temporary_bytes()

    def _choose(self, work: Work, tiles: range, room: int) -> TileSplit:
        splits = _in_rounds(self._shortlist(work, len(tiles))[0], room)
        excess = np.maximum(splits.temporary_bytes() - room, 0)
        order = np.lexsort((splits.tiles, splits.cycles(self.chip), excess))
        return splits.split(int(order[0]), tiles.start)
