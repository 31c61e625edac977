"""Direct and vectored IO, the page cache, reserved disk space, and paths to open files."""

import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import IS_LINUX

OWN_DESCRIPTORS = Path("/proc/self/fd")
"""The folder in which a process finds its own open files, if it `has_descriptor_paths`."""

_DIRECT = getattr(os, "O_DIRECT", 0)


def has_descriptor_paths() -> bool:
    return IS_LINUX and OWN_DESCRIPTORS.is_dir()


def shared_descriptors() -> Path:
    """The path by which other processes find this one's `OWN_DESCRIPTORS`."""
    return Path(f"/proc/{os.getpid()}/fd")


def set_direct_io(descriptor: int, is_wanted: bool) -> bool:
    """Has an open file bypass the page cache, or not. Returns whether it then does."""
    with suppress(OSError):  # Not every file system has direct IO.
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~_DIRECT
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | _DIRECT * is_wanted)
        return is_wanted and bool(_DIRECT)
    return False


def drop_from_page_cache(descriptor: int, offset: int = 0, size: int = 0) -> None:
    """Drops a range of a file, or all of it, from the page cache if the system can.

    Dirty pages stay, and the system starts to write them out.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def read_at(descriptor: int, buffers: Sequence[memoryview], offset: int) -> int:
    """Reads into byte buffers, from the first on, and returns the count. It may stop short."""
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, buffers, offset)
    data = os.pread(descriptor, min(len(buffers[0]), 1 << 20), offset)
    buffers[0][: len(data)] = data
    return len(data)


def write_at(descriptor: int, buffers: Sequence[memoryview], offset: int) -> int:
    """Writes byte buffers, from the first on, and returns the count. It may stop short."""
    if hasattr(os, "pwritev"):
        return os.pwritev(descriptor, buffers, offset)
    return os.pwrite(descriptor, buffers[0], offset)


def extend_file(descriptor: int, start: int, size: int) -> None:
    """Adds `size` zeros from `start` on, with their disk space reserved if the system can."""
    if not hasattr(os, "posix_fallocate"):
        os.ftruncate(descriptor, start + size)
        return
    # Where the file system cannot reserve, the C library writes single bytes, as direct IO forbids.
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags & ~_DIRECT)
    try:
        os.posix_fallocate(descriptor, start, size)
    except OSError:
        os.ftruncate(descriptor, start)
        raise
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)


def file_system_type(path: Path) -> str | None:
    """The type of the file system that holds a path, such as `tmpfs`, or None if unknown."""
    with suppress(OSError):
        device = path.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == number:
                return line.partition(" - ")[2].split()[0]
    return None
