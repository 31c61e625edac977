"""The children that compile kernels: beside the passes while there is room, and then alone."""

import selectors
import sys
from collections.abc import Sequence
from functools import partial

from ..protocol.announcements import Announcement
from ..protocol.options import Options
from ..protocol.reserves import CHILD, KERNELS_UNTIL, kernel_workers
from ..support.errors import Error
from .child import Child
from .isolation import compile_kernel_in_child, report_kernels


class KernelPool:
    """A pool of children with a queue of pickled kernel jobs.

    Numba grows with each kernel, so a new child takes the place of one that has grown.
    """

    def __init__(self, options: Options):
        self._options, self._until = options, KERNELS_UNTIL
        self._most_beside = 0
        """The most children that may work beside the compiler, which has a core of its own."""
        self._left: list[bytes] = []
        self._codes: dict[bytes, dict[str, bytes]] = {}
        self._idle: list[Child] = []
        self._busy: dict[Child, bytes] = {}

    def take(self, announcement: Announcement) -> None:
        """Queues the jobs of a compiler that is still at work."""
        self._most_beside = kernel_workers(self._options, announcement.expected, sys.maxsize) - 1
        self._queue(announcement.jobs)

    def attend(self, free: int) -> None:
        """Goes on with the queue, within the bytes and the cores that the compiler leaves."""
        while self._size > max(free, 0):
            self._dismiss_one()
        try:
            self._collect(timeout=0)
            while self._left and len(self._busy) < self._most_beside:
                # One more child gets ready to take over the compiler's core.
                is_short = len(self._idle) + len(self._busy) <= self._most_beside
                if is_short and self._size + CHILD <= free:
                    self._give(Child())
                elif self._idle and self._size - self._idle[-1].resident_bytes + CHILD <= free:
                    self._give(self._idle.pop())
                else:
                    break
        except (Error, OSError, MemoryError, RuntimeError):
            # The failure is not the compiler's. `finish` meets it again, if it lasts.
            self.close()
            self._left.clear()

    def unfinished(self, jobs: Sequence[bytes]) -> list[bytes]:
        return [job for job in jobs if job not in self._codes]

    def finish(self, jobs: Sequence[bytes], workers: int = 1, taken: int = 0) -> dict[str, bytes]:
        """The object code of the jobs by symbol, from so many children at a time.

        `taken` is what loaded programs have of a child's reserve.
        """
        self._until = KERNELS_UNTIL - taken
        self._queue(jobs)
        while left := self.unfinished(jobs):
            report_kernels(len(jobs) - len(left), len(jobs))
            # More idle children fit beside the passes than there is room for at work.
            while self._idle and len(self._idle) + len(self._busy) > workers:
                self._dismiss_one()
            while self._left and len(self._busy) < workers:
                self._give(self._idle.pop() if self._idle else Child())
            self._collect(timeout=None)
        return {symbol: code for job in jobs for symbol, code in self._codes[job].items()}

    def close(self) -> None:
        while self._idle or self._busy:
            self._dismiss_one()

    @property
    def _size(self) -> int:
        """The bytes that the children may come to without a further job."""
        return CHILD * len(self._busy) + sum(child.resident_bytes for child in self._idle)

    def _queue(self, jobs: Sequence[bytes]) -> None:
        # The longest go first, so that the children end together.
        self._left = sorted({*self.unfinished(jobs)} - {*self._busy.values()}, key=len)

    def _give(self, child: Child) -> None:
        self._busy[child] = job = self._left.pop()
        child.send(partial(compile_kernel_in_child, job, self._until))

    def _collect(self, timeout: float | None) -> None:
        """Takes the answers that are there, or that come within the timeout."""
        with selectors.PollSelector() as selector:
            for child in self._busy:
                selector.register(child, selectors.EVENT_READ, child)
            ready: list[Child] = [key.data for key, _ in selector.select(timeout)]
        for child in ready:
            self._codes[self._busy[child]], has_room = child.receive(room=sys.maxsize)
            del self._busy[child]
            if has_room:
                self._idle.append(child)
            else:
                child.close()

    def _dismiss_one(self) -> None:
        if self._idle:
            self._idle.pop().close()
        else:
            child, job = self._busy.popitem()
            child.close()
            self._left.append(job)
