"""Checks that there is disk space for what a job will write."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import Error
from ..sizes import byte_size
from ..system.files import file_system_type


class Claim(NamedTuple):
    """The disk space that a job will need at a path, and what for."""

    purpose: str
    path: Path
    """A file or a folder, which need not exist yet."""

    size: int


def check_space(claims: Iterable[Claim]) -> None:
    """Raises if the claims on any one file system add up to more than its free space."""
    by_device: dict[int, list[Claim]] = {}
    for claim in claims:
        if claim.size:
            by_device.setdefault(_existing(claim.path).stat().st_dev, []).append(claim)
    for group in by_device.values():
        folder = _existing(group[0].path)
        if (free := free_bytes(folder)) is not None and sum(c.size for c in group) > free:
            needs = " and ".join(f"{byte_size(c.size)} for {c.purpose}" for c in group)
            raise Error(
                f"too little disk space: {folder} has {byte_size(free)} free, and must "
                f"hold {needs}; free some space there, or name other folders"
            )


def free_bytes(path: Path) -> int | None:
    """The free space at a path, or None where a network or virtual file system reports none."""
    with suppress(OSError):
        if (usage := shutil.disk_usage(_existing(path))).total:
            return usage.free
    return None


def is_in_memory(path: Path) -> bool:
    """Whether `path` is on a file system in memory, such as tmpfs."""
    return file_system_type(_existing(path)) in ("tmpfs", "ramfs")


def _existing(path: Path) -> Path:
    """The nearest folder that exists, from `path` upwards."""
    path = path.absolute()
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
