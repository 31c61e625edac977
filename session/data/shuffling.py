"""The order of a data set's examples in each epoch, in memory that does not grow with it."""

import errno
import os
from collections.abc import Callable
from typing import IO

import numpy as np

from ...support.dtypes import Array
from ...support.errors import Error
from ...support.messages import reason

MOST_IN_TABLE = 1 << 20
"""The examples whose order a budget has room for."""

_ROUNDS = 8
_BLOCK = 1 << 14
_ENTRY_BYTES = 8


class Shuffle:
    """A permutation for each epoch, which follows from the seed.

    A small data set gets a table from NumPy's Fisher-Yates shuffle. A large one gets a keyed
    permutation, or the Fisher-Yates order in a file if a checkpoint's run began with that.
    """

    def __init__(self, size: int, seed: int, new_file: Callable[[], IO[bytes]]):
        self._size, self._seed, self._new_file = size, seed, new_file
        self.is_keyed = size > MOST_IN_TABLE
        self._file: IO[bytes] | None = None
        self._known: tuple[int, range, Array] | None = None
        """An epoch, some of its positions, and their examples."""
        self._epoch_in_file: int | None = None

    def use_fisher_yates(self) -> None:
        self.is_keyed, self._known = False, None

    def examples_at(self, epoch: int, positions: range) -> list[int]:
        known = self._known
        if not known or known[0] != epoch or not all(positions[n] in known[1] for n in (0, -1)):
            # There is room for one table only.
            known = self._known = None
            known = self._known = epoch, *self._block(epoch, positions)
        return known[2][positions.start - known[1].start :][: len(positions)].tolist()

    def _block(self, epoch: int, positions: range) -> tuple[range, Array]:
        """A run of positions that includes these, and their examples."""
        # NumPy promises that this generator, unlike its newer ones, never changes.
        generator = np.random.RandomState([*divmod(self._seed, 1 << 32), epoch])
        if self._size <= MOST_IN_TABLE:
            generator.shuffle(table := np.arange(self._size, dtype=np.min_scalar_type(self._size)))
            return range(self._size), table
        block = range(self._size)[positions.start :][: max(len(positions), _BLOCK)]
        if self.is_keyed:
            return block, _feistel(generator, self._size, block)
        file = self._file = self._file or self._new_file()
        if self._epoch_in_file != epoch:
            self._epoch_in_file = None
            try:
                _fisher_yates(generator, self._size, file.fileno())
            except OSError as error:
                raise Error(
                    f"cannot write the order of the examples: {reason(error)}; choose another "
                    "--spill-dir"
                ) from None
            self._epoch_in_file = epoch
        return block, _entries(file.fileno(), block)


def _feistel(generator: np.random.RandomState, size: int, positions: range) -> Array:
    """Positions under a keyed permutation of `size`: a Feistel network with cycle walking."""
    keys = generator.randint(0, 1 << 64, _ROUNDS, np.uint64)
    half = ((size - 1).bit_length() + 1) // 2
    images: Array = np.arange(positions.start, positions.stop, dtype=np.uint64)
    outside: Array = np.ones(len(images), bool)
    while outside.any():
        left, right = np.divmod(images[outside], 1 << half)
        for key in keys:
            # The multipliers are SplitMix64's. The top bits of a product are the best mixed.
            mixed = (right + key) * 0xBF58476D1CE4E5B9
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
            left, right = right, left ^ mixed >> (64 - half)
        images[outside] = left << half | right
        outside = images >= size
    return images


def _fisher_yates(generator: np.random.RandomState, size: int, file: int) -> None:
    """Writes the order that `generator.shuffle` gives to a file, a block at a time from the end."""
    blocks = range(0, size, _BLOCK)
    for start in blocks:
        _put(file, start, np.arange(start, min(start + _BLOCK, size), dtype="<i8").tobytes())
    for start in reversed(blocks):
        block = range(size)[start : start + _BLOCK]
        entries: list[int] = _entries(file, block).tolist()
        others: list[int] = generator.randint(0, np.arange(block.stop, start, -1)).tolist()
        for own, other in zip(reversed(range(len(block))), others, strict=True):
            if other >= start:
                entries[own], entries[other - start] = entries[other - start], entries[own]
            else:
                taken = os.pread(file, _ENTRY_BYTES, other * _ENTRY_BYTES)
                _put(file, other, entries[own].to_bytes(_ENTRY_BYTES, "little"))
                entries[own] = int.from_bytes(taken, "little")
        _put(file, start, np.array(entries, "<i8").tobytes())


def _entries(file: int, positions: range) -> Array:
    data = os.pread(file, len(positions) * _ENTRY_BYTES, positions.start * _ENTRY_BYTES)
    return np.frombuffer(data, "<i8")


def _put(file: int, position: int, data: bytes) -> None:
    if os.pwrite(file, data, position * _ENTRY_BYTES) < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
