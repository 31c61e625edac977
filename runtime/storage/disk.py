"""Files that hold tensors, read and written past the page cache."""

import errno
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np

from ...support.dtypes import Array, DType, StaticShape
from ...support.errors import Error, ModelError, TransferError
from ...support.files.descriptors import duplicate, moved_up
from ...support.files.stamps import version_of
from ...support.sizes import PAGE, round_up
from ...support.system.files import (
    drop_from_page_cache,
    extend_file,
    read_at,
    set_direct_io,
    write_at,
)
from ..forks import no_fork_in_transfer
from ..memory import address_of

BLOCK = PAGE
"""The alignment that direct IO needs of offsets, lengths and addresses."""

STAGING_BYTES = 8 << 20

_MOST_BYTES = 64 << 20
"""The most bytes of one system call, for which a fork may have to wait."""


class DiskFile:
    """An open file, with direct IO where there is any. It is closed when it is dropped."""

    def __init__(self, descriptor: int, description: str, is_writable: bool):
        self.descriptor, self._description, self.is_writable = descriptor, description, is_writable
        weakref.finalize(self, os.close, descriptor)
        self._status = os.fstat(descriptor)
        self.version = version_of(self._status)
        self._is_direct = set_direct_io(descriptor, True)

    @staticmethod
    def weights(path: str) -> "DiskFile":
        """Opens a file of weights for reading."""
        try:
            return DiskFile(moved_up(os.open(path, os.O_RDONLY)), path, is_writable=False)
        except OSError as error:
            raise ModelError(f"cannot read weights from {path}: {error.strerror}") from None

    @staticmethod
    def spill(directory: Path, size: int) -> "DiskFile":
        """Makes a spill file of at least `size` zeros, with its disk space reserved.

        Only its owner can open it, and it has no name, so it cannot outlive the process.
        """
        with _reserving(directory, size):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
                _append_zeros(file.fileno(), size)
                return DiskFile(duplicate(file.fileno()), f"the spill file in {directory}", True)

    def grow(self, directory: Path, size: int) -> int:
        """Reserves `size` more zeros in a spill file of `directory`, and returns their offset."""
        with _reserving(directory, size):
            return _append_zeros(self.descriptor, size)

    def check_unchanged(self, check_contents: Callable[[], None]) -> None:
        """Raises if the file was written to. `check_contents` decides if only the ctime is new."""
        if version_of(status := os.fstat(self.descriptor)) != self.version:
            raise _changed(self._description)
        # A file that has lost its last name can still be read, and nobody opens it to write.
        if status.st_ctime_ns != self._status.st_ctime_ns and status.st_nlink:
            check_contents()
            self._status = status

    def transfer(self, offset: int, memory: Array, is_store: bool, staging: Array) -> None:
        """Moves bytes between `memory` and the file. What is not aligned goes through `staging`."""
        was_direct = self._is_direct
        try:
            while memory.size:
                whole = memory.size // BLOCK * BLOCK
                is_in_phase = (offset - address_of(memory)) % BLOCK == 0
                if is_in_phase and whole > BLOCK and not is_store and staging.size > BLOCK:
                    count = self._scatter(offset, memory[:_MOST_BYTES], staging)
                elif is_in_phase and whole and offset % BLOCK == 0:
                    count = min(whole, _MOST_BYTES)
                    self._move(offset, [memory[:count]], count, is_store)
                elif is_in_phase and whole > BLOCK:
                    # After these few bytes, both ends are aligned.
                    count = self._stage(offset, memory[: -offset % BLOCK], is_store, staging)
                else:
                    count = self._stage(offset, memory, is_store, staging)
                offset, memory = offset + count, memory[count:]
        except OSError as error:
            if was_direct and error.errno == errno.EINVAL:
                # Some file systems want whole pages, which on Arm may be larger than a block.
                self._is_direct = set_direct_io(self.descriptor, False)
                self.transfer(offset, memory, is_store, staging)
                return
            verb = "write" if is_store else "read"
            raise TransferError(f"cannot {verb} {self._description}: {error.strerror}") from None

    def _scatter(self, offset: int, memory: Array, staging: Array) -> int:
        """Fills `memory` with one read, whose partial end blocks go to `staging`. Returns its size.

        A read of its own for each end would leave the disk idle twice more.
        """
        head, tail = -offset % BLOCK, (offset + memory.size) % BLOCK
        first, last = staging[: round_up(head, BLOCK)], staging[BLOCK:][: round_up(tail, BLOCK)]
        start, parts = offset - offset % BLOCK, [first, memory[head : memory.size - tail], last]
        self._move(start, parts, offset + memory.size - start, is_store=False)
        memory[:head], memory[memory.size - tail :] = first[BLOCK - head :], last[:tail]
        return memory.size

    def _stage(self, offset: int, memory: Array, is_store: bool, staging: Array) -> int:
        """Moves as much of `memory` as fits through the aligned `staging`. Returns that size."""
        head = offset % BLOCK
        end = min(head + memory.size, staging.size)
        start, blocks = offset - head, staging[: round_up(end, BLOCK)]
        if is_store:
            # The blocks at both ends may hold parts of other rows.
            for edge in {at // BLOCK * BLOCK for at in (head, end) if at % BLOCK}:
                self._move(start + edge, [blocks[edge : edge + BLOCK]], BLOCK, is_store=False)
            blocks[head:end] = memory[: end - head]
            self._move(start, [blocks], blocks.size, is_store=True)
        else:
            self._move(start, [blocks], end, is_store=False)
            memory[: end - head] = blocks[head:end]
        return end - head

    def _move(self, offset: int, parts: Sequence[Array], needed: int, is_store: bool) -> None:
        """Reads or writes runs of aligned blocks, which are adjacent in the file.

        At least `needed` bytes must be moved.
        """
        *starts, size = accumulate((part.size for part in parts), initial=0)
        done, call = 0, write_at if is_store else read_at
        while done < needed:
            rest = (part[max(done - at, 0) :] for part, at in zip(parts, starts, strict=True))
            with no_fork_in_transfer():
                count = call(self.descriptor, [x.data for x in rest if x.size], offset + done)
            done += count
            if done < needed and (count == 0 or (count % BLOCK and not is_store)):
                raise ModelError(
                    f"{self._description} is cut off at byte {offset + done:,}; it must stay as "
                    "it is while the model is open"
                )
        if not self._is_direct:
            self.uncache(offset, size)

    def uncache(self, offset: int, size: int) -> None:
        """Has the system write these bytes out, and drop them from the page cache."""
        drop_from_page_cache(self.descriptor, offset, size)


class ReopenedFile:
    """A file of weights that is open only during a transfer, since descriptors are few."""

    def __init__(self, path: str):
        self._path, self._version = path, DiskFile.weights(path).version

    def open(self) -> DiskFile:
        if (file := DiskFile.weights(self._path)).version != self._version:
            raise _changed(self._path)
        return file

    def check_unchanged(self, check_contents: Callable[[], None]) -> None:
        """Raises if the file was written to or replaced. `check_contents` goes by its path."""
        check_contents()
        with suppress(OSError):
            if version_of(os.stat(self._path)) == self._version:
                return
        raise _changed(self._path)

    def transfer(self, offset: int, memory: Array, is_store: bool, staging: Array) -> None:
        self.open().transfer(offset, memory, is_store, staging)


def _changed(path: str) -> ModelError:
    return ModelError(f"{path} was changed while weights were read from it; open the model again")


@contextmanager
def _reserving(directory: Path, size: int) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot reserve {round_up(max(size, 1), BLOCK):,} bytes for remote tensors in "
            f"{directory}: {error.strerror}; free some space there, or name another spill folder"
        ) from None


