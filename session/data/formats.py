"""What readers and writers must agree on."""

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
    """The array's file in a folder. It is never a path, and never hidden."""
    stem = _UNSAFE_IN_FILE_NAMES.sub(lambda match: quote(match[0], safe=""), array_name)
    return re.sub(r"^\.", "%2E", stem) + NPY


def array_name(file_name: str) -> str:
    return unquote(file_name.removesuffix(NPY))
