"""Reads the records of a `.jsonl`, `.csv` or `.txt` file one by one, each with its line."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ....support.errors import InputError
from ....support.messages import listed, reason, suggestion
from .lines import FileLine, MissingFields, RecordForm, folded, forms_text, read_lines, spellings
from .tables import read_table, separators_of

TEXT, PROMPT, COMPLETION, MESSAGES, LABEL = "text", "prompt", "completion", "messages", "label"

_SUFFIXES = (".jsonl", ".csv", ".txt")
_ROLES = ("system", "developer", "user", "assistant", "tool")

_ODDITIES: dict[str, Callable[[str], bool]] = {
    "no-break spaces": lambda text: "\xa0" in text,
    "a word processor's apostrophes or dashes": lambda text: "\u2019" in text or "\u2013" in text,
    "spaces at both ends": lambda text: text[:1] == text[-1:] == " ",
}
"""What is easily pasted and hard to see, and changes a text's tokens."""

_Lines = Iterator[tuple[FileLine, str]]
_Rows = Iterator[tuple[FileLine, dict[str, Any]]]


@dataclass(frozen=True)
class TextRecord:
    """One line or row of a file. It has the fields of exactly one form, and none is empty."""

    place: FileLine
    fields: Mapping[str, Any]
    _inspect: Callable[[FileLine, str], None]
    """Is shown each text that is taken from the record."""

    def text(self, name: str) -> str:
        self._inspect(self.place, text := _text(self.place, repr(name), self.fields[name]))
        return text

    def messages(self, name: str = MESSAGES) -> list[dict[str, Any]]:
        """A conversation, as chat templates take it. A table's cell holds it as JSON."""
        turns = self.fields[name]
        turns = _parse(self.place, turns) if isinstance(turns, str) else turns
        if not _is_list(turns) or not turns:
            raise self.place.error(f"{name!r} must be a list of objects with a role and a content")
        return [self._message(f"message {number}", turn) for number, turn in enumerate(turns, 1)]

    def _message(self, subject: str, turn: Any) -> dict[str, Any]:
        keys = spellings(self.place, turn if _is_object(turn) else (), ("role", "content"))
        if len(keys) < 2:
            raise self.place.error(f"{subject} must be an object with a 'role' and a 'content'")
        role = folded(_text(self.place, f"the role of {subject}", turn[keys["role"]]))
        if role not in _ROLES:
            raise self.place.error(f"{subject} has the role {role!r}; {suggestion(role, _ROLES)}")
        content = _text(self.place, f"the content of {subject}", turn[keys["content"]])
        self._inspect(self.place, content)
        others = {key: value for key, value in turn.items() if key not in keys.values()}
        return {**others, "role": role, "content": content}


def is_text_file(path: Path) -> bool:
    """Whether a path's suffix is that of a file of records."""
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


def read_records(
    path: Path, forms: Sequence[RecordForm], note: Callable[[str], None], uncached: bool = False
) -> Iterator[TextRecord]:
    """The records of a file, of which there is at least one. Each must have one of the `forms`.

    A `.txt` file's lines fill the first form, which must have one field. Other fields than those
    of the forms are ignored. `note` is told of anything else that is left out, or odd.
    """
    lines, is_empty, unseen = read_lines(path, uncached), True, dict(_ODDITIES)

    def inspect(place: FileLine, text: str) -> None:
        for oddity in [name for name, is_in in unseen.items() if is_in(text)]:
            note(f"{place} has {oddity}, which are kept here and further on")
            del unseen[oddity]

    match path.suffix.lower():
        case ".jsonl":
            rows = _objects(lines, forms)
        case ".csv":
            rows = read_table(path, lines, forms, note)
        case ".txt":
            rows = _plain_lines(lines, forms)
        case _:
            raise InputError(f"cannot tell the format of {path}: name a .jsonl, a .csv or a .txt")
    for place, row in rows:
        is_empty = False
        yield TextRecord(place, _fields(place, row, forms), inspect)
    if is_empty:
        raise InputError(f"{path} holds no records")


def _fields(place: FileLine, row: Mapping[str, Any], forms: Sequence[RecordForm]) -> dict[str, Any]:
    """The fields of the one form that a row fills."""
    keys = spellings(place, row, chain(*forms))
    values = {name: row[key] for name, key in keys.items()}
    empty = [name for name, x in values.items() if x is None or (type(x) is str and not x.strip())]
    whole = [form for form in forms if all(name in keys and name not in empty for name in form)]
    if len(whole) > 1:
        raise place.error(f"the record could be read by {forms_text(whole)}; keep only one of them")
    if not whole and empty:
        raise place.error(f"{empty[0]!r} is empty; fill it in, or remove the record")
    if not whole:
        raise MissingFields(
            f"{place}: a record needs {forms_text(forms)}, and this one has {listed(row)}"
        )
    return {name: values[name] for name in whole[0]}


def _objects(lines: _Lines, forms: Sequence[RecordForm]) -> _Rows:
    for place, line in lines:
        if not line.strip():
            continue
        value = _parse(place, line.strip())
        if type(value) is str:
            yield place, {forms[0][0]: value}
        elif _is_object(value):
            yield place, value
        else:
            raise place.error("this is no JSON object; write each record as {...}, one on a line")


def _plain_lines(lines: _Lines, forms: Sequence[RecordForm]) -> _Rows:
    name, *others = forms[0]
    filled = ((place, line.rstrip()) for place, line in lines if line.strip())
    for number, (place, line) in enumerate(filled):
        if others:
            raise place.error(
                f"a record needs {forms_text(forms)}, and a .txt file has only texts; name a .csv "
                "or a .jsonl"
            )
        if not number and (suffix := _true_suffix(place, line, forms)):
            raise place.error(f"this is how a {suffix} file starts; give the file that suffix")
        yield place, {name: line}


def _true_suffix(place: FileLine, line: str, forms: Sequence[RecordForm]) -> str | None:
    """The format of which a line is a header or a record, if it is."""
    with suppress(InputError):
        if _is_object(value := _parse(place, line)) and _fields(place, value, forms):
            return ".jsonl"
    # A sentence has a space after its commas.
    return ".csv" if any(f"{x} " not in line for x in separators_of(line[:1000], forms)) else None


def _parse(place: FileLine, text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise place.error(f"the key {key!r} is given twice; keep one")
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        cause = reason(error)
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise place.error(
            f"this is not valid JSON ({cause}); write each record as {{...}}, one on a line"
        ) from None


def _is_list(value: object) -> bool:
    return isinstance(value, list)


def _is_object(value: object) -> bool:
    return isinstance(value, dict)


def _text(place: FileLine, subject: str, value: object) -> str:
    """A field's text, in Unicode's composed form (NFC), so that equal letters give equal tokens."""
    if not isinstance(value, str):
        raise place.error(f"{subject} must be a text in quotes, got {json.dumps(value)[:40]}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        half = ascii(value[error.start])
        raise place.error(f"{subject} holds {half}, which is half a character; remove it") from None
    return unicodedata.normalize("NFC", value)
