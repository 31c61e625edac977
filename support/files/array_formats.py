"""The file names, element types and limits that the readers and writers of arrays share."""

import re
import sys
from collections.abc import Sequence
from math import prod
from urllib.parse import quote, unquote

from ..dtypes import DTYPES, DType

NPY = ".npy"

CUT_OFF = "it is cut off; copy or save it again"

LONGEST_LISTING = 1 << 20
"""The bytes of a file's list of arrays that a budget has room for, once that is parsed."""

_MOST_AXES = 64

SAFETENSORS_DTYPES: dict[str, DType] = {
    "BOOL" if name == "i1" else name.replace("ui", "u").upper(): dtype
    for name, dtype in DTYPES.items()
}

_UNSAFE_IN_FILE_NAMES = re.compile(r"[%/\\\x00-\x1f\x7f]")


def check_listing(size: int, longest: int | None) -> None:
    """Refuses a file's list of arrays that takes more than `longest` bytes."""
    if longest is not None and size > longest:
        raise ValueError(
            f"its list of arrays takes over {longest:,} bytes, for which there is no room; "
            "save only the arrays that the model takes"
        )


def check_shape(shape: Sequence[object]) -> None:
    """Refuses a header's shape unless NumPy could have an array of it."""
    sizes = [size for size in shape if type(size) is int and size >= 0]
    if not len(sizes) == len(shape) <= _MOST_AXES or prod(filter(None, sizes)) > sys.maxsize // 16:
        raise ValueError("its header has a shape that no array can have; save it again")


def file_name(array_name: str) -> str:
    """The name of an array's file in a folder, escaped so that it is never a path or hidden."""
    stem = _UNSAFE_IN_FILE_NAMES.sub(lambda match: quote(match[0], safe=""), array_name)
    return re.sub(r"^\.", "%2E", stem) + NPY


def array_name(file_name: str) -> str:
    return unquote(file_name.removesuffix(NPY))
