"""Phrases that many error messages share."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

_MOST_LISTED = 8


def listed(names: Iterable[str], quote: Callable[[str], str] = repr) -> str:
    """Quoted names, cut short if there are many."""
    quoted = [quote(name) for name in names]
    if len(quoted) > _MOST_LISTED:
        return f"{', '.join(quoted[:_MOST_LISTED])} and {len(quoted) - _MOST_LISTED} more"
    return ", ".join(quoted) or "none"


def suggestion(name: object, known: Iterable[str], otherwise: str | None = None) -> str:
    """The remedy for a name that is not known: the nearest one, or else all that there are."""
    known = list(known)
    if nearest := get_close_matches(str(name), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return otherwise or f"the choices are: {listed(known)}"


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def reason(error: BaseException) -> str:
    """The message of a library's or the system's error, on one line."""
    said = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(said.split())


def warn_caller(message: str) -> None:
    """Warns at the line of the user's code that has called into abele."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "abele":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
