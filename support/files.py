"""Writing files so that no reader ever sees half of one."""

import os
import secrets
from collections.abc import Generator
from contextlib import contextmanager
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
