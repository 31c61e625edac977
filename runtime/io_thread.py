"""The thread that carries out transfers while the others compute."""

import ctypes
import os
import struct
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from threading import Thread

import numpy as np

from ..support.dtypes import Array
from .abi import Channel, Request
from .disk import BLOCK, STAGING_BYTES, Extent
from .memory import address_of, allocate

_REQUEST = struct.Struct("5q")

_DISMISSAL = _REQUEST.pack(-1, 0, 0, 0, 0)


@dataclass
class _Work:
    """What the thread shares with its owner. It must not keep the owner alive."""

    extents: Sequence[Extent | Array] = ()
    error: BaseException | None = None


class IoThread:
    """The driver writes requests to one pipe, and reads a byte for each from another."""

    def __init__(self) -> None:
        self.process, self._work = os.getpid(), _Work()
        (requests, to_ask), (self._answers, to_answer) = os.pipe(), os.pipe()
        self.channel = np.zeros(len(Channel), np.int64)
        self.channel[[Channel.REQUESTS_FD, Channel.ANSWERS_FD]] = to_ask, self._answers
        arguments = requests, to_answer, self._work
        thread = Thread(target=_serve, args=arguments, name="abele-io", daemon=True)
        thread.start()
        descriptors = to_ask, requests, self._answers, to_answer
        self.close = weakref.finalize(self, _dismiss, self.process, thread, descriptors)

    def begin(self, extents: Sequence[Extent | Array]) -> None:
        self._work.extents, self._work.error = extents, None

    def finish(self) -> None:
        """Outwaits what a failed run left under way, and raises a transfer's error."""
        while self.channel[Channel.OUTSTANDING]:
            self.channel[Channel.OUTSTANDING] -= len(os.read(self._answers, 1))
        error, self._work.extents, self._work.error = self._work.error, (), None
        if error is not None:
            raise error


def _serve(requests: int, answers: int, work: _Work) -> None:
    staging = allocate(STAGING_BYTES)
    while (request := os.read(requests, _REQUEST.size)) != _DISMISSAL:
        try:
            # After a failure nothing more is stored: it could stem from a load that did not happen.
            if work.error is None:
                number, where, address, size, kind = map(int, _REQUEST.unpack(request))
                if kind == Request.LOOKUP:
                    indices = _bytes_at(where, 8 * size).view(np.int64)
                    _look_up(work.extents[number], indices, address, staging)
                else:
                    memory = _bytes_at(address, size)
                    _transfer(work.extents[number], where, memory, kind == Request.STORE, staging)
        except BaseException as error:  # The driver is waiting, and must get its answer.
            work.error = error
        os.write(answers, b"\0" if work.error is None else b"\1")


def _transfer(
    home: Extent | Array, offset: int, memory: Array, is_store: bool, staging: Array
) -> None:
    if isinstance(home, Extent):
        home.file.transfer(home.offset + offset, memory, is_store, staging)
    else:
        resident = _bytes_at(address_of(home) + offset, memory.size)
        np.copyto(*((resident, memory) if is_store else (memory, resident)))


def _look_up(table: Extent | Array, indices: Array, address: int, staging: Array) -> None:
    """Reads each entry once, and entries that lie close together in one go."""
    size = prod(table.shape[1:]) * table.dtype.itemsize
    if not size or not indices.size:
        return
    entries = _bytes_at(address, indices.size * size).reshape(-1, size)
    indices = indices % table.shape[0]
    order = np.argsort(indices)
    wanted = indices[order]
    landing, staging = np.split(staging, 2)
    room = max(landing.size // size, 1)
    is_apart = (np.diff(wanted) * size > size + BLOCK) | (np.diff(wanted // room) > 0)
    for start, stop in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(wanted)]):
        first, last = int(wanted[start]), int(wanted[stop - 1])
        run = entries[order[start]] if first == last else landing[: (last + 1 - first) * size]
        _transfer(table, first * size, run, False, staging)
        for n in range(start + (first == last), stop):
            entries[order[n]] = run.reshape(-1, size)[wanted[n] - first]


def _bytes_at(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def _dismiss(process: int, thread: Thread, descriptors: Sequence[int]) -> None:
    if process == os.getpid():
        os.write(descriptors[0], _DISMISSAL)
        thread.join()
    for descriptor in descriptors:
        os.close(descriptor)
