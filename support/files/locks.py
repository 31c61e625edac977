"""Advisory locks between processes, which the system drops when their holder dies."""

import fcntl
import os
import weakref
from contextlib import suppress
from pathlib import Path
from threading import Lock


class FileLock:
    """An exclusive `flock` on a folder or a lock file, which lasts while anything refers to it.

    Where the file system has no locks, it excludes nobody.
    """

    def __init__(self, path: Path):
        """Raises `BlockingIOError` if another process has the lock."""
        self._path = path
        self.turn = Lock()
        """The mutex by which the holders within this process take turns."""
        flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        try:
            descriptor = os.open(path, flags, 0o666)
        except PermissionError:
            # Another user's process has left the file.
            descriptor = os.open(path, os.O_RDONLY)
        self._descriptor = descriptor
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            pass
        self._release = weakref.finalize(self, _release, path, descriptor)

    @property
    def is_current(self) -> bool:
        """Whether the path still names what was locked."""
        return self._release.alive and _names(self._path, self._descriptor)

    def disown(self) -> None:
        """Drops a forked child's share in the lock, which stays the parent's."""
        if self._release.detach():
            os.close(self._descriptor)


_held = weakref.WeakValueDictionary[Path, FileLock]()
_guard = Lock()


def lock(path: Path) -> FileLock:
    """This process's lock on a real path. Raises `BlockingIOError` if another process has it."""
    with _guard:
        # The last holder may remove the file between our opening and locking it.
        found = _held.get(path)
        while found is None or not found.is_current:
            _held[path] = found = FileLock(path)
        return found


def _names(path: Path, descriptor: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def _release(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        if path.is_file() and _names(path, descriptor):
            path.unlink()
        # A child that is just being started shares the descriptor for a moment.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _disown_all() -> None:
    global _guard
    _guard = Lock()
    for held in list(_held.values()):
        held.disown()


os.register_at_fork(after_in_child=_disown_all)
