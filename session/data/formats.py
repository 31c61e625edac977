"""The file names and element types that the readers and writers of arrays share."""

import re
from urllib.parse import quote, unquote

from ...support.dtypes import DTYPES, DType

NPY = ".npy"

SAFETENSORS_DTYPES: dict[str, DType] = {
    "BOOL" if name == "i1" else name.replace("ui", "u").upper(): dtype
    for name, dtype in DTYPES.items()
}

_UNSAFE_IN_FILE_NAMES = re.compile(r"[%/\\\x00-\x1f\x7f]")


def file_name(array_name: str) -> str:
    """The name of an array's file in a folder, escaped so that it is never a path or hidden."""
    stem = _UNSAFE_IN_FILE_NAMES.sub(lambda match: quote(match[0], safe=""), array_name)
    return re.sub(r"^\.", "%2E", stem) + NPY


def array_name(file_name: str) -> str:
    return unquote(file_name.removesuffix(NPY))