def _append_zeros(descriptor: int, size: int) -> int:
    """Lengthens a file by whole blocks that hold `size` bytes, and returns their offset."""
    start, size = round_up(os.fstat(descriptor).st_size, BLOCK), round_up(max(size, 1), BLOCK)
    extend_file(descriptor, start, size)
    return start


@dataclass(eq=False)
class Extent:
    """The range of a file in which a remote buffer or variable lies."""

    file: DiskFile | ReopenedFile
    offset: int
    shape: StaticShape
    dtype: DType

    @property
    def row_bytes(self) -> int:
        """The size of one entry of the first axis."""
        return prod(self.shape[1:]) * self.dtype.itemsize

    def swap(self, other: "Extent") -> None:
        """Trades places with an extent of the same size."""
        self.file, other.file = other.file, self.file
        self.offset, other.offset = other.offset, self.offset

    def mapped(self) -> Array:
        """The tensor as a memory-mapped array, whose pages are in memory only while it exists."""
        count, head = prod(self.shape), self.offset % mmap.ALLOCATIONGRANULARITY
        if count == 0:
            return np.empty(self.shape, self.dtype)
        file = self.file.open() if isinstance(self.file, ReopenedFile) else self.file
        access = mmap.ACCESS_WRITE if file.is_writable else mmap.ACCESS_READ
        size, start = head + count * self.dtype.itemsize, self.offset - head
        try:
            mapping = mmap.mmap(file.descriptor, size, access=access, offset=start)
        except ValueError:
            raise ModelError("a file of weights was cut off while the model was open") from None
        weakref.finalize(mapping, file.uncache, start, size).atexit = False
        return np.frombuffer(mapping, self.dtype, count, head).reshape(self.shape)
