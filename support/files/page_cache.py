"""Keeps the files that data streams through from filling the page cache."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..system.files import drop_from_page_cache

_MOST_CACHED = 32 << 20
_READ_AHEAD = 128 << 10


def uncache(file: str | Path | int) -> None:
    """Drops a file, given by its path or descriptor, from the page cache. Dirty pages stay."""
    with suppress(OSError):
        descriptor = os.dup(file) if isinstance(file, int) else os.open(file, os.O_RDONLY)
        try:
            drop_from_page_cache(descriptor)
        finally:
            os.close(descriptor)


class PageCacheLimiter:
    """Drops streamed files from the page cache after every 32 MiB, if it is `active`."""

    def __init__(self, active: bool):
        self._active, self._cached = active, 0
        self._files: list[IO[bytes]] = []

    def add(self, file: IO[bytes]) -> IO[bytes]:
        self._files.append(file)
        return file

    def note(self, size: int) -> None:
        """Counts `size` bytes as read or written, and clears the cache when that is due."""
        self._cached += max(size, _READ_AHEAD)
        if self._cached >= _MOST_CACHED:
            self.clear()

    def clear(self) -> None:
        """Syncs the files, and drops them from the page cache."""
        self._cached = 0
        for file in self._files if self._active else ():
            if not file.closed:
                if file.writable():
                    file.flush()
                    with suppress(OSError):
                        os.fsync(file.fileno())
                uncache(file.fileno())

    def copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        while data := source.read(1 << 20):
            self.note(target.write(data))
