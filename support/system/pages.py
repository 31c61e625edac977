"""Anonymous mappings: making them, choosing the size of their pages, and releasing those."""

import ctypes
import mmap
from contextlib import suppress

from . import IS_LINUX, LIBC

_NO_RESERVE = 0x4000 if IS_LINUX else 0
"""Linux's `MAP_NORESERVE`, which `mmap` names only from Python 3.13 on."""

_FIXED = 0x10
"""`MAP_FIXED`, which `mmap` does not name."""


def map_anonymous(size: int, overcommit: bool) -> mmap.mmap:
    """A private mapping of zeros. With `overcommit` it may be larger than the machine's memory."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE * overcommit)


def advise_page_size(address: int, size: int, is_huge: bool) -> None:
    """Says whether the untouched pages within a range should be huge. Only Linux listens."""
    with suppress(AttributeError):
        advice = mmap.MADV_HUGEPAGE if is_huge else mmap.MADV_NOHUGEPAGE
        LIBC.madvise(*_whole_pages(address, size), advice)


def release_pages(address: int, size: int) -> None:
    """Releases the pages within a range of an anonymous mapping, which then hold zeros again."""
    pages = _whole_pages(address, size)
    if IS_LINUX:
        LIBC.madvise(*pages, mmap.MADV_DONTNEED)
    else:
        # Elsewhere that advice is a mere hint, so new pages take the place of the old.
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        LIBC.mmap(*pages, access, flags | _FIXED, -1, ctypes.c_int64(0))


def _whole_pages(address: int, size: int) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    """The address and the size of the pages that lie wholly within a range."""
    start, end = address + -address % mmap.PAGESIZE, address + size
    return ctypes.c_void_p(start), ctypes.c_size_t(max(end - end % mmap.PAGESIZE - start, 0))
