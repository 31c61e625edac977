"""A weight as a matrix that is read in rectangles, as it is stored or transposed."""

import hashlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from ....dialects.graph import FileAttr
from ....support.dtypes import Array, bytes_view
from ....support.errors import ModelError
from ....support.files.destinations import writing
from ....support.files.page_cache import uncache
from ....support.sizes import MIB
from ....support.system.files import read_at
from ..files.weights import StoredTensor

PIECE_ELEMENTS = 1 << 18
_CORNER = 16
_SIDE = 1024


@dataclass(frozen=True)
class Storage:
    """Where temporary files go, and whether files must stay out of the page cache."""

    spill_folder: Path
    uncached: bool

    def spool(self) -> IO[bytes]:
        """A temporary file, which stays in memory while it is small."""
        return _Spool(self.spill_folder)


class _Spool(SpooledTemporaryFile[bytes]):
    """A spooled file that makes its folder only when it needs it."""

    def __init__(self, folder: Path):
        super().__init__(4 * MIB, dir=str(folder))
        self._folder = folder

    def rollover(self) -> None:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            super().rollover()


@dataclass(frozen=True)
class Matrix:
    """An open weight. Several threads may read it at once."""

    weight: StoredTensor
    is_transposed: bool
    descriptor: int
    offset: int
    uncached: bool

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.weight.shape
        return (columns, rows) if self.is_transposed else (rows, columns)

    def read(self, rows: range, columns: range) -> Array:
        """A rectangle of the matrix, in the order of its file, so perhaps as a transposed view."""
        if self.is_transposed:
            return self._read_stored(columns, rows).T
        return self._read_stored(rows, columns)

    def _read_stored(self, rows: range, columns: range) -> Array:
        weight = self.weight
        if weight.array is not None:
            return weight.array[rows.start : rows.stop, columns.start : columns.stop]
        array, width = np.empty((len(rows), len(columns)), weight.dtype), weight.shape[1]
        runs = array.reshape(1, -1) if len(columns) == width else array
        for row, run in zip(rows, runs.view(np.uint8), strict=False):
            start = self.offset + (row * width + columns.start) * array.itemsize
            while run.size:
                if not (count := read_at(self.descriptor, [run.data], start)):
                    raise ModelError(f"the file of {weight.name!r} was cut off after it was opened")
                run, start = run[count:], start + count
        return array

    def release(self) -> None:
        """Drops what has been read from the page cache, if it must not stay there."""
        if self.uncached and self.weight.array is None:
            uncache(self.descriptor)

    def largest_magnitude(self) -> float:
        """The largest absolute value, which is NaN if any element is."""
        most, (height, width) = np.float32(0), self.weight.shape
        for number, rows in enumerate(cut(range(height), PIECE_ELEMENTS // width), 1):
            for columns in cut(range(width), PIECE_ELEMENTS):
                piece = self._read_stored(rows, columns).astype(np.float32, copy=False)
                most = np.max([most, piece.max(), -piece.min()])
            if number % 32 == 0:
                self.release()
        return float(most)

    def corner(self) -> bytes:
        """The first few elements, which tell nearly all matrices apart."""
        rows, columns = (range(min(size, _CORNER)) for size in self.shape)
        return self.read(rows, columns).astype(np.float32).tobytes()

    def digest(self) -> bytes:
        """A hash of the values, whatever their type and their order in the file."""
        digest, (height, width) = hashlib.sha256(), self.shape
        for rows in cut(range(height), _SIDE):
            for columns in cut(range(width), _SIDE):
                digest.update(bytes_view(self.read(rows, columns).astype(np.float32, order="C")))
            self.release()
        return digest.digest()


@contextmanager
def opened(weight: StoredTensor, is_transposed: bool, storage: Storage) -> Generator[Matrix]:
    with ExitStack() as stack:
        descriptor = offset = 0
        if isinstance(weight.source, FileAttr) and not weight.source.data.varint:
            descriptor = stack.enter_context(open(weight.source.data.path, "rb")).fileno()
            offset = weight.source.data.offset
        elif isinstance(weight.source, FileAttr):
            # Varints can only be read in order, so they are decoded into a file first.
            file, place = stack.enter_context(storage.spool()), weight.source.data
            for part in cut(range(weight.nbytes // weight.dtype.itemsize), PIECE_ELEMENTS):
                place = place.read_into(elements := np.empty(len(part), weight.dtype))
                file.write(bytes_view(elements))
            descriptor = file.fileno()
            file.flush()
        matrix = Matrix(weight, is_transposed, descriptor, offset, storage.uncached)
        yield matrix
        matrix.release()


def cut(whole: range, length: int) -> Iterator[range]:
    """Consecutive parts of a range, of which only the last may be shorter."""
    length = max(length, 1)
    return (whole[start : start + length] for start in range(0, len(whole), length))
