"""Finding the windows of a sequence that repeat, longest first.

The greatest length that repeats is found by binary search, with Rabin-Karp hashes of all windows at
each probe. Windows with equal hashes are then compared exactly.

Of each repeat only the first occurrence is searched further, as the body of its function, so
repeats are disjoint or nested. Each new length thus hides as many ops, and n ops have at most
about sqrt(2n) lengths. Trying a length takes one vectorised hash of all windows and one sort.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ...support.dtypes import Array
from .sequence import OpSequence

_BASE = 0x9E3779B97F4A7C15
"""The base of the polynomial hash. It is odd, so that it has an inverse modulo 2**64."""


@dataclass(eq=False)
class Repeat:
    """The first occurrence of a window that repeats, or else the whole sequence."""

    start: int
    length: int
    nested: dict[int, "Repeat"] = field(default_factory=dict[int, "Repeat"])
    """The repeats that occur directly inside it, by their offsets from `start`."""


def find_repeats(sequence: OpSequence) -> list[Repeat]:
    """The whole sequence and then all repeats, each after those that hold it."""
    search, length = _Search(sequence), len(sequence.ops) // 2
    while length := search.longest(length):
        search.take(length)
        length -= 1
    return search.found


class _WindowHashes:
    """Rabin-Karp hashes of the kinds and the use-def signatures of all windows of one length.

    A term stands for an op, or for a link between two references to a value. It counts in the
    windows that hold both of its ends.
    """

    def __init__(self, sequence: OpSequence):
        count, first_reference = len(sequence.ops), sequence.first_reference
        positions = np.arange(count)
        owners = np.repeat(positions, np.diff(first_reference))
        links = np.flatnonzero(sequence.distances)
        distances = sequence.distances[links]
        self._firsts = np.concatenate([positions, owners[links - distances]])
        self._lasts = np.concatenate([positions, owners[links]])
        slots = links - first_reference[owners[links]]
        codes = np.concatenate([np.array(sequence.kinds, np.int64), (distances << 32) + slots])
        _, numbers = np.unique(codes, return_inverse=True)
        weights = np.random.default_rng(0).integers(0, 2**64, len(codes), np.uint64)[numbers]
        self._terms = weights * np.cumprod(np.full(count, _BASE, np.uint64))[self._lasts]
        self._scales = np.cumprod(np.full(count, pow(_BASE, -1, 2**64), np.uint64))

    def of_length(self, length: int) -> Array:
        """The hash of the window at each start, by a prefix sum over terms that enter and leave."""
        fits = self._lasts - self._firsts < length
        terms, changes = self._terms[fits], np.zeros(len(self._scales) + 1, np.uint64)
        np.add.at(changes, np.maximum(self._lasts[fits] - length + 1, 0), terms)
        np.subtract.at(changes, self._firsts[fits] + 1, terms)
        return np.cumsum(changes[:-1]) * self._scales


class _Search:
    """A greedy search for repeats, in which each one that is taken limits those after it."""

    def __init__(self, sequence: OpSequence):
        self._sequence, self._reach = sequence, sequence.reach.copy()
        self._hashes = lru_cache(maxsize=4)(_WindowHashes(sequence).of_length)
        self.found = [Repeat(0, len(sequence.ops))]
        self._holders = self.found * len(sequence.ops)
        """The innermost repeat around each position."""

    def longest(self, most: int) -> int:
        """The greatest length up to `most` at which a window repeats, or 0."""

        def is_too_long(length: int) -> bool:
            return not any(self._occurrences(group, length) for group in self._groups(length))

        if most > 0 and is_too_long(most):
            return bisect_left(range(1, most), True, key=is_too_long)
        return most

    def take(self, length: int) -> None:
        """Takes the repeats of this length, the most frequent first."""
        for group in self._groups(length):
            starts = group[self._reach[group] >= length]
            if len(starts) < 2:
                continue
            # A window that ends amid a layer would keep that layer from the function of all layers.
            twins = self._twins(starts[0], length, self._sequence.reach)
            whole = length - length % int(np.diff(twins).min(initial=length))
            if occurrences := self._occurrences(self._twins(starts[0], whole, self._reach), whole):
                self._accept(occurrences, whole, horizon=length)

    def _twins(self, start: int, length: int, reach: Array) -> Array:
        """The starts of all windows within `reach` that have the hash of this one."""
        hashes = self._hashes(length)
        starts = np.flatnonzero(hashes == hashes[start])
        return starts[reach[starts] >= length]

    def _groups(self, length: int) -> Iterator[Array]:
        """The starts of windows, grouped by hash, largest group first. Two must be disjoint."""
        starts = np.flatnonzero(self._reach >= length)
        hashes = self._hashes(length)[starts]
        starts = starts[np.argsort(hashes, kind="stable")]
        counts = np.unique(hashes, return_counts=True)[1]
        ends = np.cumsum(counts)
        firsts, lasts = starts[ends - counts], starts[ends - 1]
        apart = np.flatnonzero(lasts - firsts >= length)
        for group in apart[np.lexsort((firsts[apart], -counts[apart]))]:
            yield starts[ends[group] - counts[group] : ends[group]]

    def _occurrences(self, starts: Array, length: int) -> list[int]:
        """The disjoint windows at `starts` that equal the first, or none if it is alone."""
        sequence, chosen, wanted = self._sequence, list[int](), None
        for start in starts.tolist():
            if not chosen or start >= chosen[-1] + length:
                signature = sequence.use_def_signature(start, length)
                contents = sequence.kinds[start : start + length], signature
                if contents == (wanted := wanted or contents):
                    chosen.append(start)
        return chosen if len(chosen) > 1 else []

    def _accept(self, starts: list[int], length: int, horizon: int) -> None:
        """Records a repeat, hides all its occurrences but the first, and lets no window cross one.

        No window that is still to be tried is longer than `horizon`.
        """
        first, *others = starts
        self.found.append(repeat := Repeat(first, length))
        for start in starts:
            holder = self._holders[start]
            holder.nested[start - holder.start] = repeat
            for edge in (start, start + length):
                before = self._reach[max(edge - horizon, 0) : edge]
                np.minimum(before, np.arange(len(before), 0, -1), out=before)
        for start in others:
            self._reach[start : start + length] = 0
        self._holders[first : first + length] = [repeat] * length
