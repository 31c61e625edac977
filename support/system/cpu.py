"""The cores that the process may use, their features, and the scheduler."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from math import ceil
from time import CLOCK_MONOTONIC

from . import IS_LINUX, LIBC
from .cgroups import control_groups

COARSE_CLOCK = 6 if IS_LINUX else CLOCK_MONOTONIC
"""The monotonic clock that is cheapest to read. Linux's is `CLOCK_MONOTONIC_COARSE`."""

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
"""The entry of Linux's auxiliary vector that lists the CPU's features, and its bit for `sdot`."""

_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
"""The files that hold a quota and its period, by the version of cgroups."""

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
"""The number of Linux's system call on each machine. Few C libraries have a function for it."""

_SCHED_ATTR = struct.Struct("IIQiIQQQ")
"""Its argument: size, policy, flags, nice value, priority, runtime, deadline and period."""

_SHORTEST_SLICE_NS = 100_000


def allowed_cores() -> set[int]:
    """The numbers of the cores that this process may run on: all, unless the system says."""
    return os.sched_getaffinity(0) if IS_LINUX else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The count of the allowed cores, or the tightest CPU quota if that is lower."""
    cores = len(allowed_cores())
    for version, folder in control_groups("cpu"):
        # Without a limit the file is missing, or the quota reads "max" or -1.
        with suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, ceil(quota / period))
    return cores


def has_arm_dot_product() -> bool:
    """Whether this Arm CPU has `sdot`. Every Mac's does, and elsewhere only Linux says."""
    if IS_LINUX:
        return bool(LIBC.getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"


def shorten_time_slice() -> None:
    """Lets the calling thread take a busy core as soon as it wakes, where the system allows that.

    From 6.12 on, Linux lets a thread with a shorter slice preempt one with a longer. Its share of
    the time stays the same, so this takes no privilege. A refusal costs only speed.
    """
    number = _SCHED_SETATTR.get(os.uname().machine)
    if not IS_LINUX or number is None or sys.maxsize < 1 << 32:
        return
    with suppress(OSError):
        if (policy := os.sched_getscheduler(0)) == os.SCHED_OTHER:
            nice = os.getpriority(os.PRIO_PROCESS, 0)
            wanted = _SCHED_ATTR.pack(
                _SCHED_ATTR.size, policy, 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0
            )
            LIBC.syscall(ctypes.c_long(number), ctypes.c_long(0), wanted, ctypes.c_long(0))
