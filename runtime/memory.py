"""Memory mapped straight from the operating system: aligned, zeroed, and unmapped when dropped."""

import ctypes
import mmap
import weakref
from collections.abc import Sequence
from math import prod

import numpy as np

from ..support.dtypes import Array, DType, StaticShape
from ..support.sizes import MIB, round_up
from ..support.system.pages import advise_page_size, map_anonymous, release_pages

_HUGE_PAGE = 2 * MIB
_CACHE_LINE = 64
_NO_BYTES = ctypes.c_char * 0


def allocate(size: int, huge_pages: bool = True, overcommit: bool = False) -> Array:
    """A zeroed byte array, whose pages take no memory until they are touched.

    With `overcommit` it may be larger than the machine's memory.
    """
    mapping, start = _map(size, huge_pages, overcommit)
    return np.frombuffer(mapping, np.uint8, size, start)


def discard(allocation: Array) -> None:
    """Releases the pages of an array from `allocate`, which then holds zeros again."""
    release_pages(address_of(allocation), round_up(allocation.nbytes, mmap.PAGESIZE))


def advise_huge_pages(array: Array, is_wanted: bool) -> None:
    """Says whether those pages of a mapped array that are not yet touched should be huge."""
    advise_page_size(address_of(array), array.nbytes, is_wanted)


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
        if span >= mmap.PAGESIZE:
            weakref.finalize(part, _release_part, mapping, start, span).atexit = False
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
        mapping = map_anonymous(size + alignment, overcommit)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size} bytes") from None
    address = address_of(np.frombuffer(mapping, np.uint8))
    start = -address % alignment
    # Where huge pages are the default, one that is used in part would be resident as a whole.
    advise_page_size(address, round_up(len(mapping), mmap.PAGESIZE), is_huge=False)
    if huge_pages and size >= _HUGE_PAGE:
        # Weights stream through the TLB, and huge pages also spread evenly over the cache.
        advise_page_size(address + start, size // _HUGE_PAGE * _HUGE_PAGE, is_huge=True)
    return mapping, start


def _release_part(mapping: mmap.mmap, start: int, size: int) -> None:
    address = address_of(np.frombuffer(mapping, np.uint8)) + start
    # Otherwise the system would fill the hole again, to make a huge page.
    advise_page_size(address, size, is_huge=False)
    release_pages(address, size)
