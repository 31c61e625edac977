"""Eviction by Belady's rule, and prefetching: when tensors leave memory, and when loads start."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate

import numpy as np

from ....support.dtypes import Array
from .pressure import LifetimeHole

_DIRTY_PENALTY = 16
"""A tensor that must be written is evicted only if it is idle this much longer than a clean one."""


def evict(holes: Sequence[LifetimeHole], profile: Array, limit: int) -> list[LifetimeHole]:
    """The holes in which tensors must leave memory to bring the profile down to the limit.

    Where memory runs over, the tensor whose next use is furthest away goes, as in Belady's rule.
    The profile is lowered in place. It stays above the limit where no hole helps.
    """
    waiting = sorted(enumerate(holes), key=lambda item: -item[1].start)
    clean, dirty = list[tuple[int, int]](), list[tuple[int, int]]()
    chosen: list[LifetimeHole] = []
    for now in map(int, np.flatnonzero(profile > limit)):
        while waiting and waiting[-1][1].start <= now:
            number, hole = waiting.pop()
            heappush(clean if hole.is_clean else dirty, (-hole.stop, number))
        while profile[now] > limit:
            idle_clean, idle_dirty = (-heap[0][0] - now if heap else 0 for heap in (clean, dirty))
            if max(idle_clean, idle_dirty) <= 0:
                break
            is_clean = idle_clean > 0 and idle_clean * _DIRTY_PENALTY >= idle_dirty
            chosen.append(hole := holes[heappop(clean if is_clean else dirty)[1]])
            profile[hole.start : hole.stop] -= hole.live.size
    # A later choice may have made an earlier one needless.
    needed: list[LifetimeHole] = []
    for hole in sorted(chosen, key=lambda hole: not hole.is_clean)[::-1]:
        if profile[hole.start : hole.stop].max() + hole.live.size <= limit:
            profile[hole.start : hole.stop] += hole.live.size
        else:
            needed.append(hole)
    return needed


@dataclass(eq=False)
class PrefetchWindow:
    """The positions from `start` to `needed`, during which a load runs and takes its memory.

    Seen from the block's end a store is a load, so its window counts positions from there: it is
    `needed` where the tensor's last use ends, and its `start` is where it is waited for.
    """

    size: int
    earliest: int
    start: int
    needed: int


def widen(windows: Iterable[PrefetchWindow], profile: Array, limit: int, ahead: int) -> None:
    """Starts each load as early as the limit allows, but at most `ahead` bytes of loads early."""
    loads = sorted(windows, key=lambda load: load.needed)
    totals, latest = [*accumulate(load.size for load in loads)], 0
    for number, load in enumerate(loads):
        behind = min(bisect_left(totals, totals[number] - ahead), number - 1)
        # Transfers keep their order, so none should start ahead of one that is needed sooner.
        earliest = max(load.earliest, latest, loads[behind].needed if behind > 0 else 0)
        full = np.flatnonzero(profile[earliest : load.start] + load.size > limit)
        start = min(earliest + (int(full[-1]) + 1 if full.size else 0), load.start)
        profile[start : load.start] += load.size
        load.start = start
        if start > load.earliest:
            latest = max(latest, start)
