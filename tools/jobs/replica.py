"""Runs a command as one of the replicas, so that the job prints each message once."""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from threading import Thread

from ...runtime.replicas import ALONE, join
from ...support.interrupts import TERMINATION_SIGNALS
from ...support.jobs import launched_job
from ..terminal import exit_code_of
from .launcher import SOCKET_VARIABLE


class _Launcher:
    """A replica's connection to its launcher. The replica exits if the launcher does."""

    def __init__(self, address: str):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        _, descriptors, *_ = socket.recv_fds(self._socket, 1, 2)
        for target, descriptor in enumerate(descriptors, 1):
            os.dup2(descriptor, target)
            os.close(descriptor)
        with self._socket.makefile("rb") as lines:
            self.arguments: list[str] = json.loads(lines.readline())
        self.send(job.rank if (job := launched_job()) else 0, os.getpid())
        Thread(target=self._watch, name="abele-launcher", daemon=True).start()

    def send(self, *fields: object) -> None:
        self._socket.sendall(json.dumps(fields).encode() + b"\n")

    def _watch(self) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        os._exit(1)


def run_replica(command: Callable[[Sequence[str]], None], arguments: Sequence[str]) -> int:
    """Runs `command` as this process's replica, and returns the exit code.

    Only replica 0 prints, unless another has failed and could not tell it in time.
    """
    address = os.environ.pop(SOCKET_VARIABLE, None)
    launcher = _Launcher(address) if address else None
    for number in TERMINATION_SIGNALS if launcher else ():
        # They are blocked until the command handles them. After it, the report must still get out.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda _number, _frame: None)
    replicas, terminal = ALONE, sys.stderr

    def run() -> None:
        nonlocal replicas
        replicas = join()
        with ExitStack() as stack:
            sink = stack.enter_context(open(os.devnull, "w", errors="ignore"))
            stack.enter_context(redirect_stderr(sink if replicas.rank else terminal))
            stack.enter_context(redirect_stdout(sink if replicas.rank else sys.stdout))
            stack.enter_context(replicas.together())
            command(launcher.arguments if launcher else arguments)
            # Replica 0 may still fail to write its results.
            replicas.collect(None, "finishing")

    with redirect_stderr(message := StringIO()):
        code = exit_code_of("abele", run)
    if launcher:
        launcher.send(code, message.getvalue())
    elif replicas.rank == 0 or replicas.is_abandoning:
        print(message.getvalue(), end="", file=sys.stderr, flush=True)
    if replicas.is_abandoning:
        # mpiexec then ends the others. MPI's own abort would add a second message.
        os._exit(code)
    return code
