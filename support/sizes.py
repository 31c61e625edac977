"""Amounts of memory: rounding them, and reading and writing them as people do."""

import re
from fractions import Fraction
from typing import overload

from .dims import Size

PAGE = 4096
MIB = 1 << 20

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgt])(ib|i|b)?|b)?\s*", re.A)


def parse_size(text: str) -> int | None:
    """The number of bytes that `512MiB`, `512M`, `1.5 GB` or `2g` means. MB and GB are decimal."""
    if (match := _SIZE.fullmatch(text.lower())) is None:
        return None
    number, prefix, ending = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Fraction(number) * (1000 if ending == "b" else 1024) ** power)


def byte_size(count: int) -> str:
    """A count of bytes for people to read, such as `1.5 GiB`."""
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"


@overload
def ceil_div(count: int, divisor: int) -> int: ...
@overload
def ceil_div(count: Size, divisor: Size) -> Size: ...
def ceil_div(count: Size, divisor: Size) -> Size:
    return -(-count // divisor)


@overload
def round_up(size: int, unit: int) -> int: ...
@overload
def round_up(size: Size, unit: Size) -> Size: ...
def round_up(size: Size, unit: Size) -> Size:
    return ceil_div(size, unit) * unit


def as_budget(count: int) -> str:
    """A count of bytes as a value for `--memory`, rounded up to whole MiB."""
    return f"{ceil_div(count, MIB)}MiB"
