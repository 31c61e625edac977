"""The threads that run vertices."""

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread, get_ident, main_thread

import numpy as np

from ..support.dtypes import Array
from ..support.files.descriptors import new_pipe
from . import native
from .abi import WORDS_PER_LINE, WORKSPACE_BYTES, Control
from .executable import Driver
from .memory import address_of, allocate
from .signal_poll import CANCELLATION, SignalPoll

_ACTIVE, _INTERRUPTED = int(Control.ACTIVE), int(Control.INTERRUPTED)
"""Plain indices. Looking up an enum's member takes time, and may let a signal handler raise."""


class Workers:
    """A thread pool in which the calling thread leads, and `threads - 1` others follow.

    Followers live in native code. They sleep on a pipe until a run's first step of several
    vertices, and then spin until its end. The leader never waits for one that has claimed nothing,
    so a late or missing one costs only speed.
    """

    def __init__(self, threads: int, driver: Driver):
        lead, follow, drain = native.load([driver.lead, driver.follow, driver.drain])
        self._lead = native.as_callable(lead, 8)
        self.control = allocate(8 * (Control.QUEUES + threads * WORDS_PER_LINE)).view(np.int64)
        self.poll, self._main_thread = SignalPoll(self.control), main_thread().ident
        self._workspace = allocate(WORKSPACE_BYTES)
        self._addresses = address_of(self.control), address_of(self._workspace)
        pipe = new_pipe()
        os.set_blocking(pipe[1], False)
        self.control[[Control.WAKE_FD, Control.ALARM_FD]] = pipe
        self.control[[Control.THREADS, Control.DRAIN]] = threads, drain
        followers = [
            Thread(
                target=_follow,
                args=(native.as_callable(follow, 3), self.control, number),
                name=f"abele-worker-{number}",
                daemon=True,
            )
            for number in range(1, threads)
        ]
        self.close = weakref.finalize(self, _shut_down, os.getpid(), self.control, followers, pipe)
        for follower in followers:
            with suppress(RuntimeError):  # The system has no more threads to give.
                follower.start()

    def run(
        self,
        table: int,
        start: int,
        registers: int,
        arguments: int,
        seconds: int,
        is_interruptible: bool,
    ) -> int:
        """Walks a step table, and returns the number of the step that failed, or `NO_FAILURE`.

        If it is interruptible, signal handlers and `CANCELLATION` run meanwhile, and what one
        raises ends the walk.
        """
        if self.control[_INTERRUPTED]:
            self.poll = SignalPoll(self.control)
        may_be_ended = get_ident() == self._main_thread or CANCELLATION.get()
        poll = self.poll.address if is_interruptible and may_be_ended else 0
        try:
            return self._lead(*self._addresses, table, start, registers, arguments, seconds, poll)
        finally:
            self.control[_ACTIVE] = 0
            if self.poll.raised:
                raise self.poll.raised.pop()


def _follow(follow: Callable[..., int], control: Array, number: int) -> None:
    workspace = allocate(WORKSPACE_BYTES)
    follow(address_of(control), address_of(workspace), number)


def _shut_down(
    process: int, control: Array, followers: Sequence[Thread], pipe: tuple[int, int]
) -> None:
    # A forked child has the pipe, but the threads that sleep on it are its parent's.
    if process == os.getpid():
        control[Control.CLOSING] = 1
        with suppress(BlockingIOError):
            os.write(pipe[1], bytes(len(followers)))
        for follower in followers:
            if follower.is_alive():
                follower.join()
    for descriptor in pipe:
        os.close(descriptor)
