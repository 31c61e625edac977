"""The `expected-error` and `expected-warning` comments of `--verify-diagnostics`, as in MLIR."""

import re
from dataclasses import dataclass

from ...frontend.mlir.text import split_position
from ...support.errors import ModelError

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|note|remark)(?P<regex>-re)? *"
    r"(?:@(?P<place>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass
class _Expectation:
    """One comment, which stands at `position` and is about `line`. None is no line at all."""

    kind: str
    text: str
    pattern: re.Pattern[str]
    position: str
    line: int | None
    is_met: bool = False


class Expectations:
    """The diagnostics that a file's comments announce, and those that came unannounced."""

    def __init__(self, name: str, text: str):
        self._name = name
        self._expected: list[_Expectation] = []
        self._unexpected: list[str] = []
        comments = {n: _COMMENT.search(line) for n, line in enumerate(text.split("\n"), 1)}
        for number, comment in comments.items():
            if comment is None:
                continue
            place = comment["place"] or "+0"
            line = None if place == "unknown" else number
            if line is not None and place in ("above", "below"):
                while comments.get(line):
                    line += 1 if place == "below" else -1
            elif line is not None:
                line += int(place)
            position = f"{name}:{number}:{comment.start() + 1}"
            pattern = _pattern(comment["text"], bool(comment["regex"]), position)
            self._expected.append(
                _Expectation(comment["kind"], comment["text"], pattern, position, line)
            )

    def __bool__(self) -> bool:
        return bool(self._expected)

    def report(self, kind: str, diagnostic: str) -> None:
        """Matches a diagnostic to the comments about its line."""
        position, line, message = split_position(self._name, diagnostic)
        fitting = [x for x in self._expected if x.line == line and x.pattern.search(message)]
        if alike := [x for x in fitting if x.kind == kind]:
            min(alike, key=lambda x: x.is_met).is_met = True
        elif fitting:
            miss = f"'{kind}' diagnostic emitted when expecting a '{fitting[0].kind}'"
            self._unexpected.append(f"{fitting[0].position}: {miss}")
        else:
            self._unexpected.append(f"{position}: unexpected {kind}: {message}")

    def failures(self) -> list[str]:
        unmet = (x for x in self._expected if not x.is_met)
        absent = [f'{x.position}: expected {x.kind} "{x.text}" was not produced' for x in unmet]
        return [*self._unexpected, *absent]


def _pattern(text: str, has_regexes: bool, position: str) -> re.Pattern[str]:
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text) if has_regexes else [text]
    if has_regexes and "{{" in parts[-1]:
        raise ModelError(f"{position}: found start of regex with no end '}}}}'")
    pieces = (f"(?:{_posix(x)})" if n % 2 else re.escape(x) for n, x in enumerate(parts))
    try:
        return re.compile("".join(pieces), re.DOTALL)
    except re.error as error:
        raise ModelError(f"{position}: invalid regex: {error.msg}") from None


_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def _posix(regex: str) -> str:
    """The regex with POSIX's character classes, such as `[:digit:]`, spelled out for Python."""
    return re.sub(r"\[:(\w+):\]", lambda match: _POSIX_CLASSES.get(match[1], match[0]), regex)
