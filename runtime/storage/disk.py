"""Files that hold tensors, read and written past the page cache."""

import fcntl
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...support.dtypes import Array, DType, Shape
from ...support.errors import Error, ModelError, TransferError
from ...support.sizes import round_up
from ..memory import address_of

BLOCK = 4096
"""The alignment that direct IO needs of offsets, lengths and addresses."""

STAGING_BYTES = 8 << 20


class DiskFile:
    """An open file, with direct IO where there is any. It is closed when it is dropped."""

    def __init__(self, descriptor: int, description: str, is_writable: bool):
        self.descriptor, self._description, self.is_writable = descriptor, description, is_writable
        weakref.finalize(self, os.close, descriptor)
        self._status = os.fstat(descriptor)
        self._is_direct = False
        with suppress(AttributeError, OSError):  # Not every system or file system has direct IO.
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
            self._is_direct = True

    @staticmethod
    def weights(path: str) -> "DiskFile":
        """Opens a file of weights for reading."""
        try:
            return DiskFile(os.open(path, os.O_RDONLY), path, is_writable=False)
        except OSError as error:
            raise ModelError(f"cannot read weights from {path}: {error.strerror}") from None

    @staticmethod
    def spill(directory: Path, size: int) -> "DiskFile":
        """Makes a spill file of at least `size` zeros, with its disk space reserved.

        Only its owner can open it, and it has no name, so it cannot outlive the process.
        """
        size = round_up(max(size, 1), BLOCK)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
                else:
                    file.truncate(size)
                return DiskFile(os.dup(file.fileno()), f"the spill file in {directory}", True)
        except OSError as error:
            raise Error(
                f"cannot reserve {size:,} bytes for remote tensors in {directory}: "
                f"{error.strerror}; free some space there, or name another spill folder"
            ) from None

    def check_unchanged(self, check_contents: Callable[[], None]) -> None:
        """Raises if the file was written to. `check_contents` decides if only the ctime is new."""
        status, known = os.fstat(self.descriptor), self._status
        if (status.st_size, status.st_mtime_ns) != (known.st_size, known.st_mtime_ns):
            raise ModelError(
                f"{self._description} was changed while weights were read from it; open the model "
                "again"
            )
        # A file that has lost its last name can still be read, and nobody opens it to write.
        if status.st_ctime_ns != known.st_ctime_ns and status.st_nlink:
            check_contents()
            self._status = status

    def transfer(self, offset: int, memory: Array, is_store: bool, staging: Array) -> None:
        """Moves bytes between `memory` and the file. What is not aligned goes through `staging`."""
        try:
            while memory.size:
                whole = memory.size // BLOCK * BLOCK
                if whole and (offset | address_of(memory)) % BLOCK == 0:
                    count = min(whole, 8 * STAGING_BYTES)
                    self._move(offset, memory[:count], count, is_store)
                elif whole > BLOCK and (offset - address_of(memory)) % BLOCK == 0:
                    # After these few bytes, both ends are aligned.
                    count = self._stage(offset, memory[: -offset % BLOCK], is_store, staging)
                else:
                    count = self._stage(offset, memory, is_store, staging)
                offset, memory = offset + count, memory[count:]
        except OSError as error:
            verb = "write" if is_store else "read"
            raise TransferError(f"cannot {verb} {self._description}: {error.strerror}") from None

    def _stage(self, offset: int, memory: Array, is_store: bool, staging: Array) -> int:
        """Moves as much of `memory` as fits through the aligned `staging`. Returns that size."""
        head = offset % BLOCK
        end = min(head + memory.size, staging.size)
        start, blocks = offset - head, staging[: round_up(end, BLOCK)]
        if is_store:
            # The blocks at both ends may hold parts of other rows.
            for edge in {at // BLOCK * BLOCK for at in (head, end) if at % BLOCK}:
                self._move(start + edge, blocks[edge : edge + BLOCK], BLOCK, is_store=False)
            blocks[head:end] = memory[: end - head]
            self._move(start, blocks, blocks.size, is_store=True)
        else:
            self._move(start, blocks, end, is_store=False)
            memory[: end - head] = blocks[head:end]
        return end - head

    def _move(self, offset: int, blocks: Array, needed: int, is_store: bool) -> None:
        """Reads or writes aligned blocks, of which at least `needed` bytes must be moved."""
        done, call = 0, os.pwritev if is_store else os.preadv
        while done < needed:
            count = call(self.descriptor, [blocks[done:].data], offset + done)
            done += count
            if done < needed and (count == 0 or (count % BLOCK and not is_store)):
                raise ModelError(
                    f"{self._description} is cut off at byte {offset + done:,}; it must stay as "
                    "it is while the model is open"
                )
        if not self._is_direct:
            self.uncache(offset, blocks.size)

    def uncache(self, offset: int, size: int) -> None:
        """Has the system write these bytes out, and drop them from the page cache."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.descriptor, offset, size, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True, eq=False)
class Extent:
    """The range of a file in which a remote buffer or variable lies."""

    file: DiskFile
    offset: int
    shape: Shape
    dtype: DType

    def mapped(self) -> Array:
        """The tensor as a memory-mapped array, whose pages are in memory only while it exists."""
        count, head = int(np.prod(self.shape)), self.offset % mmap.ALLOCATIONGRANULARITY
        if count == 0:
            return np.empty(self.shape, self.dtype)
        access = mmap.ACCESS_WRITE if self.file.is_writable else mmap.ACCESS_READ
        size, start = head + count * self.dtype.itemsize, self.offset - head
        try:
            mapping = mmap.mmap(self.file.descriptor, size, access=access, offset=start)
        except ValueError:
            raise ModelError("a file of weights was cut off while the model was open") from None
        weakref.finalize(mapping, self.file.uncache, start, size).atexit = False
        return np.frombuffer(mapping, self.dtype, count, head).reshape(self.shape)
