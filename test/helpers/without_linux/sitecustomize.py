"""Takes all that only Linux has from each Python that finds this folder on its `PYTHONPATH`."""

import mmap
import os
import sys

from abele.support import system

_NAMES = ("O_DIRECT", "O_TMPFILE", "MADV_", "posix_f", "preadv", "pwritev", "sched_", "memfd_")
_FUNCTIONS = {"getauxval", "madvise", "malloc_trim", "syscall"}


def _refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])
    if event == "ctypes.dlsym" and arguments[1] in _FUNCTIONS:
        raise AttributeError(arguments[1])


system.IS_LINUX = False
sys.addaudithook(_refuse)
for module in (os, mmap):
    for name in dir(module):
        if name.startswith(_NAMES):
            delattr(module, name)
