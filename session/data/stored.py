"""An array in a file, read some rows at a time and never from two versions of the file."""

import os
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import IO, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from ...support.dtypes import Array, DType, StaticShape, bytes_view
from ...support.errors import Error, InputError
from ...support.files.array_formats import CUT_OFF
from ...support.files.page_cache import PageCacheLimiter
from ...support.messages import reason

CHANGED = "it was changed while in use; start again, and leave it as it is until the end"

_CHUNK_BYTES = 1 << 18
_TILE_SIDE = 512

_T = TypeVar("_T")

Convert = Callable[[Array, DType], Array]


class Seekable(Protocol):
    """The part of a binary file that reading an array needs."""

    def seek(self, offset: int, /) -> int: ...
    def read(self, size: int, /) -> bytes: ...


class FileVersion(NamedTuple):
    """What a file's status says of its contents."""

    written: tuple[int, int, int]
    """The inode, size and time of the last write. A writer can set that time back."""

    touched: int
    """The time of the last change of any kind, be it only of the file's mode or links."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls((status.st_ino, status.st_size, status.st_mtime_ns), status.st_ctime_ns)


@contextmanager
def reading(place: object) -> Generator[None]:
    """Reports any failure as a fault of the file: parsers and decompressors raise many kinds."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise InputError(f"cannot read {place}: {reason(error)}") from None


@dataclass
class StoredArray:
    """An array in a file, which is read in small chunks, straight to where it is wanted."""

    place: str
    file: Seekable
    start: int
    shape: StaticShape
    stored: DType
    limiter: PageCacheLimiter
    has_fortran_rows: bool = False
    """Whether the elements within each row are in Fortran order."""

    is_copy: bool = False
    origin: tuple[IO[bytes], FileVersion] | None = None
    """The user's file and its version, unless the array has been copied out of it."""

    _checksum: int | None = None

    @property
    def dtype(self) -> DType:
        """The element type, in native byte order."""
        return self.stored if self.stored.isnative else self.stored.newbyteorder("=")

    def shape_of(self, rows: Sequence[int] | None) -> StaticShape:
        return self.shape if rows is None else (len(rows), *self.shape[1:])

    def read_into(self, array: Array, row: int, convert: Convert = np.asarray) -> None:
        """Fills a contiguous array with the rows from `row` on."""
        self._guarded(lambda: self._fill(array, row, convert))

    def gather_into(self, array: Array, rows: Sequence[int], convert: Convert) -> None:
        """Fills a contiguous array with these rows."""

        def gather() -> None:
            for position, row in enumerate(rows):
                self._fill(array[position : position + 1], row, convert)

        self._guarded(gather)

    def checksum(self, check: Callable[[Array], object] = len) -> int:
        """The CRC-32 of the elements in C order. The first call reads them all, through `check`."""
        if self._checksum is None:
            self._checksum = self._guarded(lambda: self._sum(check))
        return self._checksum

    def by_rows(self, file: IO[bytes]) -> "StoredArray":
        """Copies an array in Fortran order to `file`, tile by tile, so that its rows are whole."""
        rows, columns, width = self.shape[0], prod(self.shape[1:]), self.stored.itemsize
        wide = min(columns, _TILE_SIDE)
        high = _TILE_SIDE**2 // wide
        for top, left in product(range(0, rows, high), range(0, columns, wide)):
            tile = np.empty((min(high, rows - top), min(wide, columns - left)), f"V{width}")
            for column in range(tile.shape[1]):
                self.file.seek(self.start + ((left + column) * rows + top) * width)
                tile[:, column] = np.frombuffer(self.file.read(len(tile) * width), tile.dtype)
            for row, run in enumerate([tile] if wide == columns else tile):
                file.seek(((top + row) * columns + left) * width)
                file.write(run.tobytes())
            self.limiter.note(2 * tile.nbytes)
        return replace(self, file=file, start=0, has_fortran_rows=True, is_copy=True)

    def _guarded(self, read: Callable[[], _T]) -> _T:
        """The result of `read` on the contents that the file had when it was opened."""
        with reading(self.place):
            while True:
                try:
                    result = read()
                except Exception:
                    if not self._was_touched():
                        raise
                else:
                    if not self._was_touched():
                        return result

    def _was_touched(self) -> bool:
        """Whether the file has a new version with the same elements. Raises if they differ."""
        if self.origin is None:
            return False
        file, known = self.origin
        if (version := FileVersion.of(os.fstat(file.fileno()))) == known:
            return False
        try:
            is_same = version.written == known.written
            if self._checksum is not None:
                is_same = self._sum(len) == self._checksum
        except Exception:
            is_same = False
        if not is_same:
            raise ValueError(CHANGED)
        self.origin = file, version
        return True

    def _sum(self, check: Callable[[Array], object]) -> int:
        checksum = 0
        for chunk in self._rows() if self.has_fortran_rows else self._chunks(0, prod(self.shape)):
            check(chunk)
            checksum = zlib.crc32(bytes_view(chunk), checksum)
        return checksum

    def _rows(self) -> Iterator[Array]:
        count = max(1, _CHUNK_BYTES // (prod(self.shape[1:]) * self.stored.itemsize))
        for first in range(0, self.shape[0], count):
            rows = np.empty(self.shape_of(range(self.shape[0])[first : first + count]), self.dtype)
            self._fill(rows, first, np.asarray)
            yield rows

    def _fill(self, array: Array, row: int, convert: Convert) -> None:
        elements, first = array.reshape(-1), 0
        if self.has_fortran_rows:
            elements = array.transpose(0, *range(array.ndim - 1, 0, -1)).flat
        for chunk in self._chunks(row, array.size):
            elements[first : first + len(chunk)] = convert(chunk, array.dtype)
            first += len(chunk)

    def _chunks(self, row: int, count: int) -> Iterator[Array]:
        """So many elements from the start of a row on, in the file's order."""
        width = self.stored.itemsize
        most = max(1, _CHUNK_BYTES // width)
        self.file.seek(self.start + row * prod(self.shape[1:]) * width)
        for first in range(0, count, most):
            size = min(most, count - first) * width
            if len(data := self.file.read(size)) < size:
                raise ValueError(CUT_OFF)
            self.limiter.note(size)
            yield np.frombuffer(data, self.stored).astype(self.dtype, copy=False)
