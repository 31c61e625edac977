"""Memory mapped straight from the operating system: aligned, zeroed, and unmapped when dropped."""

import ctypes
import mmap
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import cast

import numpy as np

from ..support.dtypes import Array, DType, StaticShape
from ..support.sizes import MIB, round_up

_HUGE_PAGE = 2 * MIB
_CACHE_LINE = 64
_NO_BYTES = ctypes.c_char * 0
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
"""Linux's `MAP_NORESERVE`, which `mmap` names only from Python 3.13 on."""


def allocate(size: int, huge_pages: bool = True, overcommit: bool = False) -> Array:
    """A zeroed byte array, whose pages take no memory until they are touched.

    With `overcommit` it may be larger than the machine's memory.
    """
    mapping, start = _map(size, huge_pages, overcommit)
    return np.frombuffer(mapping, np.uint8, size, start)


def discard(allocation: Array) -> None:
    """Releases the pages of an array from `allocate`, which then holds zeros again."""
    mapping = cast(memoryview, allocation.base).obj
    cast(mmap.mmap, mapping).madvise(mmap.MADV_DONTNEED)


def advise_huge_pages(array: Array, is_wanted: bool) -> None:
    """Says whether those pages of a mapped array that are not yet touched should be huge."""
    start = round_up(address := address_of(array), mmap.PAGESIZE)
    size = (address + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and sys.platform == "linux":
        advice = mmap.MADV_HUGEPAGE if is_wanted else mmap.MADV_NOHUGEPAGE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)


def new_array(shape: StaticShape, dtype: DType) -> Array:
    """An array like `np.empty`'s, but mapped if large: NumPy's allocator may keep freed memory."""
    size = prod(shape) * dtype.itemsize
    return allocate(size).view(dtype).reshape(shape) if size >= MIB else np.empty(shape, dtype)


def suballocate(sizes: Sequence[int]) -> list[Array]:
    """Byte arrays of these sizes within one mapping, so that small ones share huge pages.

    The pages of each array are released when that array is dropped.
    """
    spans = [round_up(size, _CACHE_LINE) for size in sizes]
    (mapping, start), parts = _map(sum(spans)), list[Array]()
    for size, span in zip(sizes, spans, strict=True):
        parts.append(part := np.frombuffer(mapping, np.uint8, size, start))
        first, end = round_up(start, mmap.PAGESIZE), (start + span) // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end:
            weakref.finalize(part, _release_pages, mapping, first, end - first).atexit = False
        start += span
    return parts


def address_of(array: Array) -> int:
    try:
        # This is several times faster, but takes only dense, writable arrays of NumPy's own types.
        return ctypes.addressof(_NO_BYTES.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.__array_interface__["data"][0]


def bytes_at(address: int, size: int) -> Array:
    """A byte array over memory that something else owns."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def _map(size: int, huge_pages: bool = True, overcommit: bool = False) -> tuple[mmap.mmap, int]:
    """A new anonymous mapping, and the offset in it of `size` aligned bytes."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE | _NO_RESERVE * overcommit)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size} bytes") from None
    start = -address_of(np.frombuffer(mapping, np.uint8)) % alignment
    # Where huge pages are the default, one that is used in part would be resident as a whole.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_NOHUGEPAGE)
        if huge_pages:
            # Weights stream through the TLB, and huge pages also spread evenly over the cache.
            mapping.madvise(mmap.MADV_HUGEPAGE, start, size // _HUGE_PAGE * _HUGE_PAGE)
    return mapping, start


def _release_pages(mapping: mmap.mmap, start: int, size: int) -> None:
    with suppress(AttributeError, OSError):
        # Otherwise the system would fill the hole again, to make a huge page.
        mapping.madvise(mmap.MADV_NOHUGEPAGE, start, size)
    mapping.madvise(mmap.MADV_DONTNEED, start, size)
