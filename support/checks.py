"""Checks of the values that users give for options. Each raises `OptionError` with the name."""

from collections.abc import Iterable
from contextlib import suppress
from math import inf, isfinite
from numbers import Integral, Real
from os import PathLike, fspath
from typing import cast, get_args

from .errors import OptionError

MAX_INTEGER = (1 << 63) - 1


def whole_number(name: str, value: object, largest: int | None = None, least: int = 1) -> int:
    most = inf if largest is None else largest
    if not isinstance(value, bool) and isinstance(value, Integral) and least <= int(value) <= most:
        return int(value)
    bounds = f", at least {least}" if largest is None else f" from {least} to {largest}"
    raise OptionError(f"{name} must be a whole number{bounds}, got {value!r}")


def finite_number(name: str, value: object) -> float:
    if not isinstance(value, bool) and isinstance(value, Real):
        with suppress(OverflowError):
            if isfinite(number := float(value)):
                return number
    raise OptionError(f"{name} must be a finite number, got {value!r}")


def non_negative_number(name: str, value: object, limit: float = inf) -> float:
    if not isinstance(value, bool) and isinstance(value, Real):
        with suppress(OverflowError):
            if 0 <= (number := float(value)) < limit:
                return number
    bound = "finite" if limit == inf else f"below {limit}"
    raise OptionError(f"{name} must be a number that is at least 0 and {bound}, got {value!r}")


def words(name: str, value: object) -> tuple[str, ...]:
    """The names in a list. A single one stands for a list, and None for an empty one."""
    if value is None:
        return ()
    items = [value]
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = list(cast(Iterable[object], value))
    names = tuple(item for item in items if isinstance(item, str) and item)
    if len(names) != len(items):
        raise OptionError(f"{name} must be a list of names, got {value!r}")
    return names


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, got {value!r}")


def check_choice(name: str, value: object, literal: object) -> None:
    """Requires one of the strings of a `Literal` type."""
    choices: tuple[str, ...] = get_args(literal)
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def folder_path(name: str, value: object) -> str:
    path = fspath(cast("PathLike[str]", value)) if isinstance(value, PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise OptionError(f"{name} must be the path of a folder, got {value!r}")
    return path
