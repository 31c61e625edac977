"""Measures this process's memory and its limits, and releases what it no longer uses."""

import ctypes
import mmap
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .cgroups import control_groups

_LIBC = ctypes.CDLL(None)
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


def available_bytes() -> int | None:
    """The further bytes that the process can take under its tightest limit, or None if unknown."""
    room = [*_room_in_cgroups()]
    with suppress(OSError, KeyError):
        room.append(_amounts(_PROC / "meminfo")["MemAvailable"])
        for kind, used in _RESOURCE_LIMITS.items():
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - _amounts(_PROC / "self/status")[used])
    return max(min(room), 0) if room else None


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def resident_bytes(process: int | None = None) -> int:
    """The resident set size of this process, or of the one with that id. 0 means unknown."""
    with suppress(OSError):
        return int((_PROC / f"{process or 'self'}/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0


def trim_heap() -> None:
    """Returns the free part of the C heap to the operating system."""
    with suppress(AttributeError):  # Only the GNU C library has it.
        _LIBC.malloc_trim(0)


def release_memory() -> None:
    """Releases the free part of the heap, and LLVM's code, which is paged in again on use."""
    trim_heap()
    with suppress(OSError):
        mappings = (_PROC / "self/smaps").read_text(errors="replace")
        for first, end, amounts in _LLVM_MAPPING.findall(mappings):
            # A page that the loader has changed could not be read from the file again.
            if not re.search(r"^(?:Anonymous|Swap): +[1-9]", amounts, re.MULTILINE):
                start, size = int(first, 16), int(end, 16) - int(first, 16)
                _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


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
