"""Starts replicas on this machine, and ends them all as soon as one is lost.

Each replica connects to the launcher's socket, through which it gets its arguments and the
terminal, reports how it ended, and notices if the launcher is gone. What `mpiexec` itself prints is
shown only if no replica explains a failure.
"""

import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from ...support.errors import Error
from ...support.interrupts import TERMINATION_SIGNALS, Interrupts
from ...support.jobs import INSTALL_MPI
from ...support.system import LOOPBACK_INTERFACE

SOCKET_VARIABLE = "ABELE_LAUNCHER"

_LAUNCHERS = ("mpiexec.gforker", "mpiexec")
"""The launchers, in order of preference. MPICH's gforker only forks, and so needs no network."""

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1.5
"""The time that the other replicas have to tidy up, after one has reported an error."""

_LONGEST_FOLDER = 64
"""The longest name of a folder for the socket, whose whole path has about a hundred bytes."""


def launch(count: int, arguments: Sequence[str]) -> int:
    """Runs `abele` with these arguments in each of `count` replicas, and returns the exit code."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    found = (shutil.which(name, path=folders) for name in _LAUNCHERS)
    if (mpiexec := next(filter(None, found), None)) is None or find_spec("mpi4py") is None:
        raise Error(INSTALL_MPI)
    with Interrupts() as interrupts, ExitStack() as stack:
        parent = None if len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER else "/tmp"
        folder = tempfile.TemporaryDirectory(prefix="abele-", dir=parent)
        address = str(Path(stack.enter_context(folder), "socket"))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen(count)
        output = stack.enter_context(tempfile.TemporaryFile())
        sys.stdout.flush()
        # A scheduler signals every process of a job, and mpiexec would then kill the replicas.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
        process = subprocess.Popen(
            [mpiexec, "-n", str(count), sys.executable, "-P", "-m", "abele.tools.main", "train"],
            env={**_on_this_machine(), **os.environ, SOCKET_VARIABLE: address},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Ctrl-C must reach the replicas once, and never mpiexec, which would kill them.
            start_new_session=True,
        )
        job = _Job(process, count, stack)
        stack.callback(job.end)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if job.connect(listener, arguments):
            folder.cleanup()
            interrupts.hold_for_good()
            return job.supervise(interrupts.received)
        output.seek(0)
        said = output.read().decode(errors="replace").strip().splitlines()[-4:]
        raise Error("\n  ".join([f"{mpiexec} could not start {count} replicas", *said]))


def _on_this_machine() -> dict[str, str]:
    """The environment variables that keep MPI to shared memory and the loopback interface."""
    interfaces = dict.fromkeys(
        ("FI_TCP_IFACE", "FI_SOCKETS_IFACE", "HYDRA_IFACE"), LOOPBACK_INTERFACE
    )
    return {"UCX_TLS": "self,sm", "HYDRA_LAUNCHER": "fork", "HYDRA_RMK": "user", **interfaces}


class _Job:
    """A running `mpiexec`, and the connections to its replicas."""

    def __init__(self, mpiexec: "subprocess.Popen[bytes]", count: int, stack: ExitStack):
        self._mpiexec, self._count, self._stack = mpiexec, count, stack
        self._running = stack.enter_context(selectors.DefaultSelector())
        self._processes: dict[int, int] = {}
        """The process id of each replica that has not ended, by rank."""

        self._signals_passed = 0

    def connect(self, listener: socket.socket, arguments: Sequence[str]) -> bool:
        """Accepts each replica and sends it the arguments. Returns False if not all could start."""
        listener.settimeout(_POLL_SECONDS)
        while len(self._processes) < self._count:
            try:
                connection = self._stack.enter_context(listener.accept()[0])
                socket.send_fds(connection, [b"\n"], [1, 2])
                connection.sendall(json.dumps(arguments).encode() + b"\n")
                lines = self._stack.enter_context(connection.makefile("rb", buffering=0))
                rank, process = json.loads(lines.readline())
            except TimeoutError:
                if self._mpiexec.poll() is not None:
                    return False
            except (ConnectionError, ValueError):
                return False
            else:
                self._processes[rank] = process
                self._running.register(lines, selectors.EVENT_READ, (rank, lines))
        return True

    def supervise(self, signals: Sequence[int]) -> int:
        """Waits for the replicas' reports, prints the first error, and returns its exit code."""
        code, deadline = 0, None
        while self._running.get_map() and (deadline is None or time.monotonic() < deadline):
            self._pass_on(signals)
            for rank, lines in self._ready():
                self._running.unregister(lines)
                if not (report := lines.readline()).endswith(b"\n"):
                    del self._processes[rank]
                    if not code:
                        raise Error(
                            f"replica {rank} was killed or crashed, so all were stopped; if memory "
                            "ran out, set --memory or use fewer replicas"
                        )
                elif not code:
                    code, text = json.loads(report)
                    with suppress(OSError):
                        sys.stderr.write(text)
                    deadline = time.monotonic() + _GRACE_SECONDS if code else None
        if not self._running.get_map():
            with suppress(subprocess.TimeoutExpired):
                self._mpiexec.wait(_GRACE_SECONDS if code else 10 * _GRACE_SECONDS)
        return code

    def end(self) -> None:
        if self._mpiexec.poll() is None:
            self._signal(signal.SIGKILL)
            os.killpg(self._mpiexec.pid, signal.SIGKILL)
            self._mpiexec.wait()

    def _ready(self) -> "list[tuple[int, socket.SocketIO]]":
        """The replicas that have reported or hung up, after a short wait."""
        return [key.data for key, _ in self._running.select(_POLL_SECONDS)]

    def _pass_on(self, signals: Sequence[int]) -> None:
        """Sends new signals to the replicas, which save their step. A second Ctrl-C is raised."""
        if signals.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
        for number in signals[self._signals_passed :]:
            self._signals_passed += 1
            self._signal(number)

    def _signal(self, number: int) -> None:
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                os.kill(process, number)
