"""Calls a function in a new interpreter, all of whose memory is given back when it exits.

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
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, TypeVar

from ..runtime.process_memory import release_memory, resident_bytes
from ..support.errors import BudgetError, ChildStopped, CompilerWarning, Error
from ..support.files.descriptors import new_pipe
from ..support.messages import reason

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


def call_in_child(
    call: Callable[[], _T], descriptors: Sequence[int] = (), limit: int | None = None
) -> _T:
    """The result of a call that can be pickled. What it raises or warns of, this function does.

    The child inherits `descriptors`, under the same numbers. If it grows to `limit` bytes, it is
    killed and `ChildStopped` is raised.
    """
    request = pickle.dumps(call)
    release_memory()
    answers, to_answer = new_pipe()
    with open(answers, "rb", buffering=0) as pipe:
        try:
            child = _start(to_answer, descriptors)
        finally:
            os.close(to_answer)
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(request)
                child.stdin.flush()
            answer = _receive(pipe, child.pid, limit)
            if code := child.wait():
                raise _death(code)
        finally:
            child.kill()
            child.wait()
            with suppress(BrokenPipeError):
                child.stdin.close()
    # Only when the child is gone, since an answer takes several times the bytes of its pickle.
    try:
        result, error, cautions = pickle.loads(answer)
    except (EOFError, pickle.UnpicklingError):
        raise _death(code) from None
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    if error is not None:
        raise error
    return result


def _receive(pipe: IO[bytes], child: int, limit: int | None) -> bytearray:
    """All that the child writes, which counts towards its limit."""
    answer = bytearray()
    with selectors.PollSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while limit is None or resident_bytes(child) + len(answer) < limit:
            if selector.select(None if limit is None else _WATCH_SECONDS):
                if not (part := pipe.read(1 << 16)):
                    return answer
                answer += part
    raise ChildStopped(
        "the budget is too small: the compiler was stopped before it passed it; `abele plan` "
        "without --memory names the smallest budget that works"
    )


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
    """The child's side of `call_in_child`."""
    result = error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            call = pickle.load(sys.stdin.buffer)
            threading.Thread(target=_exit_with_parent, daemon=True).start()
            result = call()
        except (Error, OSError) as raised:
            error = raised
        except MemoryError as raised:
            error = MemoryError(reason(raised))
        except Exception:
            error = RuntimeError(f"the compiler's process failed:\n{traceback.format_exc()}")
    with open(to_answer, "wb") as pipe:
        pickle.dump((result, error, [_plain(caution.message) for caution in caught]), pipe)
    os._exit(0)


def _plain(warning: Warning | str) -> Warning:
    """The warning without the op that it may carry, or a class that the parent would import."""
    return (CompilerWarning if isinstance(warning, CompilerWarning) else UserWarning)(str(warning))


def _exit_with_parent() -> NoReturn:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
