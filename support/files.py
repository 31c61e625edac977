"""Writing files so that no reader ever sees half of one, and keeping files out of memory."""

import os
import secrets
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, prefix: str = ".") -> Generator[Path]:
    """Gives a temporary name beside `path`, and renames it to `path` if the block succeeds."""
    temporary = path.with_name(f"{prefix}{secrets.token_hex(8)}.partial")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def uncache(file: str | Path | int) -> None:
    """Drops a file, given by its path or descriptor, from the page cache. Unwritten parts stay."""
    with suppress(AttributeError, OSError):
        descriptor = os.dup(file) if isinstance(file, int) else os.open(file, os.O_RDONLY)
        try:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)
