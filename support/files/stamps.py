"""Tells whether files have changed, without reading gigabytes of weights."""

import hashlib
import os
import stat
from collections.abc import Iterable

from ..errors import ModelError
from ..messages import reason

_SAMPLE_BYTES = 1 << 20

Stamps = dict[str, str]
"""A stamp for each absolute path."""


def stamp(path: str) -> str:
    """A file's fingerprint, as text that differs once it has been written to or replaced."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise ModelError(f"cannot read {path}: it is {kind}, not a file")
        with open(path, "rb") as file:
            # Both ends are hashed too, for file systems whose clocks are coarse.
            ends = hashlib.sha256(file.read(_SAMPLE_BYTES))
            file.seek(max(file.tell(), status.st_size - _SAMPLE_BYTES))
            ends.update(file.read(_SAMPLE_BYTES))
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None
    return f"{_identity(status)} {ends.hexdigest()}"


def _identity(status: os.stat_result) -> str:
    return str((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def stamps_of(paths: Iterable[str]) -> Stamps:
    return {path: stamp(path) for path in paths}


def changed_file(stamps: Stamps, quickly: bool = False) -> str | None:
    """The first file that no longer matches its stamp. With `quickly`, only `stat` is compared."""
    for path, expected in stamps.items():
        try:
            if not expected.startswith(_identity(os.stat(path)) if quickly else stamp(path)):
                return path
        except (ModelError, OSError):
            return path
    return None


def check_unchanged(stamps: Stamps, quickly: bool = False) -> None:
    if path := changed_file(stamps, quickly):
        raise ModelError(
            f"{path} was changed or removed after the model was opened; open the model again"
        )
