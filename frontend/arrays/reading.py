"""Reads arrays some rows at a time, so that a data set need not fit in memory."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import safetensors
from numpy.lib import format as npy

from ...support.dtypes import BFLOAT16, Array, DType, Shape
from ...support.errors import InputError
from ..messages import reason
from .formats import NPY, SAFETENSORS_DTYPES, array_name

UNNAMED = "arr_0"
"""NumPy's name for an array that was saved without one. A lone `.npy` file gets it too."""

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


class StoredArray(ABC):
    """An array in a file. It is read in native byte order."""

    shape: Shape
    dtype: DType

    def __init__(self, place: str):
        self._place = place

    def read(self, rows: range | None = None) -> Array:
        """Consecutive rows, or the whole array."""
        with _reading(self._place):
            return self._read(rows)

    @abstractmethod
    def _read(self, rows: range | None) -> Array: ...


class _Npy(StoredArray):
    """NumPy's format, in a file or in a member of an archive."""

    def __init__(self, place: str, file: IO[bytes], size: int):
        super().__init__(place)
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_fortran, stored = read_header(file)
        if stored.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded; save numbers")
        # NumPy has no name for bfloat16, and saves it as two opaque bytes.
        self._stored = BFLOAT16 if stored == np.dtype("V2") else stored
        self.dtype = self._stored if self._stored.isnative else self._stored.newbyteorder("=")
        self._file, self._start = file, file.tell()
        self._whole: Array | None = None
        if self._start + prod(self.shape) * stored.itemsize > size:
            raise ValueError("it is cut off; copy or save it again")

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


class _Safetensor(StoredArray):
    def __init__(self, place: str, file: Any, name: str):
        super().__init__(place)
        self._file, self._name, self._slice = file, name, file.get_slice(name)
        if (element := self._slice.get_dtype()) not in SAFETENSORS_DTYPES:
            raise ValueError(f"its element type {element} is not supported")
        self.shape, self.dtype = tuple(self._slice.get_shape()), SAFETENSORS_DTYPES[element]

    def _read(self, rows: range | None) -> Array:
        if rows is None or 0 in self.shape:
            return self._file.get_tensor(self._name)[slice(rows.start, rows.stop) if rows else ...]
        return self._slice[rows.start : rows.stop]


class ArrayReader(ExitStack):
    """The arrays at a path. None is looked at until it is opened, so extra ones do no harm."""

    def __init__(self, path: Path | None):
        """A model without inputs needs no path."""
        super().__init__()
        self.path = path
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
                opener = partial(self._open_member, archive, member)
                self._openers[member.filename.removesuffix(NPY)] = opener

    def _list_safetensors(self, path: Path) -> None:
        library: Any = safetensors
        file = self.enter_context(library.safe_open(path, framework="numpy"))
        for name in file.keys():  # noqa: SIM118 (it is not a dict)
            self._openers[name] = partial(_Safetensor, file=file, name=name)

    def _open_npy(self, path: Path, place: str) -> StoredArray:
        return _Npy(place, self.enter_context(path.open("rb")), path.stat().st_size)

    def _open_member(
        self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str
    ) -> StoredArray:
        return _Npy(place, self.enter_context(archive.open(member)), member.file_size)
