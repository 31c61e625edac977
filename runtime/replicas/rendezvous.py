"""The rendezvous that keeps replicas in step.

Whatever they do together starts with a round of it: a small all-reduce that says what each is
doing, and whether it has failed. So a failure, an exit or a different call is an error on all of
them and never a hang, and the communicator stays fit for use. MPI's own waits spin, so ours poll
and sleep.
"""

import atexit
import json
import sys
import time
import zlib
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from math import inf
from threading import RLock

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from ...support import errors
from ...support.dtypes import INT64
from ...support.errors import Error
from ...support.interrupts import Terminated
from ..forks import after_fork

_SPIN_SECONDS = 2e-4
_LONGEST_SLEEP = 2e-3
_FAILURE_TIMEOUT = 4
"""The seconds for which a replica that has failed waits for the others to hear of it."""

_ROOT_TIMEOUT = 0.5
"""The seconds for which replica 0 waits in an optional round, which the others may never enter."""

_REPORT_BYTES = 8192
_EXITING = "exiting"


def wait(request: MPI.Request, timeout: float = inf) -> bool:
    """Polls an MPI request, with backoff. Returns whether it completed within `timeout` seconds."""
    start = time.perf_counter()
    while not request.Test():
        if (waited := time.perf_counter() - start) > timeout:
            return False
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 8, _LONGEST_SLEEP))
    return True


class _Word(IntEnum):
    """The words that a replica contributes to a round, which leaves everyone the maximum of each.

    The maximum of a negated word gives the minimum.
    """

    PURPOSE = 0
    NEGATED_PURPOSE = 1
    HAS_FAILURE = 2
    IS_OPTIONAL = 3
    ANNOUNCED = 4
    """Replica 0's purpose, if that replica marks the round optional."""

    NEGATED_SIZE = 5


class _Round:
    """One replica's part in one round of the rendezvous. It holds the buffers while MPI uses them.

    If any replica marks the round optional, those that did not repeat theirs.
    """

    def __init__(
        self,
        purpose: str,
        error: BaseException | None = None,
        is_optional: bool = False,
        size: int = 0,
    ):
        self.purpose, self.error, self.is_optional = purpose, error, is_optional
        self._size = size
        self.code = 1 + zlib.crc32(ascii(purpose).encode())
        self.request: MPI.Request | None = None
        self.words = np.zeros(len(_Word), INT64)
        self.reports = np.zeros((0, _REPORT_BYTES), np.uint8)

    def start(self, world: MPI.Intracomm) -> MPI.Request:
        announced = self.code if self.is_optional and world.rank == 0 else 0
        flags = self.error is not None, self.is_optional
        self.words[:] = self.code, -self.code, *flags, announced, -self._size
        return world.Iallreduce(MPI.IN_PLACE, self.words, MPI.MAX)

    @property
    def is_agreed(self) -> bool:
        """Whether all replicas gave the same purpose, and none has failed."""
        is_alike = self.words[_Word.PURPOSE] == -self.words[_Word.NEGATED_PURPOSE]
        return is_alike and not self.words[_Word.HAS_FAILURE]


