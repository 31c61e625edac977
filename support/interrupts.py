"""The signals that ask a command to stop, as exceptions that can be held back."""

import signal
import threading
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from functools import partial
from traceback import walk_tb
from types import FrameType
from typing import Self

TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
STOP_SIGNALS = (signal.SIGINT, *TERMINATION_SIGNALS)


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unwinds the stack as Ctrl-C does. Its text is the signal's name."""

    @property
    def exit_code(self) -> int:
        return 128 + signal.Signals[str(self)]


def interruption(number: int) -> KeyboardInterrupt:
    """The exception that stands for a signal."""
    is_ctrl_c = number == signal.SIGINT
    return KeyboardInterrupt() if is_ctrl_c else Terminated(signal.Signals(number).name)


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised the error, so that it says nothing of the work it ended."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))


@contextmanager
def handlers_deferred() -> Generator[None]:
    """Puts off the handlers of the stop signals, whoever set them, until the block is done."""
    with ExitStack() as deferred, ExitStack() as restoring:

        def defer(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
            deferred.callback(handler, number, frame)

        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    restoring.callback(signal.signal, number, handler)
                    signal.signal(number, partial(defer, handler))
        yield


class Interrupts(ExitStack):
    """A block in which the first stop signal raises. Later ones cannot cut the clean-up short.

    A signal that the process ignores, as under `nohup`, stays ignored.
    """

    def __init__(self) -> None:
        super().__init__()
        self.received: list[int] = []
        self._holds = 0

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self.callback(signal.signal, number, signal.signal(number, self._receive))
            # The launcher starts replicas with these blocked.
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINATION_SIGNALS)
            self.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        return self

    @contextmanager
    def held(self) -> Generator[None]:
        """A block that no signal interrupts. One that came meanwhile raises at its end."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
        self._deliver()

    def hold_for_good(self) -> None:
        self._holds += 1

    def _receive(self, number: int, _: object) -> None:
        self.received.append(number)
        self._deliver()

    def _deliver(self) -> None:
        if self.received and not self._holds:
            self.hold_for_good()
            raise interruption(self.received[0])
