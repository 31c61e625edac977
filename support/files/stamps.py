"""Tells whether the contents of files have changed, without reading gigabytes at each check.

A write changes a file's size or mtime, unless the writer restores them. Then only the ctime tells,
and that also follows the mode, the owner and the links. So a new ctime alone is settled by the
bytes, against a checksum that was taken in the background.
"""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from threading import Event

from ..errors import ModelError
from ..messages import reason
from .page_cache import PageCacheLimiter

_SAMPLE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 20
_ROOMY_BLOCK_BYTES = 16 << 20
"""The block without a budget, where each one waits for the GIL beside a compiler."""


class Stamp:
    """One version of a file's contents."""

    def __init__(self, path: str):
        self.path = path
        try:
            self._status = status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
                raise ModelError(f"cannot read {path}: it is {kind}, not a file")
            self._ends = _hash_of_ends(path)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {path}: {reason(error)}") from None
        self.key = f"{version_of(status)} {status.st_ctime_ns} {self._ends}"
        """A text that no other version of the file has."""
        self.outline = f"{status.st_size} {self._ends}"
        """A text that all copies of this version have, and few other files."""
        self.checksum = self.outline if status.st_size <= 2 * _SAMPLE_BYTES else None
        """A text that just the copies have. For a large file it is known once it has been taken."""

    def holds(self, quickly: bool = False) -> bool:
        """Whether the file still has these contents. `quickly` trusts an unchanged `stat`."""
        try:
            status, known = os.stat(self.path), self._status
            if version_of(status) != version_of(known):
                return False
            if status.st_ctime_ns == known.st_ctime_ns:
                # The ends are for file systems whose clocks are coarse.
                return quickly or _hash_of_ends(self.path) == self._ends
            if self.checksum not in (None, self.outline):
                is_same = _checksum(self.path, uncached=True) == self.checksum
            else:
                # With no checksum to ask, a large file's new ctime needs another cause.
                has_cause = _attributes(status) != _attributes(known)
                is_explained = self.checksum is not None or has_cause
                is_same = is_explained and _hash_of_ends(self.path) == self._ends
        except OSError:
            return False
        if is_same:
            self._status = status
        return is_same

    def take_checksum(self, uncached: bool, stop: Event) -> None:
        """Reads the whole file, and keeps its checksum if it still is the version stamped."""
        with suppress(OSError):
            while self.checksum is None and not stop.is_set() and self.holds(quickly=True):
                before = self._status.st_ctime_ns
                checksum = _checksum(self.path, uncached, stop)
                if os.stat(self.path).st_ctime_ns == before and not stop.is_set():
                    self.checksum = checksum


Stamps = dict[str, Stamp]
"""A stamp for each absolute path."""


def stamps_of(paths: Iterable[str]) -> Stamps:
    return {path: Stamp(path) for path in paths}


def changed_file(stamps: Stamps, quickly: bool = False) -> str | None:
    """The first file that no longer has the contents that were stamped."""
    return next((path for path, stamp in stamps.items() if not stamp.holds(quickly)), None)


def check_unchanged(stamps: Stamps, quickly: bool = False) -> None:
    if path := changed_file(stamps, quickly):
        raise ModelError(
            f"{path} was changed or removed after the model was opened; open the model again"
        )


def version_of(status: os.stat_result) -> tuple[int, ...]:
    """The parts of a file's status that an ordinary write or a replacement changes."""
    return status.st_size, status.st_mtime_ns, status.st_ino


def _attributes(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink


def _hash_of_ends(path: str) -> str:
    with open(path, "rb") as file:
        ends = hashlib.sha256(file.read(_SAMPLE_BYTES))
        file.seek(max(file.tell(), os.fstat(file.fileno()).st_size - _SAMPLE_BYTES))
        ends.update(file.read(_SAMPLE_BYTES))
    return ends.hexdigest()


def _checksum(path: str, uncached: bool, stop: Event | None = None) -> str:
    block = memoryview(bytearray(_BLOCK_BYTES if uncached else _ROOMY_BLOCK_BYTES))
    checksum, limiter = hashlib.sha256(), PageCacheLimiter(uncached)
    with open(path, "rb") as file:
        limiter.add(file)
        while not (stop and stop.is_set()) and (size := file.readinto(block)):
            checksum.update(block[:size])
            limiter.note(size)
        limiter.clear()
    return checksum.hexdigest()
