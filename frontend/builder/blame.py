"""Source locations: pointing ops and errors at the user's own line of Python."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import wraps
from inspect import currentframe
from typing import ParamSpec, TypeVar

from xdsl.utils.exceptions import VerifyException

from ...support.errors import ModelError
from ...support.messages import reason

_P = ParamSpec("_P")
_T = TypeVar("_T")

_OURS = ("abele.frontend.builder.", "abele.dialects.", "xdsl.", "contextlib.")
"""The modules that stand between a user's line and the op that it makes."""


def users_line() -> tuple[str, int]:
    """The file and line of the innermost caller that is not abele's or xDSL's."""
    frame = currentframe()
    assert frame is not None
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_OURS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@contextmanager
def blaming(action: str) -> Generator[None]:
    """Reports a verifier's complaint, or a bad argument, as one `ModelError`."""
    try:
        yield
    except (VerifyException, TypeError, ValueError, OverflowError) as error:
        file, line = users_line()
        raise ModelError(f"{file}:{line}: {action}: {reason(error)}") from None


def blamed(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """A decorator that runs a function under `blaming`, with its name as the action."""
    name = function.__name__
    action = name.strip("_") if name.startswith("_") else name

    @wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with blaming(action):
            return function(*args, **kwargs)

    return wrapper
