"""Keeps our file descriptors apart from those of the standard streams, which may be closed.

A new descriptor gets the lowest free number. Under 0, 1 or 2, stray output would land in its file,
and a redirection of the stream would replace it.
"""

import fcntl
import os

_STANDARD_STREAMS = 3


def duplicate(descriptor: int) -> int:
    """A second descriptor for the same open file, above those of the standard streams."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _STANDARD_STREAMS)


def moved_up(descriptor: int) -> int:
    """The descriptor itself or, if it has a standard stream's number, one that replaces it."""
    if descriptor >= _STANDARD_STREAMS:
        return descriptor
    try:
        return duplicate(descriptor)
    finally:
        os.close(descriptor)


def new_pipe() -> tuple[int, int]:
    """The reading and the writing end of a new pipe."""
    reading, writing = os.pipe()
    return moved_up(reading), moved_up(writing)
