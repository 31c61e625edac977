"""Transactions, which take back what a run has written: shadow paging and undo logs."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import prod

import numpy as np

from ...support.conventions.training import STEP
from ...support.dtypes import Array
from ..executable import Executable, Variable
from .disk import Extent
from .remote import CHUNK_BYTES, RemoteStorage


class ShadowedExtent:
    """A remote variable whose stores go to a spare extent, which a commit makes the real one."""

    def __init__(self, extent: Extent, spare: Extent, staging: Array):
        self._extent, self._spare, self._staging = extent, spare, staging
        self._size = prod(extent.shape) * extent.dtype.itemsize
        self.stored: list[tuple[int, int]] = []
        """The start and the end of each range of bytes that the spare extent holds."""

    def to_store(self, start: int, size: int) -> Extent:
        self.stored.append((start, start + size))
        return self._spare

    def to_load(self, start: int = 0, size: int | None = None) -> Extent:
        """The extent that has the latest value of these bytes, or else of all."""
        stop = self._size if size is None else start + size
        if not any(first < stop and start < last for first, last in self.stored):
            return self._extent
        self._complete()
        return self._spare

    def commit(self) -> None:
        if self.stored:
            self._complete()
            self._extent.swap(self._spare)
        self.stored.clear()

    def roll_back(self) -> None:
        self.stored.clear()

    def _complete(self) -> None:
        """Copies to the spare extent all that has not been stored there."""
        done = 0
        for start, stop in [*sorted(self.stored), (self._size, self._size)]:
            _copy(self._extent, self._spare, done, start, self._staging)
            done = max(done, stop)
        self.stored = [(0, self._size)]


class LoggedExtent:
    """A remote buffer with an undo log: a spare extent gets each row before its first store.

    A step may store one row among many, all of which shadow paging would have to copy.
    """

    def __init__(self, extent: Extent, spare: Extent, staging: Array):
        self._extent, self._spare, self._staging = extent, spare, staging
        self._row_bytes = max(extent.row_bytes, 1)
        self._saved: set[int] = set()
        """The start of each row that the spare extent holds."""

    def to_store(self, start: int, size: int) -> Extent:
        for at in range(start - start % self._row_bytes, start + size, self._row_bytes):
            if at not in self._saved:
                _copy(self._extent, self._spare, at, at + self._row_bytes, self._staging)
                self._saved.add(at)
        return self._extent

    def to_load(self, start: int = 0, size: int | None = None) -> Extent:
        return self._extent

    def commit(self) -> None:
        self._saved.clear()

    def roll_back(self) -> None:
        while self._saved:
            at = self._saved.pop()
            _copy(self._spare, self._extent, at, at + self._row_bytes, self._staging)


GuardedExtent = ShadowedExtent | LoggedExtent


def _copy(source: Extent, destination: Extent, start: int, stop: int, staging: Array) -> None:
    """Copies a range of bytes to the same place in another extent."""
    buffer, staging = np.split(staging, 2)
    for at in range(start, stop, buffer.size):
        for extent, is_store in (source, False), (destination, True):
            extent.file.transfer(extent.offset + at, buffer[: stop - at], is_store, staging)


class Transaction:
    """The guard that makes a training step's writes to its speculative variables all or nothing.

    A run commits if it ends without an error, and has advanced the step count if it has one.
    """

    def __init__(self, executable: Executable, extents: list[Extent], storage: RemoteStorage):
        """`extents` are those of the executable's remote tensors."""
        self._storage = storage
        self._small, self._large = saved_variables(executable)
        remote = {n: v for n, v in enumerate(executable.remote.members) if v.speculative}
        self.guarded: dict[int, GuardedExtent] = {}
        """The speculative remote tensors, by the numbers that requests give them."""
        for n, spare in zip(remote, storage.spares(list(remote.values())), strict=True):
            guard = ShadowedExtent if n < len(executable.remote.variables) else LoggedExtent
            self.guarded[n] = guard(extents[n], spare, storage.staging)
        self.is_needed = bool(self.guarded or self._small or self._large)
        if executable.plan:
            storage.spares(self._large)

    @contextmanager
    def running(self, arrays: Mapping[str, Array], is_limited: bool) -> Generator[None]:
        """The block of one run on the resident `arrays`. If memory `is_limited`, none is taken."""
        if not self.is_needed:
            yield
            return
        log, step, is_committed = list(self._save(arrays, is_limited)), _step_count(arrays), False
        try:
            yield
            if step is None or _step_count(arrays) != step:
                for extent in self.guarded.values():
                    extent.commit()
                is_committed = True
        finally:
            if not is_committed:
                self._roll_back(log)

    def _roll_back(self, log: Iterable[tuple[Array, Array | Extent]]) -> None:
        for memory, old in log:
            if isinstance(old, Extent):
                self._storage.reader(old.file, old.offset)(memory)
            else:
                memory[:] = old
        for extent in self.guarded.values():
            extent.roll_back()

    def _save(
        self, arrays: Mapping[str, Array], is_limited: bool
    ) -> Iterator[tuple[Array, Array | Extent]]:
        """The bytes of each speculative variable in memory, with a copy of them."""
        free = self._storage.chunk
        spares = self._storage.spares(self._large) if is_limited else ()
        for variable in self._small:
            memory = arrays[variable.name].reshape(-1).view(np.uint8)
            copy, free = free[: memory.size], free[memory.size :]
            copy[:] = memory
            yield memory, copy
        for number, variable in enumerate(self._large):
            memory = arrays[variable.name].reshape(-1).view(np.uint8)
            if spares:
                self._storage.write(spares[number], [memory])
            yield memory, spares[number] if spares else memory.copy()


def _step_count(arrays: Mapping[str, Array]) -> int | None:
    return int(arrays[STEP]) if STEP in arrays else None


def saved_variables(executable: Executable) -> tuple[list[Variable], list[Variable]]:
    """The resident speculative variables: the smallest, which fit a chunk, and the others."""
    used, room = set(executable.main.variables), CHUNK_BYTES
    small, large = list[Variable](), list[Variable]()
    for variable in sorted(executable.variables, key=lambda variable: variable.nbytes):
        if variable.speculative and variable.name in used:
            room -= variable.nbytes
            (small if room >= 0 else large).append(variable)
    return small, large
