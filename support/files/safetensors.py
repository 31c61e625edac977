"""Reads and writes the header of a safetensors file.

The library is not used, since it maps the whole file, and copies every array that it touches.
"""

import json
import os
from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from ..dtypes import DType, StaticShape
from ..errors import OptionError
from .array_formats import CUT_OFF, SAFETENSORS_DTYPES, check_listing, check_shape

SAFETENSORS = ".safetensors"

_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000
"""The format's own limit."""


class Typed(Protocol):
    """An object with the shape and element type of an array."""

    @property
    def shape(self) -> StaticShape: ...
    @property
    def dtype(self) -> DType: ...


class HeaderEntry(NamedTuple):
    """The type and the place of one array in a safetensors file."""

    element: str
    shape: StaticShape
    offset: int
    """The position of the array's first byte, from the start of the file."""

    @property
    def dtype(self) -> DType:
        if self.element not in SAFETENSORS_DTYPES:
            raise ValueError(f"its element type {self.element!r:.40} is not supported")
        return SAFETENSORS_DTYPES[self.element]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def is_shard_name(name: object) -> bool:
    """Whether a name from a list of shards is that of a safetensors file beside the list."""
    is_plain = isinstance(name, str) and name.isprintable() and Path(name).name == name
    return is_plain and str(name).endswith(SAFETENSORS)


def read_header(path: Path) -> tuple[dict[str, HeaderEntry], dict[str, str]]:
    with path.open("rb") as file:
        return parse_header(file)


def parse_header(
    file: IO[bytes], longest: int | None = None
) -> tuple[dict[str, HeaderEntry], dict[str, str]]:
    """The entries and the metadata of a file. Raises `ValueError` unless its arrays fill it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if (start := _LENGTH_BYTES + length) > size:
        raise ValueError(CUT_OFF)
    check_listing(length, longest or _LONGEST_HEADER)
    entries: dict[str, HeaderEntry] = {}
    try:
        header: Any = json.loads(file.read(length).decode())
        metadata: Any = header.pop(_METADATA, None) or {}
        is_sound, end = all(isinstance(text, str) for text in metadata.values()), 0
        for name, item in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            (first, last), element, shape = item["data_offsets"], item["dtype"], item["shape"]
            check_shape(shape)
            is_sound &= type(first) is type(last) is int and end == first <= last
            # An array of another type does no harm until it is opened.
            if element in SAFETENSORS_DTYPES:
                is_sound &= last - first == prod(shape) * SAFETENSORS_DTYPES[element].itemsize
            entries[name], end = HeaderEntry(element, tuple(shape), start + first), last
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        is_sound, metadata, end = False, {}, 0
    if not is_sound or start + end < size:
        raise ValueError("its header is damaged; copy or save it again")
    if start + end > size:
        raise ValueError(CUT_OFF)
    return dict(sorted(entries.items())), metadata


def check_names(path: Path, names: Collection[str]) -> None:
    """Refuses arrays that a safetensors file cannot hold under their names."""
    if _METADATA in names:
        raise OptionError(
            f"{path} cannot hold {_METADATA!r}, a name that safetensors reserves; rename the tensor"
        )


def entries_of(arrays: Mapping[str, Typed], start: int) -> dict[str, HeaderEntry]:
    """The entries of arrays that follow each other from the byte `start` on."""
    elements = {dtype: name for name, dtype in SAFETENSORS_DTYPES.items()}
    entries: dict[str, HeaderEntry] = {}
    for name, array in arrays.items():
        if (dtype := array.dtype) not in elements:
            raise OptionError(f"safetensors cannot hold the {dtype} of {name!r}; name an .npz file")
        entries[name] = HeaderEntry(elements[dtype], array.shape, start)
        start += entries[name].nbytes
    return entries


def write_header(
    file: IO[bytes], arrays: Mapping[str, Typed], metadata: Mapping[str, str] | None = None
) -> list[str]:
    """Writes the header, and returns the order in which the arrays' bytes must follow it."""
    # The widest types go first, which keeps every array aligned.
    order = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)
    fields: dict[str, object] = {_METADATA: metadata} if metadata else {}
    for name, entry in entries_of({name: arrays[name] for name in order}, 0).items():
        span = [entry.offset, entry.offset + entry.nbytes]
        fields[name] = {"dtype": entry.element, "shape": entry.shape, "data_offsets": span}
    header = json.dumps(fields).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
    return order
