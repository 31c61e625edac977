"""Checks on a file that is about to be written, made before the work that fills it."""

import os
import tempfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from pathlib import Path

from ...support.errors import Error, OptionError
from ..messages import reason


@contextmanager
def writing(path: Path) -> Generator[None]:
    """Reports the system's refusals under the user's own name for the file."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {reason(error)}") from None


def check_distinct(path: Path, sources: Iterable[str | Path]) -> None:
    """Refuses to replace something that the work reads, under whatever name or link."""
    for source in sources if os.path.exists(path) else ():
        if os.path.exists(source) and path.samefile(source):
            raise OptionError(f"writing {path} would overwrite {source}; choose another output")


def check_writable(path: Path) -> None:
    """Raises the `OSError` that making a file at `path` would raise."""
    if path.is_dir():
        raise OSError("it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError("it is read-only")
    tempfile.TemporaryFile(dir=path.parent).close()
