"""The kernels that a compilation names before it ends, so that idle cores can start on them."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Announcement(NamedTuple):
    """Pickled kernel jobs that the program is likely to need, and how many to expect in all."""

    jobs: tuple[bytes, ...]
    expected: int


_receiver = ContextVar[Callable[[Announcement], None]]("abele.kernels", default=lambda _: None)


def announce(announcement: Announcement) -> None:
    if announcement.jobs:
        _receiver.get()(announcement)


@contextmanager
def receiving(receiver: Callable[[Announcement], None]) -> Generator[None]:
    """Has this thread's announcements go to the receiver."""
    token = _receiver.set(receiver)
    try:
        yield
    finally:
        _receiver.reset(token)
