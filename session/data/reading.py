"""Reads arrays some rows at a time, so that a data set need not fit in memory."""

import os
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
import safetensors
from numpy.lib import format as npy

from ...runtime.cache import default_directory
from ...support.dtypes import BFLOAT16, Array, DType, Shape
from ...support.errors import InputError
from ...support.files.page_cache import PageCacheLimiter
from ...support.files.sniffing import HEAD_BYTES, sniff_placeholder
from ...support.messages import reason
from .formats import NPY, array_name
from .header import HeaderEntry, read_header

UNNAMED = "arr_0"
"""NumPy's name for an array that was saved without one. A lone `.npy` file gets it too."""

_LOCAL_HEADER = struct.Struct("<26xHH")
"""A zip member's local file header, which ends with the lengths of two fields that follow it."""

_CHUNK_ELEMENTS = 1 << 16
_TILE_SIDE = 512

_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,  # zipfile's word for an encrypted member.
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)


@contextmanager
def _reading(place: object) -> Generator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {place}: {reason(error)}") from None


Convert = Callable[[Array, DType], Array]


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, which is read in small chunks, straight to where it is wanted."""

    place: str
    file: IO[bytes]
    start: int
    shape: Shape
    stored: DType
    limiter: PageCacheLimiter
    has_fortran_rows: bool = False
    """Whether the elements within each row are in Fortran order."""

    @property
    def dtype(self) -> DType:
        """The element type, in native byte order."""
        return self.stored if self.stored.isnative else self.stored.newbyteorder("=")

    def shape_of(self, rows: range | None) -> Shape:
        return self.shape if rows is None else (len(rows), *self.shape[1:])

    def read_into(self, array: Array, row: int, convert: Convert = np.asarray) -> None:
        """Fills a contiguous array with the rows from `row` on."""
        elements = array.reshape(-1)
        if self.has_fortran_rows:
            elements = array.transpose(0, *range(array.ndim - 1, 0, -1)).flat
        width = self.stored.itemsize
        with _reading(self.place):
            self.file.seek(self.start + row * prod(self.shape[1:]) * width)
            for first in range(0, array.size, _CHUNK_ELEMENTS):
                count = min(_CHUNK_ELEMENTS, array.size - first)
                chunk = np.frombuffer(self.file.read(count * width), self.stored, count)
                chunk = chunk.astype(self.dtype, copy=False)
                elements[first : first + count] = convert(chunk, array.dtype)
                self.limiter.note(count * width)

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
        return replace(self, file=file, start=0, has_fortran_rows=True)


def _npy_header(file: IO[bytes], size: int) -> tuple[Shape, DType, bool]:
    """Reads the header of an `.npy` file of `size` bytes.

    Returns the shape, the element type, and whether Fortran order scatters the rows.
    """
    end = file.tell() + size
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, stored = read_header(file)
    if stored.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save numbers")
    if file.tell() + prod(shape) * stored.itemsize > end:
        raise ValueError("it is cut off; copy or save it again")
    # NumPy has no name for bfloat16, and saves it as two opaque bytes.
    dtype = BFLOAT16 if stored == np.dtype("V2") else stored
    return shape, dtype, is_fortran and len(shape) > 1 and prod(shape) * stored.itemsize > 0


class ArrayReader(ExitStack):
    """The arrays at a path. None is looked at until it is opened, so extra ones do no harm."""

    def __init__(self, path: Path | None, unpack_in: Path | None = None, uncached: bool = False):
        """Lists the arrays. `path` is None for a model without inputs.

        With `unpack_in`, rows are quick to read in any order: compressed arrays are unpacked into
        nameless files in that folder. With `uncached`, nothing stays in the page cache.
        """
        super().__init__()
        self.path, self._unpack_in = path, unpack_in
        self._limiter = PageCacheLimiter(uncached)
        self.files = [path] if path else []
        self._openers: dict[str, Callable[[str], StoredArray]] = {}
        with _reading(path):
            if path and path.is_dir():
                self._list_folder(path)
            elif path:
                self._list_file(path)

    @property
    def names(self) -> list[str]:
        return list(self._openers)

    def open(self, name: str) -> StoredArray:
        place = f"the array {name!r} in {self.path}"
        with _reading(place):
            return self._openers[name](place)

    def _list_folder(self, path: Path) -> None:
        for file in sorted(path.iterdir()):
            if file.suffix == NPY and not file.name.startswith("."):
                self.files.append(file)
                self._openers[array_name(file.name)] = partial(self._open_npy, file)

    def _list_file(self, path: Path) -> None:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(npy.MAGIC_PREFIX):
            self._openers[UNNAMED] = partial(self._open_npy, path)
        elif head[8:9] == b"{" and not head.startswith(b"PK\x03\x04"):
            self._list_safetensors(path)
        elif head.startswith(b"PK"):
            self._list_archive(path)
        else:
            raise ValueError(
                f"it is {sniff_placeholder(head) or 'not an .npz, .npy or .safetensors file'}"
            )

    def _list_archive(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is cut off; copy or save it again")
        archive = self.enter_context(zipfile.ZipFile(self._own(path.open("rb"))))
        for member in archive.infolist():
            if member.filename.endswith(NPY):
                opener = partial(self._open_member, path, archive, member)
                self._openers[member.filename.removesuffix(NPY)] = opener

    def _list_safetensors(self, path: Path) -> None:
        file = self._own(path.open("rb"))
        for name, entry in read_header(path)[0].items():
            self._openers[name] = partial(self._open_entry, file, entry)

    def _open_entry(self, file: IO[bytes], entry: HeaderEntry, place: str) -> StoredArray:
        return StoredArray(place, file, entry.offset, entry.shape, entry.dtype, self._limiter)

    def _open_npy(self, path: Path, place: str) -> StoredArray:
        return self._npy(place, self._own(path.open("rb")), path.stat().st_size)

    def _open_member(
        self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str
    ) -> StoredArray:
        """Opens an array in an `.npz`. One that needs seeks is read in place, or unpacked first."""
        with archive.open(member) as packed:
            needs_seeks = _npy_header(packed, member.file_size)[2] or self._unpack_in is not None
        file = packed = self.enter_context(archive.open(member))
        # To seek backwards, zipfile reads a member again from its start.
        if needs_seeks and member.compress_type == zipfile.ZIP_STORED:
            file = self._own(path.open("rb"))
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        elif needs_seeks:
            self._limiter.copy(packed, file := self._scratch())
            file.seek(0)
        return self._npy(place, file, member.file_size)

    def _npy(self, place: str, file: IO[bytes], size: int) -> StoredArray:
        shape, dtype, is_fortran = _npy_header(file, size)
        array = StoredArray(place, file, file.tell(), shape, dtype, self._limiter)
        return array.by_rows(self._scratch()) if is_fortran else array

    def _scratch(self) -> IO[bytes]:
        return self._own(_scratch_file(self._unpack_in or default_directory()))

    def _own(self, file: IO[bytes]) -> IO[bytes]:
        """Has `file` closed with the reader, and kept out of the page cache if that was asked."""
        self.enter_context(file)
        self.callback(self._limiter.clear)
        return self._limiter.add(file)


def _scratch_file(folder: Path) -> IO[bytes]:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    return tempfile.TemporaryFile()
