"""Writes users' files safely: checks a destination before the work, then replaces it atomically."""

import io
import os
import secrets
import stat
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ..errors import Error, OptionError
from ..messages import reason
from ..system.files import OWN_DESCRIPTORS
from .page_cache import uncache

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

NewFile = Callable[[], tuple[IO[bytes], Path]]
"""A function that creates a temporary file, and returns it open, with its path."""

_MOST_UNSYNCED = 32 << 20


def real_path(path: Path) -> Path:
    """The file that a path stands for, through any symbolic links. It need not exist."""
    return Path(os.path.realpath(path))


def in_real_folder(path: str | Path) -> Path:
    """The path by which a model's file is known: with all links resolved but the file's own.

    That one may lead into a hub's cache, away from the model's external data.
    """
    path = Path(path)
    # The folder of descriptors would resolve to one that ends with this process.
    return path if path.parent == OWN_DESCRIPTORS else real_path(path.parent) / path.name


def data_files(model: Path) -> list[Path]:
    """The files, all of one name, in which a model that we write keeps its external data.

    Readers look for the data beside the path that they are given. So a link to another folder
    needs it on both sides, unless links make those one file.
    """
    real, own = real_path(model), model.parent / f"{model.name}.data"
    if own.is_symlink() or real.parent != real_path(model.parent):
        other = real.parent / own.name
        return [own] if real_path(own) == real_path(other) else [own, other]
    # Named after the target, which keeps its data when the link moves on to another.
    return [model.parent / f"{real.name}.data"]


@contextmanager
def writing(path: Path) -> Generator[None]:
    """Turns an `OSError` in the block into an `Error` that gives the user's name for the file."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {reason(error)}") from None


def check_distinct(path: Path, sources: Iterable[str | Path]) -> None:
    """Refuses to replace something that the work reads, under whatever name or link."""
    for source in sources:
        if os.path.exists(path) and os.path.exists(source) and path.samefile(source):
            raise OptionError(f"writing {path} would overwrite {source}; choose another output")


def check_writable(path: Path) -> None:
    """Raises the `OSError` that making a file at `path` would raise."""
    if path.is_dir():
        raise OSError("it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError("it is read-only")
    tempfile.TemporaryFile(dir=real_path(path).parent).close()


def check_destination(path: Path, sources: Iterable[str | Path]) -> None:
    """Refuses a destination that cannot be replaced, or that is one of the `sources`."""
    with writing(path):
        check_distinct(path, sources)
        check_writable(path)
        if path.exists() and not path.is_file():
            raise OSError("it is a pipe or a device, not a file")


@contextmanager
def replacing(path: Path, prefix: str = ".") -> Generator[Path]:
    """Yields an empty file that takes the place of `path` if the block succeeds.

    A symbolic link stays, and its target is replaced. The new file gets the mode of the old one,
    and its owner and group as far as the system allows.
    """
    path, old = real_path(path), None
    with suppress(FileNotFoundError):
        old = path.stat()
    temporary = path.with_name(f"{prefix}{secrets.token_hex(8)}.partial")
    try:
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        yield temporary
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.chown(temporary, *owner)
            # Some file systems have no modes.
            with suppress(OSError):
                temporary.chmod(stat.S_IMODE(old.st_mode))
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


class SyncedFile(io.BufferedWriter):
    """A file that is synced to disk as it is written, and does not stay in the page cache."""

    _unsynced = 0

    def write(self, buffer: "ReadableBuffer", /) -> int:
        data = memoryview(buffer)
        for start in range(0, len(data), _MOST_UNSYNCED):
            self._unsynced += super().write(data[start : start + _MOST_UNSYNCED])
            if self._unsynced >= _MOST_UNSYNCED:
                self.sync()
        return len(data)

    def sync(self) -> None:
        self.flush()
        os.fsync(self.fileno())
        uncache(self.fileno())
        self._unsynced = 0


def sync_folder(path: Path) -> None:
    """Syncs a folder, so that renames in it survive a power loss, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def durable_file(path: Path) -> Generator[SyncedFile]:
    """A file that takes the place of `path` once it is whole and on the disk.

    What a killed process left of an earlier attempt is removed first.
    """
    path = real_path(path)
    prefix = f".{zlib.crc32(os.fsencode(path.name)):08x}."
    for stale in path.parent.glob(f"{prefix}*.partial"):
        stale.unlink(missing_ok=True)
    with replacing(path, prefix) as temporary, SyncedFile(io.FileIO(temporary, "w")) as file:
        yield file
        file.sync()
    sync_folder(path.parent)