class Rendezvous:
    """One replica's end of the rendezvous, with its queue of pending rounds.

    The thread that holds `lock` may go on to use the communicator.
    """

    def __init__(self, world: MPI.Intracomm):
        self._world, self.lock, self._is_forked = world, RLock(), False
        after_fork(self, Rendezvous._leave_parent)
        self._pending: deque[_Round] = deque()
        self._shared_error: BaseException | None = None
        self.is_abandoning = False
        atexit.register(self._at_exit)

    @contextmanager
    def together(self) -> Generator[None]:
        """A block whose error is reported to the other replicas before it is raised here."""
        try:
            yield
        except BaseException as error:
            is_news = not (self._is_shared(error) or isinstance(error, SystemExit | GeneratorExit))
            if is_news and not self._why_unusable():
                with self.lock:
                    self._shared_error = error
                    # Staggered, so that one of several that have failed is the first to give up.
                    timeout = _FAILURE_TIMEOUT * (1 + self._world.rank / self._world.size / 2)
                    self.is_abandoning = not self._wait_for(_Round("failing", error), timeout)
            raise

    def wait_for_root(self, purpose: str) -> None:
        """Enters optional rounds until replica 0 has announced `purpose` or gone past it.

        Replica 0 enters one such round, and does not wait long for it to end.
        """
        if refusal := self._why_unusable():
            raise Error(refusal)
        with self.lock:
            round_ = _Round(purpose, is_optional=True)
            if self._world.rank == 0:
                # Started at once, since the others may need it before this one is back.
                if all(earlier.is_optional for earlier in self._pending):
                    round_.request = round_.start(self._world)
                self._wait_for(round_, _ROOT_TIMEOUT)
                return
            while self._wait_for(round_) and round_.words[_Word.ANNOUNCED] not in (0, round_.code):
                round_ = _Round(purpose, is_optional=True)
            if round_.words[_Word.HAS_FAILURE]:
                self.synchronize(purpose)

    def synchronize(self, purpose: str, size: int = 0) -> int:
        """Waits for all replicas, and returns the least of their sizes.

        If one has failed or gives another purpose, all raise an error that says so.
        """
        if refusal := self._why_unusable():
            raise Error(refusal)
        round_ = _Round(purpose, size=size)
        self._wait_for(round_)
        if not round_.is_agreed:
            self._shared_error = _error_from([json.loads(row.tobytes()) for row in round_.reports])
            raise self._shared_error
        return -int(round_.words[_Word.NEGATED_SIZE])

    def _why_unusable(self) -> str | None:
        """The reason why this process must make no call of MPI, if there is one."""
        if self._is_forked:
            return "a forked process cannot speak for its parent's replica"
        return "MPI has been finalized, and the replicas need it" if MPI.Is_finalized() else None

    def _leave_parent(self) -> None:
        self.lock, self._is_forked = RLock(), True

    def _wait_for(self, round_: _Round, timeout: float = inf) -> bool:
        """Queues a round, and drives the pending rounds in order until that one has ended.

        Returns False on a timeout. The round then stays pending, and ends ahead of the next one.
        """
        self._pending.append(round_)
        while self._pending:
            oldest = self._pending[0]
            if oldest.request is None:
                oldest.request = oldest.start(self._world)
            if not wait(oldest.request, timeout):
                return False
            if oldest.words[_Word.IS_OPTIONAL] and not oldest.is_optional:
                oldest.request = None
            elif oldest.is_optional or oldest.is_agreed or oldest.reports.size:
                self._pending.popleft()
            else:
                oldest.reports = np.zeros((self._world.size, _REPORT_BYTES), np.uint8)
                oldest.reports[self._world.rank] = np.frombuffer(_report(oldest), np.uint8)
                oldest.request = self._world.Iallgather(MPI.IN_PLACE, oldest.reports)
        self.is_abandoning = False
        return True

    def _is_shared(self, error: BaseException | None) -> bool:
        """Whether the other replicas know of the error, or of the one that it rewords."""
        while error is not None and error is not self._shared_error and error.__suppress_context__:
            error = error.__context__
        return error is not None and error is self._shared_error

    def _at_exit(self) -> None:
        """Tells the other replicas that this one is exiting, or aborts the job after a failure.

        Otherwise MPI would wait at exit for replicas that are themselves waiting for this one.
        """
        if self._why_unusable():
            return
        if self.is_abandoning or hasattr(sys, "last_value"):
            set_abort_status(1)
            return
        while True:
            with suppress(Error, MemoryError, KeyboardInterrupt):
                self.synchronize(_EXITING)
                return


def _report(round_: _Round) -> bytes:
    """A replica's purpose and error, as JSON of a fixed size for an all-gather."""
    error = round_.error
    fields = [round_.purpose, error and type(error).__name__, str(error)[: _REPORT_BYTES // 16]]
    return json.dumps(fields).encode().ljust(_REPORT_BYTES)


def _error_from(reports: Sequence[Sequence[str]]) -> BaseException:
    """The error that every replica raises after a round that was not agreed."""
    for rank, (_, name, text) in enumerate(reports):
        if name == KeyboardInterrupt.__name__:
            return KeyboardInterrupt()
        if name == Terminated.__name__:
            return Terminated(text)
        if name == MemoryError.__name__:
            return MemoryError(f"replica {rank}: {text}")
        if name:
            kind = getattr(errors, name, None)
            if isinstance(kind, type) and issubclass(kind, Error) and "__init__" not in vars(kind):
                return kind(f"replica {rank}: {text}")
            return Error(f"replica {rank}: {name}: {text}")
    purposes = [report[0] for report in reports]
    if _EXITING in purposes:
        return Error(f"replica {purposes.index(_EXITING)} has exited while the others need it")
    rank = next(rank for rank, purpose in enumerate(purposes) if purpose != purposes[0])
    return Error(
        f"the replicas are out of step: replica 0 is {purposes[0]}, and replica {rank} is "
        f"{purposes[rank]}; make the same calls on all of them, with batches of like shapes"
    )
