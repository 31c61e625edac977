"""How many threads can really run at once, and how soon one that wakes gets a core."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from math import ceil

from .cgroups import control_groups

_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
"""The files that hold a quota and its period, by the version of cgroups."""

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
"""The number of Linux's system call on each machine. Few C libraries have a function for it."""

_SCHED_ATTR = struct.Struct("IIQiIQQQ")
"""Its argument: size, policy, flags, nice value, priority, runtime, deadline and period."""

_SHORTEST_SLICE_NS = 100_000


def usable_cores() -> int:
    """The cores that this process may run on, or its tightest CPU quota if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    for version, folder in control_groups("cpu"):
        # Without a limit the file is missing, or the quota reads "max" or -1.
        with suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, ceil(quota / period))
    return cores


def shorten_time_slice() -> None:
    """Lets the calling thread take a busy core as soon as it wakes, where the system allows that.

    From 6.12 on, Linux lets a thread with a shorter slice preempt one with a longer. Its share of
    the time stays the same, so this takes no privilege. A refusal costs only speed.
    """
    number = _SCHED_SETATTR.get(os.uname().machine)
    if sys.platform != "linux" or number is None or sys.maxsize < 1 << 32:
        return
    with suppress(OSError):
        if (policy := os.sched_getscheduler(0)) == os.SCHED_OTHER:
            nice = os.getpriority(os.PRIO_PROCESS, 0)
            wanted = _SCHED_ATTR.pack(
                _SCHED_ATTR.size, policy, 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0
            )
            ctypes.CDLL(None).syscall(
                ctypes.c_long(number), ctypes.c_long(0), wanted, ctypes.c_long(0)
            )
