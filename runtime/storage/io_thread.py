"""The IO thread's handler: loads, stores and lookups in remote tensors."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from ...support.dtypes import Array
from ..abi import TransferKind
from ..memory import bytes_at
from .disk import BLOCK, Extent
from .transaction import GuardedExtent

_CHUNK_BYTES = 16 << 20
"""The most bytes of a transfer for which an interrupted run still has to wait."""

_INDICES_AT_ONCE = 1 << 13
"""The most indices that a lookup sorts together, which takes memory that no plan counts."""


def handle(
    extents: Sequence[Extent],
    guarded: Mapping[int, GuardedExtent],
    staging: Array,
    is_interrupted: Callable[[], bool],
    request: Sequence[int],
) -> None:
    """Serves one request of the driver, whose words `TransferKind` describes."""
    number, where, address, size, kind = request
    if (guard := guarded.get(number)) is None:
        extent = extents[number]
    elif kind == TransferKind.STORE:
        extent = guard.to_store(where, size)
    else:
        extent = guard.to_load(where, size) if kind == TransferKind.LOAD else guard.to_load()
    if kind == TransferKind.LOOKUP:
        indices = bytes_at(where, 8 * size).view(np.int64)
        for start in range(0, size, _INDICES_AT_ONCE):
            to = address + start * extent.row_bytes
            _look_up(extent, indices[start : start + _INDICES_AT_ONCE], to, staging, is_interrupted)
        return
    memory, is_store = bytes_at(address, size), kind == TransferKind.STORE
    for start in range(0, size, _CHUNK_BYTES):
        if is_interrupted():
            return
        chunk = memory[start : start + _CHUNK_BYTES]
        extent.file.transfer(extent.offset + where + start, chunk, is_store, staging)


def _look_up(
    table: Extent, indices: Array, address: int, staging: Array, is_interrupted: Callable[[], bool]
) -> None:
    """Gathers entries of a table on disk to `address`.

    Each entry is read once, and entries that lie close together are read in one transfer.
    """
    size = table.row_bytes
    if not size or not indices.size:
        return
    entries = bytes_at(address, indices.size * size).reshape(-1, size)
    indices = indices % table.shape[0]
    order = np.argsort(indices)
    wanted = indices[order]
    landing, staging = np.split(staging, 2)
    room = max(landing.size // size, 1)
    is_apart = (np.diff(wanted) * size > size + BLOCK) | (np.diff(wanted // room) > 0)
    for start, stop in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(wanted)]):
        if is_interrupted():
            return
        first, last = int(wanted[start]), int(wanted[stop - 1])
        run = entries[order[start]] if first == last else landing[: (last + 1 - first) * size]
        table.file.transfer(table.offset + first * size, run, False, staging)
        for n in range(start + (first == last), stop):
            entries[order[n]] = run.reshape(-1, size)[wanted[n] - first]
