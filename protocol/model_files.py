"""A model's files as lists of parts, which are written without a copy of any weight in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from math import prod
from pathlib import Path
from typing import IO, Self, TypeVar

from ..runtime.storage.state import ChunkedValue
from ..support.dtypes import bytes_view
from ..support.errors import ModelError
from ..support.files.destinations import data_files, durable_file, real_path, sync_folder
from ..support.files.folders import replacing_folder
from ..support.files.page_cache import uncache
from ..support.files.protobuf import delimited_head
from ..support.files.safetensors import Typed

_COPY_BYTES = 1 << 20
_CACHED_BYTES = 32 << 20
_LONGEST_NAME = 255

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class SerializedModel:
    """The bytes of an ONNX file, in memory."""

    data: bytes


@dataclass(frozen=True)
class Stored:
    """Bytes that stay in the source's files until they are written."""

    path: str
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def copy_to(self, file: IO[bytes], uncached: bool) -> None:
        with open(self.path, "rb") as source:
            source.seek(self.offset)
            for done in range(0, self.length, _COPY_BYTES):
                size = min(_COPY_BYTES, self.length - done)
                if file.write(source.read(size)) != size:
                    raise ModelError(f"{self.path} was cut off after the model was opened")
                if uncached and (done + size == self.length or (done + size) % _CACHED_BYTES == 0):
                    uncache(source.fileno())


@dataclass(frozen=True)
class Trained:
    """The new value of a weight."""

    name: str
    length: int

    @classmethod
    def of(cls, name: str, type: Typed) -> Self:
        return cls(name, prod(type.shape) * type.dtype.itemsize)

    def __len__(self) -> int:
        return self.length


FilePart = bytes | memoryview | Stored | Trained


@dataclass(frozen=True)
class ModelFiles:
    """The contents of an ONNX file and of its external data."""

    model: list[FilePart]
    data: list[FilePart]
    """The external data, which is empty if the model has none."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.model + self.data))

    def write(self, path: Path, weights: Mapping[str, ChunkedValue], uncached: bool) -> None:
        """Writes the files. With `uncached`, the source's do not stay in the page cache."""
        with durable_file(path) as file, ExitStack() as renames:
            _write(file, self.model, weights, uncached)
            if self.data:
                for data_path in data_files(path):
                    data = renames.enter_context(durable_file(data_path))
                    _write(data, self.data, weights, uncached)
                    data.sync()
                # Two files cannot change at once, and an old model must never meet new data.
                file.sync()
                (real := real_path(path)).unlink(missing_ok=True)
                sync_folder(real.parent)


@dataclass(frozen=True)
class FolderFiles:
    """The contents of a folder's files, by their names."""

    files: Mapping[str, list[FilePart]]

    @property
    def nbytes(self) -> int:
        return sum(len(part) for parts in self.files.values() for part in parts)

    def write(self, path: Path, weights: Mapping[str, ChunkedValue], uncached: bool) -> None:
        """Writes a folder that takes the place of `path` once it is whole."""
        with replacing_folder(path) as folder:
            for name, parts in self.files.items():
                with durable_file(folder / name) as file:
                    _write(file, parts, weights, uncached)


@dataclass(frozen=True)
class DataName:
    """The name of the file of external data."""

    def __len__(self) -> int:
        return _LONGEST_NAME


@dataclass(frozen=True)
class NamingField:
    """A protobuf field that holds a `DataName`, and so has no length yet. Its `len` is a bound."""

    number: int
    parts: Sequence["LayoutPart"]

    def __len__(self) -> int:
        return len(delimited_head(self.number, size := sum(map(len, self.parts)))) + size


LayoutPart = FilePart | DataName | NamingField


@dataclass(frozen=True)
class ModelLayout:
    """The contents of a model's files, whatever they will be called."""

    model: list[LayoutPart]
    data: list[FilePart]

    def named(self, data_name: str) -> ModelFiles:
        def resolved(parts: Iterable[LayoutPart]) -> Iterator[FilePart]:
            for part in parts:
                if isinstance(part, NamingField):
                    inner = joined(resolved(part.parts))
                    yield from (delimited_head(part.number, sum(map(len, inner))), *inner)
                else:
                    yield data_name.encode() if isinstance(part, DataName) else part

        return ModelFiles(joined(resolved(self.model)), self.data)


def joined(parts: Iterable[_Part]) -> list[_Part | bytes]:
    """The parts with each run of bytes as one, since many small ones would fragment the heap."""
    runs: list[_Part | bytes] = []
    for is_bytes, run in groupby(parts, lambda part: isinstance(part, bytes)):
        same = list(run)
        runs += [b"".join(part for part in same if isinstance(part, bytes))] if is_bytes else same
    return runs


def write_value(file: IO[bytes], value: ChunkedValue) -> None:
    for part in value.chunks():
        file.write(bytes_view(part))


def _write(
    file: IO[bytes], parts: Iterable[FilePart], weights: Mapping[str, ChunkedValue], uncached: bool
) -> None:
    for part in parts:
        if isinstance(part, Stored):
            part.copy_to(file, uncached)
        elif isinstance(part, Trained):
            write_value(file, weights[part.name])
        else:
            file.write(part)
