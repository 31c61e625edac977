"""The machine: the threads and the memory that a session's programs share."""

import os
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import contextmanager, nullcontext
from threading import RLock
from weakref import WeakSet

import numpy as np

from ..support.conventions.replicas import Peers, ThreadPeers
from ..support.conventions.training import REPLICA
from ..support.dims import Dim
from ..support.dtypes import INT64, Array
from ..support.errors import Error
from ..support.interrupts import handlers_deferred
from ..support.system.cpu import usable_cores
from ..support.system.memory import release_memory, trim_heap
from . import native
from .abi import Control
from .cache import spill_folder
from .executable import Driver, Entry, Executable
from .forks import after_fork, no_fork
from .memory import allocate
from .program import LoadedProgram
from .request_thread import RequestThread
from .requirements import programs_bytes
from .storage.remote import RemoteStorage
from .storage.state import State
from .workers import Workers

_CLOSED = "the session is closed"
_FORKED_IN_USE = "this process was forked while another thread was changing the session's state"
_FORKED_ON_DISK = "the session's state lies in a spill file of the process that forked this one"

_LARGE_BYTES = 64 << 20
"""The size of the variables from which on it pays to release the linker's memory first."""


class Machine:
    """The threads, scratch memory and variables of one session. It runs one program at a time.

    Under a `limit` on the bytes of tensors, the program that runs evicts what others have left in
    memory, as far as it needs the space.
    """

    def __init__(
        self,
        threads: int | None = None,
        bound: Mapping[str, Array] | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
        peers: Peers | None = None,
        check_files: Callable[[str], None] = lambda _: None,
    ):
        """Makes a machine without a limit.

        `bound` has the arrays of bound variables. `check_files` raises if a file that holds
        variables, given by its path, has changed.
        """
        self.threads, self.peers = threads or usable_cores(), peers or ThreadPeers()
        self.limit: int | None = None
        self.runs_nothing = False
        """Whether programs are only linked, and take neither variables nor disk space."""
        self.seed, self.runs = 0, 0
        """The key of the next run's random numbers. A run that raises is not counted, so that its
        repeat, by any program, draws the same."""
        bound = {**(bound or {}), REPLICA: np.array(self.peers.rank, INT64)}
        self._request_threads: dict[str, RequestThread] = {}
        self.lock = RLock()
        storage = RemoteStorage(spill_folder(spill_dir), bound, check_files)
        self._state: State | None = State(storage)
        self._workers: Workers | None = None
        self._scratch, self._has_small_pages = allocate(0), False
        self._programs = WeakSet[LoadedProgram]()
        self._refusal = _CLOSED
        """The reason why there is no state, once there is none."""
        self.is_changing = False
        """Whether a run that changes the state is under way."""
        self.forks = 0
        """The number of forks between the process that made the machine and this one."""
        after_fork(self, Machine._leave_parent)

    def load(self, executable: Executable, changes_state: bool = True) -> LoadedProgram:
        """Loads the kernels and reserves disk space.

        Variables that are not yet in memory are read or computed, but under a limit only once the
        program is to run, so that others can be compiled first.
        """
        with self.reserving(native.LINKER_BYTES + executable.loaded_bytes), no_fork():
            self._programs.add(program := LoadedProgram(self, executable, changes_state))
            if self.limit is not None or program.requirements.variables >= _LARGE_BYTES:
                release_memory()
            if self.limit is None and not self.runs_nothing:
                program.make_resident()
            return program

    def restrict(self, limit: int) -> None:
        """Sets the limit on the bytes of tensors. From then on, reads bypass the page cache."""
        with self.lock:
            self.limit, self.state.bypasses_page_cache = limit, True
            self.state.generation += 1
            release_memory()

    @property
    def resident_bytes(self) -> int:
        with self.lock:
            return self.state.resident_bytes() + self._scratch.size

    @property
    def programs_bytes(self) -> int:
        """The share of the limit that the loaded programs' own records take."""
        with self.lock:
            return programs_bytes(program.executable.loaded_bytes for program in self._programs)

    @contextmanager
    def reserving(self, size: int) -> Generator[None]:
        """Keeps `size` bytes of the limit and the IO buffers free, for other work."""
        with self.lock:
            self.check_idle()
            if self.limit is not None:
                with self.moving_variables():
                    self.evict_for(size)
                self.state.remote.discard_buffers()
            yield

    @contextmanager
    def moving_variables(self) -> Generator[None]:
        """A block that no fork divides. Nor does Ctrl-C, if there are values to lose."""
        with no_fork(), handlers_deferred() if self.state.mutable else nullcontext():
            yield

    def check_idle(self) -> None:
        """Refuses a signal handler's call in the middle of a run. The caller has the lock."""
        if self._workers is not None and self._workers.poll.is_in_handler:
            raise Error(
                "a signal handler cannot use the session whose run it has interrupted; let it set "
                "a flag or raise an exception"
            )

    def evict_for(self, size: int, but: Collection[str] = (), scratch: int = 0) -> None:
        """Evicts variables and scratch memory until `size` bytes fit within the limit.

        `size` includes the variables in `but` and `scratch` bytes of scratch memory, which stay.
        """
        assert self.limit is not None
        spare, state = self.limit - self.programs_bytes - size, self.state
        # Whichever program ran last must check again that its memory fits.
        state.generation += 1
        if self._scratch.size > scratch + max(spare - state.resident_bytes(but), 0):
            self.drop_scratch()
        state.evict(spare, but)
        trim_heap()

    def drop_scratch(self) -> None:
        self._scratch = allocate(0)

    def close(self) -> None:
        with self.lock:
            workers, threads = self._workers, self._request_threads
            self._state, self._workers, self._request_threads = None, None, {}
            self._scratch, self._refusal = allocate(0), _CLOSED
            if workers is not None and workers.poll.is_in_handler:
                # The interrupted run has the threads, which end when it lets go of them.
                workers.poll.stop_run(Error(_CLOSED))
                return
            for thread in filter(None, [workers, *threads.values()]):
                thread.close()

    def abandon(self, cause: str = _FORKED_IN_USE) -> None:
        """Refuses all further work in a forked child, whose copy of the state is not whole."""
        if self._state is not None:
            self._state, self._refusal = None, f"{cause}; open a new session in this process"

    def _leave_parent(self) -> None:
        """Drops the lock, the threads and the disk space that a forked child cannot share."""
        self.lock, self._workers, self._request_threads = RLock(), None, {}
        self.forks += 1
        if self.is_changing:
            self.abandon()
        elif self._state is not None and not self._state.leave_parent():
            self.abandon(_FORKED_ON_DISK)

    @property
    def state(self) -> State:
        if self._state is None:
            raise Error(self._refusal)
        return self._state

    def workers(self, driver: Driver) -> Workers:
        if self._state is None:
            raise Error(self._refusal)
        if self._workers is None:
            self._workers = Workers(self.threads, driver)
        return self._workers

    def is_interrupted(self) -> bool:
        """Whether the run under way is being ended early, so that its transfers are of no use."""
        return (workers := self._workers) is None or bool(workers.control[Control.INTERRUPTED])

    def request_thread(self, name: str) -> RequestThread:
        """The request thread of this name, which starts on first use."""
        if name not in self._request_threads:
            self._request_threads[name] = RequestThread(name)
        return self._request_threads[name]

    def scratch(self, entry: Entry, is_sparse: bool) -> Array:
        """Scratch memory for an entry's frame, valid until the next call.

        It has small pages until a run that is not sparse asks for it.
        """
        size = entry.frame_bytes
        if self._scratch.size < size or (self._has_small_pages and size and not is_sparse):
            self._scratch = allocate(size, not is_sparse, isinstance(entry.open_buffer_bytes, Dim))
            self._has_small_pages = is_sparse
        return self._scratch
