"""Choosing the gaps for which tensors leave memory, and how long their transfers may take."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate

import numpy as np

from ....support.dtypes import Array
from .pressure import Gap

_DIRTY_PENALTY = 16
"""A tensor that must be written is evicted only if it is idle this much longer than a clean one."""


def evict(gaps: Sequence[Gap], profile: Array, limit: int) -> list[Gap]:
    """Gaps that bring the profile down to the limit where any can. It is lowered by them.

    Where memory runs over, the tensor whose next use is furthest away goes, as in Belady's rule.
    """
    waiting = sorted(enumerate(gaps), key=lambda item: -item[1].start)
    clean, dirty = list[tuple[int, int]](), list[tuple[int, int]]()
    chosen: list[Gap] = []
    for now in map(int, np.flatnonzero(profile > limit)):
        while waiting and waiting[-1][1].start <= now:
            number, gap = waiting.pop()
            heappush(clean if gap.is_clean else dirty, (-gap.stop, number))
        while profile[now] > limit:
            idle_clean, idle_dirty = (-heap[0][0] - now if heap else 0 for heap in (clean, dirty))
            if max(idle_clean, idle_dirty) <= 0:
                break
            is_clean = idle_clean > 0 and idle_clean * _DIRTY_PENALTY >= idle_dirty
            chosen.append(gap := gaps[heappop(clean if is_clean else dirty)[1]])
            profile[gap.start : gap.stop] -= gap.storage.size
    # A later choice may have made an earlier one needless.
    needed: list[Gap] = []
    for gap in sorted(chosen, key=lambda gap: not gap.is_clean)[::-1]:
        if profile[gap.start : gap.stop].max() + gap.storage.size <= limit:
            profile[gap.start : gap.stop] += gap.storage.size
        else:
            needed.append(gap)
    return needed


@dataclass(eq=False)
class Slack:
    """The ops beside which a transfer runs. Its memory is taken all that time."""

    size: int
    fixed: int
    """Where a load is needed, or where the tensor that a store writes is no longer."""

    bound: int
    """How far the other end may move."""

    free: int
    """Where the load starts, or the store is waited for."""


def widen(loads: list[Slack], stores: list[Slack], profile: Array, limit: int, ahead: int) -> None:
    """Moves the free ends outwards as far as the limit allows, past `ahead` bytes of their kind."""
    end = len(profile)
    _widen(loads, profile, limit, ahead)
    # Seen backwards in time, a store is a load.
    mirrored = [Slack(s.size, end - s.fixed, end - s.bound, end - s.free) for s in stores]
    _widen(mirrored, profile[::-1], limit, ahead)
    for store, image in zip(stores, mirrored, strict=True):
        store.free = end - image.free


def _widen(loads: list[Slack], profile: Array, limit: int, ahead: int) -> None:
    loads = sorted(loads, key=lambda load: load.fixed)
    totals, latest = [*accumulate(load.size for load in loads)], 0
    for number, load in enumerate(loads):
        behind = min(bisect_left(totals, totals[number] - ahead), number - 1)
        # Transfers keep their order, so none should start ahead of one that is needed sooner.
        earliest = max(load.bound, latest, loads[behind].fixed if behind > 0 else 0)
        full = np.flatnonzero(profile[earliest : load.free] + load.size > limit)
        start = min(earliest + (int(full[-1]) + 1 if full.size else 0), load.free)
        profile[start : load.free] += load.size
        load.free = start
        if start > load.bound:
            latest = max(latest, start)
