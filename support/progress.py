"""Reports of a long compilation's progress, for whoever shows them to the user."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str], None]
"""A function that takes the present activity. The empty text says that the work has ended."""

_listener = ContextVar[Listener]("abele.progress", default=lambda _: None)


def report(activity: str) -> None:
    _listener.get()(activity)


@contextmanager
def reporting() -> Generator[None]:
    """A block whose activities end with it."""
    try:
        yield
    finally:
        report("")


@contextmanager
def listening(listener: Listener) -> Generator[None]:
    """Has this thread's reports go to the listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
