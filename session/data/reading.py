"""Reads arrays some rows at a time, so that a data set need not fit in memory."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...runtime.cache import default_directory
from ...support.dtypes import BFLOAT16, DType, StaticShape
from ...support.files.array_formats import (
    CUT_OFF,
    LONGEST_LISTING,
    NPY,
    array_name,
    check_listing,
    check_shape,
)
from ...support.files.page_cache import PageCacheLimiter
from ...support.files.safetensors import HeaderEntry, parse_header
from ...support.files.sniffing import HEAD_BYTES, sniff_placeholder
from .archive import Member, open_archive
from .stored import CHANGED, FileVersion, Seekable, StoredArray, reading

UNNAMED = "arr_0"
"""NumPy's name for an array that was saved without one. A lone `.npy` file gets it too."""

_LONGEST_NPY_HEADER = 1 << 14
"""More than NumPy accepts, which it finds out only after reading all that a header claims."""


def _npy_header(file: Seekable, size: int) -> tuple[int, StaticShape, DType, bool]:
    """Reads the header of an `.npy` file of `size` bytes.

    Returns its length, the shape, the element type, and whether Fortran order scatters the rows.
    """
    file.seek(0)
    head = io.BytesIO(file.read(_LONGEST_NPY_HEADER))
    if (version := npy.read_magic(head)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError("its header is damaged; copy or save it again")
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    try:
        shape, is_fortran, stored = read_header(head)
    except Exception:
        raise ValueError("its header is cut off or damaged; copy or save it again") from None
    check_shape(shape)
    if stored.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save numbers")
    if not stored.itemsize or stored.shape:
        raise ValueError(f"its element type {stored} is not supported; save numbers")
    if head.tell() + prod(shape) * stored.itemsize > size:
        raise ValueError(CUT_OFF)
    # NumPy has no name for bfloat16, and saves it as two opaque bytes.
    dtype = BFLOAT16 if stored == np.dtype("V2") else stored
    return head.tell(), shape, dtype, is_fortran and len(shape) > 1 and prod(shape) > 0


class DataFile(ExitStack):
    """A user's data, with the scratch files that reading it needs."""

    def __init__(self, path: Path | None, scratch_folder: Path | None, uncached: bool):
        super().__init__()
        self.path, self._scratch_folder = path, scratch_folder
        self._limiter = PageCacheLimiter(uncached)
        self.files = [path] if path else []

    def scratch(self) -> IO[bytes]:
        """A nameless file that is closed with the reader."""
        return self._own(_scratch_file(self._scratch_folder or default_directory()))

    def _own(self, file: IO[bytes]) -> IO[bytes]:
        """Has `file` closed with the reader, and kept out of the page cache if that was asked."""
        self.enter_context(file)
        self.callback(self._limiter.clear)
        return self._limiter.add(file)


class ArrayReader(DataFile):
    """The arrays at a path. None is looked at until it is opened, so extra ones do no harm."""

    def __init__(self, path: Path | None, unpack_in: Path | None = None, uncached: bool = False):
        """Lists the arrays. `path` is None for a model without inputs.

        With `unpack_in`, rows are quick to read in any order: compressed arrays are unpacked into
        nameless files in that folder. With `uncached`, as under a budget, nothing stays in the page
        cache, and a very long list of arrays is refused.
        """
        super().__init__(path, unpack_in, uncached)
        self._longest_listing = LONGEST_LISTING if uncached else None
        self._openers: dict[str, Callable[[str], StoredArray]] = {}
        with ExitStack() as on_error, reading(path):
            on_error.callback(self.close)
            if path and path.is_dir():
                self._list_folder(path)
            elif path:
                self._list_file(path)
            on_error.pop_all()

    @property
    def names(self) -> list[str]:
        return list(self._openers)

    def open(self, name: str) -> StoredArray:
        place = f"the array {name!r} in {self.path}"
        with reading(place):
            return self._openers[name](place)

    def _list_folder(self, path: Path) -> None:
        listing = 0
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.endswith(NPY) and not entry.name.startswith("."):
                    check_listing(listing := listing + len(entry.path), self._longest_listing)
                    self.files.append(path / entry.name)
        self.files.sort()
        for file in self.files[1:]:
            # A broken link does no harm until it is opened.
            version = FileVersion.of(file.stat() if file.exists() else file.lstat())
            self._openers[array_name(file.name)] = partial(self._open_in_folder, file, version)

    def _list_file(self, path: Path) -> None:
        # All arrays come from this one descriptor, whatever may later lie at the path.
        file = self._own(path.open("rb", buffering=0))
        version, head = FileVersion.of(os.fstat(file.fileno())), file.read(HEAD_BYTES)
        openers: dict[str, Callable[[str], StoredArray]]
        if head.startswith(npy.MAGIC_PREFIX):
            openers = {UNNAMED: partial(self._open_npy, file)}
        elif head[8:9] == b"{" and not head.startswith(b"PK\x03\x04"):
            entries = parse_header(file, self._longest_listing)[0]
            openers = {name: partial(self._open_entry, file, x) for name, x in entries.items()}
        elif head.startswith(b"PK"):
            if not zipfile.is_zipfile(file):
                raise ValueError(CUT_OFF)
            archive = self.enter_context(open_archive(file, self._longest_listing))
            openers = {
                info.filename.removesuffix(NPY): partial(self._open_member, file, archive, info)
                for info in archive.infolist()
                if info.filename.endswith(NPY)
            }
        else:
            raise ValueError(
                f"it is {sniff_placeholder(head) or 'not an .npz, .npy or .safetensors file'}"
            )
        self._openers = {name: partial(_watched, file, version, x) for name, x in openers.items()}

    def _open_entry(self, file: IO[bytes], entry: HeaderEntry, place: str) -> StoredArray:
        return StoredArray(place, file, entry.offset, entry.shape, entry.dtype, self._limiter)

    def _open_in_folder(self, path: Path, version: FileVersion, place: str) -> StoredArray:
        file = self._own(path.open("rb", buffering=0))
        return _watched(file, version, partial(self._open_npy, file), place)

    def _open_npy(self, file: IO[bytes], place: str) -> StoredArray:
        start, shape, dtype, is_fortran = _npy_header(file, file.seek(0, os.SEEK_END))
        array = StoredArray(place, file, start, shape, dtype, self._limiter)
        return array.by_rows(self.scratch()) if is_fortran else array

    def _open_member(
        self, file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo, place: str
    ) -> StoredArray:
        """Opens an array in an `.npz`, where it lies or in an unpacked copy."""
        member, method = Member(archive, file, info), info.compress_type
        start, shape, dtype, is_fortran = _npy_header(member, info.file_size)
        array = StoredArray(place, member, start, shape, dtype, self._limiter)
        # To seek backwards is to unpack from the start, and only deflate does so in little memory.
        needs_seeks = is_fortran or self._scratch_folder is not None
        if method != zipfile.ZIP_STORED and (needs_seeks or method != zipfile.ZIP_DEFLATED):
            array.file = copy = self.scratch()
            array.is_copy = True
            for chunk in member.chunks():
                self._limiter.note(copy.write(chunk))
        elif is_fortran or start + prod(shape) * dtype.itemsize < info.file_size:
            # Reading the rows in order would not check the CRC.
            for chunk in member.chunks():
                self._limiter.note(len(chunk))
        return array.by_rows(self.scratch()) if is_fortran else array


def _watched(
    file: IO[bytes], version: FileVersion, opener: Callable[[str], StoredArray], place: str
) -> StoredArray:
    """Opens an array of this version of a file, and has it notice any later one."""
    try:
        array = opener(place)
    finally:
        if FileVersion.of(os.fstat(file.fileno())).written != version.written:
            raise ValueError(CHANGED)
    array.origin = None if array.is_copy else (file, version)
    return array


def _scratch_file(folder: Path) -> IO[bytes]:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    return tempfile.TemporaryFile()
