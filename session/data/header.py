"""Reads and writes the header of a safetensors file.

The library is not used for the arrays, since it would copy or map every one that it touches.
"""

import json
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import safetensors

from ...support.dtypes import DType, Shape
from .formats import SAFETENSORS_DTYPES

SAFETENSORS = ".safetensors"

_METADATA = "__metadata__"
_LENGTH_BYTES = 8


class Typed(Protocol):
    """Anything with the shape and element type of an array."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class HeaderEntry(NamedTuple):
    """The type and the place of one array in a safetensors file."""

    element: str
    shape: Shape
    offset: int
    """The position of the array's first byte, from the start of the file."""

    @property
    def dtype(self) -> DType:
        if self.element not in SAFETENSORS_DTYPES:
            raise ValueError(f"its element type {self.element} is not supported")
        return SAFETENSORS_DTYPES[self.element]


def read_header(path: Path) -> tuple[dict[str, HeaderEntry], dict[str, str]]:
    """The entries and the metadata of a file, once the library has found it to be whole."""
    library: Any = safetensors
    with path.open("rb") as file, library.safe_open(path, framework="numpy"):
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        metadata: dict[str, str] = header.pop(_METADATA, None) or {}
        start = file.tell()
        return {
            name: HeaderEntry(item["dtype"], tuple(item["shape"]), start + item["data_offsets"][0])
            for name, item in sorted(header.items())
        }, metadata


def write_header(
    file: IO[bytes], arrays: Mapping[str, Typed], metadata: Mapping[str, str] | None = None
) -> list[str]:
    """Writes the header, and returns the order in which the arrays' bytes must follow it."""
    elements = {dtype: name for name, dtype in SAFETENSORS_DTYPES.items()}
    # The widest types go first, which keeps every array aligned.
    order = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)
    entries: dict[str, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for name in order:
        shape, dtype = arrays[name].shape, arrays[name].dtype
        start, end = end, end + prod(shape) * dtype.itemsize
        entries[name] = {"dtype": elements[dtype], "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
    return order
