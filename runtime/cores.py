"""How many threads can really run at once."""

import os
from contextlib import suppress
from math import ceil

from .cgroups import control_groups

_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
"""The files that hold a quota and its period, by the version of cgroups."""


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
