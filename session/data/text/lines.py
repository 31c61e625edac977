"""Reads a text file line by line, in memory that does not grow with it."""

import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ....support.errors import InputError
from ....support.files.page_cache import PageCacheLimiter
from ....support.files.sniffing import HEAD_BYTES, sniff_placeholder
from ....support.files.text import encoding_of
from ....support.messages import reason
from ..stored import CHANGED, FileVersion

LONGEST_RECORD = 1_000_000
"""The most characters that a record may take in its file."""

TOO_LONG = f"the record has over {LONGEST_RECORD:,} characters, which is the limit"

RecordForm = tuple[str, ...]
"""The names of the fields that make a whole record."""

_BLOCK_BYTES = 1 << 20


class FileLine(NamedTuple):
    """A line of a file, counted from 1."""

    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self}: {message}")


class MissingFields(InputError):
    """A record or a header lacks the names that are wanted."""


@lru_cache(maxsize=256)
def folded(name: str) -> str:
    """A name, less what differs between its spellings: case, width and the gaps between words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).strip().casefold())


def spellings(place: FileLine, given: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """How each wanted name is spelled among those given, if it is there."""
    names, found = {folded(name): name for name in wanted}, dict[str, str]()
    for spelling in given:
        if (name := names.get(folded(spelling))) in found:
            raise place.error(
                f"both {found[name]!r} and {spelling!r} could be {name!r}; rename or remove one"
            )
        if name is not None:
            found[name] = spelling
    return found


def forms_text(forms: Sequence[RecordForm]) -> str:
    return ", or ".join(" and ".join(map(repr, form)) for form in forms)


def read_lines(path: Path, uncached: bool) -> Iterator[tuple[FileLine, str]]:
    """Each line, with `\\n` for its end. With `uncached`, none stays in the page cache."""
    limiter, number, unnoted = PageCacheLimiter(uncached), 0, 0
    try:
        with path.open("rb") as file:
            limiter.add(file)
            version = FileVersion.of(os.fstat(file.fileno())) if path.is_file() else None
            if placeholder := sniff_placeholder(head := file.peek(HEAD_BYTES)):
                raise InputError(f"cannot read {path}: it is {placeholder}")
            text = io.TextIOWrapper(file, encoding_of(head))
            while line := text.readline(LONGEST_RECORD + 1):
                place = FileLine(path, number := number + 1)
                if len(line.removesuffix("\n")) > LONGEST_RECORD:
                    raise place.error(f"{TOO_LONG}; divide it")
                if "\0" in line:
                    raise place.error(
                        "it holds a NUL, as binary files and UTF-16 without a byte order mark do; "
                        "save the file as UTF-8 text"
                    )
                if (unnoted := unnoted + len(line)) > _BLOCK_BYTES:
                    limiter.note(unnoted)
                    unnoted = 0
                # Files that were joined have a byte order mark at each seam.
                yield place, line.removeprefix("\ufeff")
            limiter.clear()
            if version and FileVersion.of(os.fstat(file.fileno())).written != version.written:
                raise InputError(f"cannot read {path}: {CHANGED}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from None
    except UnicodeDecodeError as error:
        place = FileLine(path, number + 1 + error.object.count(b"\n", 0, error.start))
        raise place.error(
            f"the byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}, "
            "so the file has another encoding; save it as UTF-8"
        ) from None
