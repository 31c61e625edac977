"""Calls functions in a new interpreter, all of whose memory is given back when it exits.

It is no fork, and it never imports the caller's main module, so neither a notebook nor a script
without a main guard needs to take care.
"""

import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NoReturn, Protocol, TypeVar

from ..protocol.announcements import Announcement, receiving
from ..support.errors import BudgetError, ChildStopped, CompilerWarning, Error
from ..support.files.descriptors import new_pipe
from ..support.messages import reason
from ..support.progress import listening, report
from ..support.system.memory import release_memory, resident_bytes

_T = TypeVar("_T")

_BOOTSTRAP = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = sys.argv[2:]
sys.modules["scipy"] = None
from {__name__} import serve
serve(int(sys.argv[1]))
"""
"""The child's program. It hides SciPy, whose linear algebra Numba would load and never use."""

_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}

_WATCH_SECONDS = 0.005
"""The time between two looks at a child's memory, in which the passes add well under a MiB."""

_HEAD_BYTES = 8
"""The head of a message: its length and, on the way to the parent, a bit that marks an answer."""

_UNPICKLED = 8
"""The multiple of its pickle's bytes that an answer may take."""


class Companion(Protocol):
    """Work that goes on beside a child's call, in the memory that the child leaves of its limit."""

    def take(self, announcement: Announcement) -> None: ...

    def attend(self, free: int) -> None:
        """Called often. Afterwards the companion needs no more than `free` bytes."""


class Child:
    """An interpreter that answers calls in turn, until it is closed or its parent ends."""

    def __init__(self, descriptors: Sequence[int] = ()):
        """Starts the child, which inherits `descriptors` under the same numbers."""
        release_memory()
        self.companion: Companion | None = None
        self._answers, to_answer = new_pipe()
        try:
            self._process = _start(to_answer, descriptors)
        except BaseException:
            os.close(self._answers)
            raise
        finally:
            os.close(to_answer)
        self.close = weakref.finalize(self, _end, self._process, self._answers, os.getpid())

    @property
    def is_open(self) -> bool:
        return self.close.alive

    @property
    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid)

    def fileno(self) -> int:
        """The descriptor that is readable when the child has something to say."""
        return self._answers

    def call(self, call: Callable[[], _T], limit: int | None = None, room: int = 0) -> _T:
        """The result of a call that can be pickled. What it raises or warns of, this method does.

        If the child grows to `limit` bytes, it is killed and `ChildStopped` is raised. It stays for
        further calls only if it and its answer fit in `room` bytes.
        """
        self.send(call)
        return self.receive(limit, room)

    def send(self, call: Callable[[], object]) -> None:
        assert self._process.stdin is not None
        message = pickle.dumps(call)
        with suppress(BrokenPipeError):
            self._process.stdin.writelines([len(message).to_bytes(_HEAD_BYTES), message])
            self._process.stdin.flush()

    def receive(self, limit: int | None = None, room: int = 0) -> Any:
        """The answer to the call that was sent, as `call` gives it."""
        try:
            while not (head := int.from_bytes(self._read(_HEAD_BYTES, limit))) & 1:
                news: str | Announcement = pickle.loads(self._read(head >> 1, limit))
                if isinstance(news, str):
                    report(news)
                elif self.companion:
                    self.companion.take(news)
            answer = self._read(head >> 1, limit)
        except BaseException:
            self.close()
            raise
        if self.resident_bytes + _UNPICKLED * len(answer) >= room:
            self.close()
        if self.companion and limit is not None:
            taken = self.resident_bytes if self.is_open else 0
            self.companion.attend(limit - taken - _UNPICKLED * len(answer))
        result, error, cautions = pickle.loads(answer)
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        if error is not None:
            raise error
        return result

    def _read(self, size: int, limit: int | None) -> bytearray:
        """So many bytes from the child, which count towards its limit."""
        data = bytearray()
        with selectors.PollSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            while len(data) < size:
                if limit is not None:
                    self._watch(limit - self.resident_bytes - len(data))
                if selector.select(None if limit is None else _WATCH_SECONDS):
                    if not (part := os.read(self._answers, min(size - len(data), 1 << 16))):
                        raise _death(self._process.wait())
                    data += part
        return data

    def _watch(self, free: int) -> None:
        if self.companion:
            self.companion.attend(free)
        if free <= 0:
            raise ChildStopped(
                "the budget is too small: the compiler was stopped before it passed it; "
                "`abele plan` without --memory names the smallest budget that works"
            )


def call_in_child(
    call: Callable[[], _T], descriptors: Sequence[int] = (), limit: int | None = None
) -> _T:
    """`Child.call` in a child of its own, which is gone when this returns."""
    with closing(Child(descriptors)) as child:
        return child.call(call, limit)


def _end(process: "subprocess.Popen[bytes]", answers: int, parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
    os.close(answers)
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.close()


def _start(to_answer: int, descriptors: Sequence[int]) -> "subprocess.Popen[bytes]":
    # The last entry finds this package if the caller found it in a folder that it has since left.
    path = [*map(str, sys.path), str(Path(__file__).parents[2])]
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, str(to_answer), *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[to_answer, *descriptors],
            env=os.environ | _ENVIRONMENT,
        )
    except (OSError, TypeError) as error:
        raise Error(
            f"cannot start {sys.executable!r} to compile inside the budget: {reason(error)}"
        ) from None


def _death(code: int) -> BaseException:
    if code == -signal.SIGINT:
        return KeyboardInterrupt()
    if code == -signal.SIGKILL:
        return BudgetError("the compiler's process was killed, most likely for lack of memory")
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return Error(f"the compiler's process ended without an answer ({cause})")


def serve(to_answer: int) -> NoReturn:
    """The child's side of `Child`."""
    calls = SimpleQueue[Callable[[], object]]()
    threading.Thread(target=_take_calls, args=[calls], daemon=True).start()
    with open(to_answer, "wb") as pipe:

        def tell(news: str | Announcement) -> None:
            _write(pipe, pickle.dumps(news), is_answer=False)

        while True:
            with listening(tell), receiving(tell):
                answer = pickle.dumps(_outcome(calls.get()))
            _write(pipe, answer, is_answer=True)


def _outcome(call: Callable[[], object]) -> tuple[object, BaseException | None, list[Warning]]:
    result = error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = call()
        except (Error, OSError) as raised:
            error = raised
        except MemoryError as raised:
            error = MemoryError(reason(raised))
        except Exception:
            error = RuntimeError(f"the compiler's process failed:\n{traceback.format_exc()}")
    return result, error, [_plain(caution.message) for caution in caught]


def _write(pipe: IO[bytes], message: bytes, is_answer: bool) -> None:
    try:
        pipe.writelines([(len(message) << 1 | is_answer).to_bytes(_HEAD_BYTES), message])
        pipe.flush()
    except BrokenPipeError:
        os._exit(1)


def _plain(warning: Warning | str) -> Warning:
    """The warning without the op that it may carry, or a class that the parent would import."""
    return (CompilerWarning if isinstance(warning, CompilerWarning) else UserWarning)(str(warning))


def _take_calls(calls: "SimpleQueue[Callable[[], object]]") -> NoReturn:
    """Reads the parent's calls, and ends the process at once when the parent is gone."""
    while size := int.from_bytes(sys.stdin.buffer.read(_HEAD_BYTES)):
        calls.put(partial(_unpickle_and_call, sys.stdin.buffer.read(size)))
    os._exit(1)


def _unpickle_and_call(pickled: bytes) -> object:
    return pickle.loads(pickled)()
