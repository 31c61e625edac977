"""Reads arrays some rows at a time, so that a data set need not fit in memory."""

import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
import safetensors
from numpy.lib import format as npy

from ...support.dtypes import BFLOAT16, Array, DType, Shape
from ...support.errors import InputError
from ..messages import reason
from .formats import NPY, array_name
from .header import Entry, read_header

UNNAMED = "arr_0"
"""NumPy's name for an array that was saved without one. A lone `.npy` file gets it too."""

_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member of an archive. It ends with the lengths of two fields that follow it."""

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


class StoredArray:
    """An array in a file, which starts at the file's position. It is read in native byte order."""

    def __init__(
        self, place: str, file: IO[bytes], shape: Shape, stored: DType, is_fortran: bool = False
    ):
        self._place, self._file, self._start = place, file, file.tell()
        self.shape, self._stored, self._is_fortran = shape, stored, is_fortran
        self.dtype = stored if stored.isnative else stored.newbyteorder("=")
        self._whole: Array | None = None

    def read(self, rows: range | None = None) -> Array:
        """Consecutive rows, or the whole array."""
        with _reading(self._place):
            return self._read(rows)

    def _read(self, rows: range | None) -> Array:
        if self._is_fortran:
            # Each row is strewn over the whole file.
            if self._whole is None:
                self._whole = self._elements(0, self.shape[::-1]).T
            return self._whole if rows is None else self._whole[rows.start : rows.stop]
        if rows is None:
            return self._elements(0, self.shape)
        return self._elements(rows.start * prod(self.shape[1:]), (len(rows), *self.shape[1:]))

    def _elements(self, first: int, shape: Shape) -> Array:
        self._file.seek(self._start + first * self.dtype.itemsize)
        data = self._file.read(prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self._stored).reshape(shape).astype(self.dtype, copy=False)


def _npy(place: str, file: IO[bytes], size: int) -> StoredArray:
    """NumPy's format, in the next `size` bytes of a file or of an archive's member."""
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
    return StoredArray(place, file, shape, dtype, is_fortran)


class ArrayReader(ExitStack):
    """The arrays at a path. None is looked at until it is opened, so extra ones do no harm."""

    def __init__(self, path: Path | None, unpack_in: Path | None = None):
        """A model without inputs needs no path.

        With `unpack_in`, rows are quick to read in any order: compressed arrays are unpacked into
        nameless files in that folder.
        """
        super().__init__()
        self.path, self._unpack_in = path, unpack_in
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
            head = file.read(9)
        if head.startswith(npy.MAGIC_PREFIX):
            self._openers[UNNAMED] = partial(self._open_npy, path)
        elif head[8:] == b"{" and not head.startswith(b"PK\x03\x04"):
            self._list_safetensors(path)
        elif head.startswith(b"PK"):
            self._list_archive(path)
        else:
            raise ValueError("it is not an .npz, .npy or .safetensors file")

    def _list_archive(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is cut off; copy or save it again")
        archive = self.enter_context(zipfile.ZipFile(path))
        for member in archive.infolist():
            if member.filename.endswith(NPY):
                opener = partial(self._open_member, path, archive, member)
                self._openers[member.filename.removesuffix(NPY)] = opener

    def _list_safetensors(self, path: Path) -> None:
        file = self.enter_context(path.open("rb"))
        for name, entry in read_header(path)[0].items():
            self._openers[name] = partial(self._open_entry, file, entry)

    def _open_entry(self, file: IO[bytes], entry: Entry, place: str) -> StoredArray:
        file.seek(entry.offset)
        return StoredArray(place, file, entry.shape, entry.dtype)

    def _open_npy(self, path: Path, place: str) -> StoredArray:
        return _npy(place, self.enter_context(path.open("rb")), path.stat().st_size)

    def _open_member(
        self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str
    ) -> StoredArray:
        file = packed = self.enter_context(archive.open(member))
        # To go back, zipfile reads a member again from its start.
        if self._unpack_in and member.compress_type == zipfile.ZIP_STORED:
            file = self.enter_context(path.open("rb"))
            file.seek(member.header_offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        elif self._unpack_in:
            file = self.enter_context(_scratch_file(self._unpack_in))
            shutil.copyfileobj(packed, file)
            file.seek(0)
        return _npy(place, file, member.file_size)


def _scratch_file(folder: Path) -> IO[bytes]:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    return tempfile.TemporaryFile()
