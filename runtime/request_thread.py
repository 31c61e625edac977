"""A thread that serves the driver's requests, in their order, while the workers compute."""

import os
import socket
import struct
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Thread

import numpy as np

from ..support.files.descriptors import duplicate, new_pipe
from ..support.interrupts import handlers_deferred
from ..support.system.cpu import shorten_time_slice
from .abi import HAS_SEQUEL, POLL_SECONDS, Answer, Channel
from .memory import address_of

Handler = Callable[[Sequence[int]], None]
"""A function that serves a request, given its five words. The first is never negative."""

_REQUEST = struct.Struct("5q")
_SHUTDOWN = _REQUEST.pack(-1, 0, 0, 0, 0)


@dataclass
class _Work:
    """The state that the thread shares with its owner. It must not keep the owner alive."""

    handler: Handler | None = None
    error: BaseException | None = None


class RequestThread:
    """A thread that serves transfers or collectives for the native driver.

    The driver writes requests to a pipe, and reads an answer byte for each from a socket.
    """

    def __init__(self, name: str):
        self._process, self._work = os.getpid(), _Work()
        (requests, to_ask), (self._answers, to_answer) = new_pipe(), _timed_pipe()
        self._channel = np.zeros(len(Channel), np.int64)
        self._channel[[Channel.REQUESTS_FD, Channel.ANSWERS_FD]] = to_ask, self._answers
        arguments = requests, to_answer, self._work
        thread = Thread(target=_serve, args=arguments, name=name, daemon=True)
        thread.start()
        descriptors = to_ask, requests, self._answers, to_answer
        self.close = weakref.finalize(self, _shut_down, self._process, thread, descriptors)

    @contextmanager
    def serving(self, handler: Handler) -> Generator[int]:
        """Serves requests with `handler` during the block, which gets the channel's address.

        On exit it waits for the outstanding requests, and raises the handler's error if any.
        """
        self._work.handler, self._work.error = handler, None
        try:
            yield address_of(self._channel)
        finally:
            # The answers in a forked child's socket are its parent's.
            if self._channel[Channel.OUTSTANDING] and self._process == os.getpid():
                self._await_answers()
            error, self._work.handler, self._work.error = self._work.error, None, None
            if error is not None:
                raise error

    def _await_answers(self) -> None:
        # Until then the thread may write to memory that the caller is about to free.
        with handlers_deferred():
            while self._channel[Channel.OUTSTANDING]:
                with suppress(BlockingIOError):
                    self._channel[Channel.OUTSTANDING] -= len(os.read(self._answers, 1))
            self._channel[Channel.CONTINUED] = 0


def _timed_pipe() -> tuple[int, int]:
    """The ends of a stream whose reads time out, so that a waiting driver can look for signals."""
    reading, writing = socket.socketpair()
    with reading, writing:
        # A default timeout of the application's would have made them non-blocking.
        reading.setblocking(True)
        writing.setblocking(True)
        timeout = struct.pack("2l", 0, int(POLL_SECONDS * 1e6))
        reading.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
        return duplicate(reading.fileno()), duplicate(writing.fileno())


def _serve(requests: int, answers: int, work: _Work) -> None:
    # Workers hold every core, and the device is idle while this thread waits for one.
    shorten_time_slice()
    while (request := os.read(requests, _REQUEST.size)) != _SHUTDOWN:
        first, *others = _REQUEST.unpack(request)
        answer = Answer.CONTINUED if first & HAS_SEQUEL else Answer(0)
        try:
            # After a failure nothing more is stored: it could stem from a load that did not happen.
            if work.error is None and work.handler is not None:
                work.handler((first & ~HAS_SEQUEL, *others))
        except BaseException as error:  # The driver is waiting, and must get its answer.
            work.error = error
        os.write(answers, bytes([answer if work.error is None else answer | Answer.FAILED]))


def _shut_down(process: int, thread: Thread, descriptors: Sequence[int]) -> None:
    if process == os.getpid():
        os.write(descriptors[0], _SHUTDOWN)
        thread.join()
    for descriptor in descriptors:
        os.close(descriptor)
