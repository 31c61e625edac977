"""Writes arrays that come some rows at a time. The destination changes only once all have come."""

import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...support.dtypes import Array, DType, StaticShape, bytes_view
from ...support.errors import InputError, OptionError
from ...support.files.array_formats import NPY, file_name
from ...support.files.destinations import check_distinct, check_writable, replacing, writing
from ...support.files.page_cache import PageCacheLimiter
from ...support.files.safetensors import SAFETENSORS, check_names, write_header
from ...support.messages import listed, shape_text

_LONGEST_FILE_NAME = 255
_LONGEST_MEMBER_NAME = 0xFFFF


@dataclass
class _Spool:
    """The rows of one array so far, in a temporary file."""

    file: IO[bytes]
    shape: StaticShape
    dtype: DType
    limiter: PageCacheLimiter

    def put(self, row: int, values: Array) -> None:
        """Writes the start of each of a row's axes, in runs that are contiguous in the file."""
        short = [axis for axis, size in enumerate(values.shape) if size != self.shape[axis + 1]]
        for index in np.ndindex(values.shape[: max(short, default=0)]):
            first = sum(n * prod(self.shape[axis + 1 :]) for axis, n in enumerate((row, *index)))
            self.file.seek(first * self.dtype.itemsize)
            self.file.write(bytes_view(values[(*index, ...)]))

    def copy_to(self, file: IO[bytes]) -> None:
        self.file.seek(0)
        self.limiter.copy(self.file, file)

    def save_npy(self, file: IO[bytes]) -> None:
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        npy.write_array_header_1_0(file, header)
        self.copy_to(file)


def _save_npy(file: IO[bytes], spools: Mapping[str, _Spool]) -> None:
    (spool,) = spools.values()
    spool.save_npy(file)


def _save_npz(file: IO[bytes], spools: Mapping[str, _Spool]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, spool in spools.items():
            with archive.open(name + NPY, "w", force_zip64=True) as member:
                spool.save_npy(member)


def _save_safetensors(file: IO[bytes], spools: Mapping[str, _Spool]) -> None:
    for name in write_header(file, spools):
        spools[name].copy_to(file)


_Saver = Callable[[IO[bytes], Mapping[str, _Spool]], None]
_SAVERS: dict[str, _Saver] = {NPY: _save_npy, ".npz": _save_npz, SAFETENSORS: _save_safetensors}


class ArrayWriter(ExitStack):
    """A writer that spools rows to temporary files, and fills the destination on `commit`."""

    def __init__(
        self,
        path: Path,
        names: Sequence[str],
        sources: Sequence[str | Path],
        uncached: bool = False,
    ):
        """Checks that the named arrays can be written to `path` without harming `sources`.

        With `uncached`, what is written does not stay in the page cache.
        """
        super().__init__()
        self._limiter = PageCacheLimiter(uncached)
        self._path, self.names = path, names
        self._spools: dict[str, _Spool] = {}
        with writing(path):
            check_distinct(path, sources)
            self._saver, self._files = _layout(path, names)
            for file in self._files:
                check_distinct(file, sources)
                if len(os.fsencode(file.name)) > _LONGEST_FILE_NAME:
                    raise OSError(f"the file name {file.name!r} is too long; write an .npz")
            if path.exists() and not (path.is_dir() or path.is_file()):
                raise OSError("it is a pipe or a device, not a file")
            for file in self._files if path.is_dir() else [path]:
                check_writable(file)

    def append(self, arrays: Mapping[str, Array]) -> None:
        """Adds rows along the first axis of each array."""
        with writing(self._path):
            for name, array in arrays.items():
                if spool := self._spools.get(name):
                    spool.shape = _joined(name, spool.shape, array.shape)
                else:
                    spool = _Spool(self._scratch(), array.shape, array.dtype, self._limiter)
                    self._spools[name] = spool
                self._limiter.note(spool.file.write(bytes_view(array)))

    def place(
        self, name: str, shape: StaticShape, rows: Sequence[int], values: Sequence[Array]
    ) -> None:
        """Sets some rows of an array of this shape. All that no row's values reach is zero."""
        with writing(self._path):
            if (spool := self._spools.get(name)) is None:
                spool = _Spool(self._scratch(), shape, values[0].dtype, self._limiter)
                spool.file.truncate(prod(shape) * spool.dtype.itemsize)
                self._spools[name] = spool
            for row, each in zip(rows, values, strict=True):
                spool.put(row, each)
            self._limiter.note(sum(each.nbytes for each in values))

    def commit(self) -> None:
        """Puts the finished files in place."""
        with writing(self._path), ExitStack() as renames:
            for path, names in self._files.items():
                path.parent.mkdir(exist_ok=True)
                with renames.enter_context(replacing(path)).open("wb") as file:
                    spools = {name: self._spools[name] for name in names}
                    self._saver(self._limiter.add(file), spools)
                    self._limiter.clear()

    def _scratch(self) -> IO[bytes]:
        folder = self._path if self._path.is_dir() else self._path.parent
        return self._limiter.add(self.enter_context(tempfile.TemporaryFile(dir=folder)))


def _layout(path: Path, names: Sequence[str]) -> tuple[_Saver, dict[Path, Sequence[str]]]:
    """The function that saves the destination's files, and the arrays that each file holds."""
    suffix = path.suffix.lower()
    if suffix == NPY and len(names) != 1:
        raise OptionError(f"{path} can hold one array, not {listed(names)}; write an .npz")
    for name in names if suffix == ".npz" else ():
        # Asked for `a.npy`, NumPy would give the array `a`.
        is_hidden = name.endswith(NPY) and name.removesuffix(NPY) in names
        if is_hidden or "\0" in name or len(name.encode()) + len(NPY) > _LONGEST_MEMBER_NAME:
            raise OptionError(f"an .npz cannot hold the name {name[:80]!r}; write a .safetensors")
    if suffix == SAFETENSORS:
        check_names(path, names)
    if suffix in _SAVERS:
        if path.is_dir():
            raise OSError("it is a folder")
        return _SAVERS[suffix], {path: names}
    if path.is_dir() or not (suffix or path.exists()):
        return _save_npy, {path / file_name(name): [name] for name in names}
    raise OptionError(f"cannot tell the format of {path}: name an .npz, a .safetensors or a folder")


def _joined(name: str, first: StaticShape, second: StaticShape) -> StaticShape:
    """The shape of two batches concatenated along the first axis."""
    if not first or first[1:] != second[1:]:
        raise InputError(
            f"the batches of {name!r} have shapes {shape_text(first)} and {shape_text(second)}, "
            "which cannot be joined; leave out --batch-size"
        )
    return (first[0] + second[0], *first[1:])
