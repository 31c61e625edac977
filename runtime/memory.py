"""Memory straight from the operating system: aligned, zeroed, and given back when dropped."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from ..support.dtypes import Array

_HUGE_PAGE = 2 << 20


def allocate(size: int) -> Array:
    """Bytes that take no memory until they are touched."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size} bytes") from None
    whole = np.frombuffer(mapping, np.uint8)
    start = -address_of(whole) % alignment
    if alignment == _HUGE_PAGE:
        # Weights stream through the TLB, and large pages also spread evenly over the cache.
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE, start, size // _HUGE_PAGE * _HUGE_PAGE)
    return whole[start : start + size]


def address_of(array: Array) -> int:
    return array.__array_interface__["data"][0]


def bytes_at(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
