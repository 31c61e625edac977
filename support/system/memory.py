"""Measures this process's memory and its limits, and releases what it no longer uses."""

import ctypes
import mmap
import os
import re
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from . import LIBC
from .cgroups import control_groups

_PROC = Path("/proc")

_MEMORY_FILES = {
    1: (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
    2: (("memory.max", "memory.high"), "memory.current", ""),
}
"""The limit files, usage file and statistics prefix of each version of cgroups."""

_RESOURCE_LIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}

_LLVM_MAPPING = re.compile(
    r"^(\w+)-(\w+) r-.p [^\n]*/lib(?:llvmlite|LLVM)[^/\n]*\n((?:[A-Z][^\n]*\n)+)", re.MULTILINE
)


_PS_PER_SECOND = 10
"""The most times that `ps` is started in a second. Callers ask far more often."""


def available_bytes() -> int:
    """The further bytes that the process can take under its tightest limit.

    Without /proc, that is all of the machine's memory that this process does not hold.
    """
    room = [physical_bytes() - resident_bytes(), *_room_in_cgroups()]
    with suppress(OSError, KeyError):
        room.append(_amounts(_PROC / "meminfo")["MemAvailable"])
        for kind, used in _RESOURCE_LIMITS.items():
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - _amounts(_PROC / "self/status")[used])
    return max(min(room), 0)


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def resident_bytes(process: int | None = None) -> int:
    """The resident set size of this process, or of the one with that id. 0 means unknown."""
    with suppress(OSError):
        # Not statm: it counts the kernel's pages, and an emulator may report another page size.
        status = (_PROC / f"{process or 'self'}/status").read_bytes()
        return int(found[1]) << 10 if (found := re.search(rb"\nVmRSS:\s*(\d+)", status)) else 0
    return _resident_by_ps(process or os.getpid(), int(time.monotonic() * _PS_PER_SECOND))


@lru_cache
def _resident_by_ps(process: int, _moment: int) -> int:
    with suppress(OSError, ValueError):
        command = ["ps", "-o", "rss=", "-p", str(process)]
        return int(subprocess.run(command, capture_output=True).stdout) << 10
    return 0


def mapped_files() -> set[str]:
    """The paths of the files that this process has mapped, or none without /proc."""
    with suppress(OSError):
        mappings = (_PROC / "self/maps").read_text(errors="replace")
        return set(re.findall(r" (/.*)$", mappings, re.MULTILINE))
    return set()


def trim_heap() -> None:
    """Returns the free part of the C heap to the operating system."""
    with suppress(AttributeError):  # Only the GNU C library has it.
        LIBC.malloc_trim(0)


def release_memory() -> None:
    """Releases the free part of the heap, and LLVM's code, which is paged in again on use."""
    trim_heap()
    with suppress(OSError):
        mappings = (_PROC / "self/smaps").read_text(errors="replace")
        for first, end, amounts in _LLVM_MAPPING.findall(mappings):
            # A page that the loader has changed could not be read from the file again.
            if not re.search(r"^(?:Anonymous|Swap): +[1-9]", amounts, re.MULTILINE):
                start, size = int(first, 16), int(end, 16) - int(first, 16)
                LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def _amounts(path: Path) -> dict[str, int]:
    """The byte counts in a /proc or cgroup file, from its lines of a name and bytes or kB."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", path.read_text(errors="replace"), re.MULTILINE)
    return {name: int(number) << (10 if unit else 0) for name, number, unit in lines}


def _room_in_cgroups() -> Iterator[int]:
    """The bytes left under each memory limit of this process's cgroups and their ancestors."""
    for version, folder in control_groups("memory"):
        limits, usage, prefix = _MEMORY_FILES[version]
        for name in limits:
            # Without a limit the file is missing, or reads "max".
            with suppress(OSError, ValueError):
                free = int((folder / name).read_text()) - _used(folder, usage, prefix)
                yield free


def _used(folder: Path, usage: str, prefix: str) -> int:
    """A cgroup's memory usage, less the page cache, which the system reclaims when it must."""
    used = 0
    with suppress(OSError, ValueError):
        used = int((folder / usage).read_text())
        statistics = _amounts(folder / "memory.stat")
        used -= sum(statistics.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
    return max(used, 0)
