"""Reads a CSV table, whose header and separator are found by the names of its columns."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from ....support.errors import InputError
from ....support.messages import listed, reason
from .lines import (
    LONGEST_RECORD,
    TOO_LONG,
    FileLine,
    MissingFields,
    RecordForm,
    folded,
    forms_text,
    spellings,
)

_Lines = Iterator[tuple[FileLine, str]]

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
"""ASCII's unit separator, which stands in where a table has one column."""

_MOST_TITLE_LINES = 30

_VERBATIM = {"prompt", "completion"}
"""The columns that keep the spaces around their cells, since the two are joined as they are."""


def read_table(
    path: Path, lines: _Lines, forms: Sequence[RecordForm], note: Callable[[str], None]
) -> Iterator[tuple[FileLine, dict[str, object]]]:
    """Each row's cells in the columns that the forms name. Empty rows are passed over."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD + 1))
    top, line, separator = _find_header(path, lines, forms, note)
    is_verbatim = any(folded(name) in _VERBATIM for name in _split(line, separator))
    skips_spaces = f"{separator} " in line or not is_verbatim
    rows = _rows(chain([(top, line)], lines), separator, skips_spaces)
    _, header = next(rows)
    found = spellings(top, header, chain(*forms))
    columns = {name: header.index(spelling) for name, spelling in found.items()}
    named = max(n for n, name in enumerate(header, 1) if name.strip())
    widths = range(named, len(header) + 1)
    for number, (place, row) in enumerate(rows):
        if not number and len(row) > len(header):
            # Some programs end every row but the header with a separator.
            widths = range(len(row), len(row) + 1)
        if len(row) not in widths or "".join(row[named:]).strip():
            raise place.error(
                f"the row has {len(row)} cell{'s' * (len(row) > 1)}, and the header in line "
                f"{top.line} names {named}; give each row a cell for each column, and put quotes "
                f"around a text that holds {separator!r} or a line break"
            )
        if all(row[n].strip() == header[n].strip() for n in range(named)):
            raise place.error("the header is repeated here; remove the line")
        cells = {name: row[n] for name, n in columns.items()}
        yield place, {name: x if name in _VERBATIM else x.strip() for name, x in cells.items()}


def separators_of(line: str, forms: Sequence[RecordForm]) -> list[str]:
    """The separators that would make a line the header of several columns, a form's among them."""
    return [x for x in _SEPARATORS if len(_split(line, x)) > 1 and _is_header(line, x, forms)]


def _find_header(
    path: Path, lines: _Lines, forms: Sequence[RecordForm], note: Callable[[str], None]
) -> tuple[FileLine, str, str]:
    """The first line that names all the columns of a form, and its separator."""
    title: list[tuple[FileLine, str]] = []
    stated: str | None = None
    filled = ((place, line) for place, line in lines if line.strip(f"{_SEPARATORS} \n"))
    for place, line in islice(filled, _MOST_TITLE_LINES):
        if hint := re.fullmatch(r'"?sep=([^"\n])"?\W*', line, re.IGNORECASE):
            stated = hint[1]
            continue
        if line.startswith("```"):
            raise place.error("this is a Markdown fence; remove it, and the one at the end")
        choices = [stated] if stated else separators_of(line, forms) or [_NO_SEPARATOR]
        if len(choices) > 1:
            raise place.error(
                f"the separator could be any of {listed(choices)}; add a first line such as "
                f"sep={choices[0]}"
            )
        if _is_header(line, choices[0], forms):
            if title:
                note(f"{place} is the header, so what stands above it is left out as a title")
            return place, line, choices[0]
        title.append((place, line))
    if not title:
        raise InputError(f"{path} is empty")
    # The header is probably the first line that names a wanted column, or else has several.
    wanted = {folded(name) for name in chain(*forms)}
    splits = [(place, _split(line, x)) for place, line in title for x in stated or _SEPARATORS]
    place, names = max(
        splits, key=lambda x: (len(wanted & set(map(folded, x[1]))), sum(map(bool, x[1])) > 1)
    )
    raise MissingFields(
        f"{place}: a header must name the columns {forms_text(forms)}, and this line has "
        f"{listed(name.strip()[:40] for name in names)}"
    )


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))


def _is_header(line: str, separator: str, forms: Sequence[RecordForm]) -> bool:
    names = set(map(folded, _split(line, separator)))
    return any(names.issuperset(map(folded, form)) for form in forms)


def _rows(
    lines: _Lines, separator: str, skips_spaces: bool
) -> Iterator[tuple[FileLine, list[str]]]:
    """The rows that are not empty, each with the line in which it starts."""
    start: FileLine | None = None

    def bounded() -> Iterator[str]:
        nonlocal start
        size = 0
        for place, line in lines:
            start, size = (start, size + len(line)) if start else (place, len(line))
            if size > LONGEST_RECORD + 1:
                raise start.error(f"{TOO_LONG}; close its quote, or divide it")
            yield line

    reader = csv.reader(bounded(), delimiter=separator, skipinitialspace=skips_spaces, strict=True)
    try:
        for row in reader:
            if start and "".join(row).strip():
                yield start, row
            start = None
    except csv.Error as error:
        raise InputError(
            f"{start}: the row's quotes do not match ({reason(error)}); put quotes around a whole "
            "cell, and double those inside it"
        ) from None
