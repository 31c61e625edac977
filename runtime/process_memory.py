"""How much memory this process has and may get, and giving back what it no longer uses."""

import ctypes
import mmap
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")

_CONTROLLERS = {
    "": ("", ("memory.max", "memory.high"), "memory.current", ""),
    "memory": ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}
"""For each version of cgroups: its folder, limits and usage, and the prefix of its statistics."""

_RESOURCE_LIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}

_LLVM_MAPPING = re.compile(
    r"^(\w+)-(\w+) r-.p [^\n]*/lib(?:llvmlite|LLVM)[^/\n]*\n((?:[A-Z][^\n]*\n)+)", re.MULTILINE
)


def available_bytes() -> int | None:
    """What the process can take beyond what it has, under the tightest limit. None is unknown."""
    room = [*_room_in_cgroups()]
    with suppress(OSError, KeyError):
        room.append(_amounts(_PROC / "meminfo")["MemAvailable"])
        for kind, used in _RESOURCE_LIMITS.items():
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - _amounts(_PROC / "self/status")[used])
    return max(min(room), 0) if room else None


def resident_bytes(peak: bool = False) -> int:
    """What this process has in memory, or the most that it has had. 0 means unknown."""
    with suppress(OSError, KeyError):
        return _amounts(_PROC / "self/status")["VmHWM" if peak else "VmRSS"]
    return 0


def trim_heap() -> None:
    with suppress(AttributeError):  # Only the GNU C library has it.
        _LIBC.malloc_trim(0)


def release_memory() -> None:
    """Gives back the free part of the heap, and LLVM's code, which is read again if it is used."""
    trim_heap()
    with suppress(OSError):
        mappings = (_PROC / "self/smaps").read_text(errors="replace")
        for first, end, amounts in _LLVM_MAPPING.findall(mappings):
            # A page that the loader has changed could not be read from the file again.
            if not re.search(r"^(?:Anonymous|Swap): +[1-9]", amounts, re.MULTILINE):
                start, size = int(first, 16), int(end, 16) - int(first, 16)
                _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def _amounts(path: Path) -> dict[str, int]:
    """The lines of a file that hold a name and a number of bytes or of kB."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", path.read_text(errors="replace"), re.MULTILINE)
    return {name: int(number) << (10 if unit else 0) for name, number, unit in lines}


def _room_in_cgroups() -> Iterator[int]:
    try:
        memberships = (_PROC / "self/cgroup").read_text(errors="replace")
    except OSError:
        return
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", memberships, re.MULTILINE):
        mount, limits, usage, prefix = _CONTROLLERS[controller]
        # A container may see its own group at the root, under whatever name the host has for it.
        for folder in (_CGROUP / mount / path for path in (Path(group), *Path(group).parents)):
            for name in limits:
                # Without a limit the file is missing, or reads "max".
                with suppress(OSError, ValueError):
                    free = int((folder / name).read_text()) - _used(folder, usage, prefix)
                    yield free


def _used(folder: Path, usage: str, prefix: str) -> int:
    """A group's memory, less the page cache, which the system takes back when it must."""
    used = 0
    with suppress(OSError, ValueError):
        used = int((folder / usage).read_text())
        statistics = _amounts(folder / "memory.stat")
        used -= sum(statistics.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
    return max(used, 0)
