"""Lets Python's signal handlers, and a caller's check, run while a thread is in native code."""

import ctypes
from collections.abc import Callable, Generator
from contextvars import ContextVar
from inspect import GEN_RUNNING, getgeneratorstate

from ..support.dtypes import Array
from .abi import Control

CANCELLATION = ContextVar[Callable[[], None] | None]("cancellation", default=None)
"""A check that is called during this thread's runs, and ends one by raising."""


class SignalPoll:
    """The callback through which the native driver lets pending signal handlers run.

    If one raises, the exception is kept and the run is told to stop. It serves until then.
    """

    def __init__(self, control: Array):
        self._control = control
        self.raised: list[BaseException] = []
        self._handlers = _run_handlers(control, self.raised)
        next(self._handlers)
        self._callback = ctypes.CFUNCTYPE(None)(self._handlers.__next__)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    @property
    def is_in_handler(self) -> bool:
        return getgeneratorstate(self._handlers) == GEN_RUNNING

    def stop_run(self, error: BaseException) -> None:
        """Ends the run under way, as if a handler had raised `error`."""
        self._control[Control.INTERRUPTED] = 1
        self.raised.append(error)


def _run_handlers(control: Array, raised: list[BaseException]) -> Generator[None]:
    interrupted = int(Control.INTERRUPTED)
    # The interpreter runs handlers as it enters a frame. A function would be outside its `try` at
    # that moment, but a generator resumes inside it.
    try:
        while True:
            yield
            if check := CANCELLATION.get():
                check()
    except GeneratorExit:
        raise
    except BaseException as error:
        control[interrupted] = 1
        raised.append(error)
    yield
