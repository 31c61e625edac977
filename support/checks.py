"""Checks of the values that users give for options. Each raises `OptionError` with the name."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from math import inf, isfinite, nan
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, cast, get_args

from .errors import OptionError
from .sizes import parse_size

MAX_INTEGER = (1 << 63) - 1

FieldCheck = Callable[[str, object], object]
"""A function of an option's name and value, which raises or gives the value in its usual form."""


def check_fields(record: Any, checks: Mapping[str, FieldCheck], prefix: str = "") -> None:
    """Replaces the fields of a frozen dataclass by their checked values.

    A field of type `bool` needs no entry in `checks`, and one whose default is None may be None.
    """
    for field in fields(record):
        value, check = getattr(record, field.name), checks.get(field.name)
        check = switch if field.type is bool else check
        if check and not (value is None and field.default is None):
            object.__setattr__(record, field.name, check(prefix + field.name, value))


def whole_number(name: str, value: object, largest: int | None = None, least: int = 1) -> int:
    most = inf if largest is None else largest
    if not isinstance(value, bool) and isinstance(value, Integral) and least <= int(value) <= most:
        return int(value)
    bounds = f", at least {least}" if largest is None else f" from {least} to {largest}"
    raise OptionError(f"{name} must be a whole number{bounds}, got {value!r}")


def _as_float(value: object) -> float:
    """The value as a float, or NaN if it is no number or too large for one."""
    if not isinstance(value, bool) and isinstance(value, Real):
        with suppress(OverflowError):
            return float(value)
    return nan


def finite_number(name: str, value: object) -> float:
    if isfinite(number := _as_float(value)):
        return number
    raise OptionError(f"{name} must be a finite number, got {value!r}")


def non_negative_number(name: str, value: object, limit: float = inf) -> float:
    if 0 <= (number := _as_float(value)) < limit:
        return number
    bound = "finite" if limit == inf else f"below {limit}"
    raise OptionError(f"{name} must be a number that is at least 0 and {bound}, got {value!r}")


def size_in_bytes(name: str, value: object) -> int:
    size = parse_size(value) if isinstance(value, str) else value
    if 1 <= _as_float(size) < 2.0**63:
        return int(cast(float, size))
    raise OptionError(f"{name} must be a size such as 512MiB or 1.5GB, got {value!r}")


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


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, got {value!r}")
    return value


def one_of(literal: object) -> FieldCheck:
    """The check for one of the strings of a `Literal` type."""
    choices: tuple[str, ...] = get_args(literal)

    def check(name: str, value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise OptionError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        return value

    return check


def folder_path(name: str, value: object) -> str:
    path = fspath(cast("PathLike[str]", value)) if isinstance(value, PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise OptionError(f"{name} must be the path of a folder, got {value!r}")
    return path
