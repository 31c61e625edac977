"""The thread that carries out transfers while the others compute."""

import ctypes
import os
import struct
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Thread

import numpy as np

from ..support.dtypes import Array
from .abi import Channel
from .disk import Extent

_REQUEST = struct.Struct("5q")
"""The number of an extent, a byte offset in it, an address, a size, and whether it is a store."""

_DISMISSAL = _REQUEST.pack(-1, 0, 0, 0, 0)


@dataclass
class _Work:
    """What the thread shares with its owner. It must not keep the owner alive."""

    extents: Sequence[Extent] = ()
    error: BaseException | None = None


class IoThread:
    """The driver writes requests to one pipe, and reads a byte for each from another."""

    def __init__(self, staging: Array) -> None:
        self.process, self._work = os.getpid(), _Work()
        (requests, to_ask), (self._answers, to_answer) = os.pipe(), os.pipe()
        self.channel = np.zeros(len(Channel), np.int64)
        self.channel[[Channel.REQUESTS_FD, Channel.ANSWERS_FD]] = to_ask, self._answers
        arguments = requests, to_answer, self._work, staging
        thread = Thread(target=_serve, args=arguments, name="abele-io", daemon=True)
        thread.start()
        descriptors = to_ask, requests, self._answers, to_answer
        self.close = weakref.finalize(self, _dismiss, self.process, thread, descriptors)

    def begin(self, extents: Sequence[Extent]) -> None:
        self._work.extents, self._work.error = extents, None

    def finish(self) -> None:
        """Outwaits what a failed run left under way, and raises a transfer's error."""
        while self.channel[Channel.OUTSTANDING]:
            self.channel[Channel.OUTSTANDING] -= len(os.read(self._answers, 1))
        error, self._work.extents, self._work.error = self._work.error, (), None
        if error is not None:
            raise error


def _serve(requests: int, answers: int, work: _Work, staging: Array) -> None:
    while (request := os.read(requests, _REQUEST.size)) != _DISMISSAL:
        try:
            # After a failure nothing more is stored: it could stem from a load that did not happen.
            if work.error is None:
                number, offset, address, size, is_store = map(int, _REQUEST.unpack(request))
                _transfer(work.extents[number], offset, _bytes_at(address, size), is_store, staging)
        except BaseException as error:  # The driver is waiting, and must get its answer.
            work.error = error
        os.write(answers, b"\0" if work.error is None else b"\1")


def _transfer(extent: Extent, offset: int, memory: Array, is_store: int, staging: Array) -> None:
    extent.file.transfer(extent.offset + offset, memory, bool(is_store), staging)


def _bytes_at(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def _dismiss(process: int, thread: Thread, descriptors: Sequence[int]) -> None:
    if process == os.getpid():
        os.write(descriptors[0], _DISMISSAL)
        thread.join()
    for descriptor in descriptors:
        os.close(descriptor)
