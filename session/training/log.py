"""The log of a run: a line of JSON for each step and each validation."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from ...support.files.destinations import writing

_START = b'{"kind": "'
_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class Report:
    """The outcome of one step or one validation."""

    kind: Literal["train", "validation"]
    step: int
    loss: float
    seconds: float
    accuracy: float | None = None

    def to_line(self) -> bytes:
        fields = {key: value for key, value in vars(self).items() if value is not None}
        # JSON has no word for the loss of a validation that overflowed.
        fields["loss"] = self.loss if math.isfinite(self.loss) else None
        return json.dumps(fields).encode() + b"\n"


class Log:
    """A run's log, which is appended to a file or to a pipe."""

    def __init__(self, path: Path):
        self._path, self._is_file = path, path.is_file() or not path.exists()
        with writing(path):
            self._file = path.open("a+b" if self._is_file else "ab", buffering=0)

    def rewind(self, step: int | None) -> bool:
        """Drops a torn line and, to resume, the lines after `step`. Says if it was validated."""
        if not self._is_file:
            return False
        with writing(self._path):
            end, last, limit = self._file.seek(0, os.SEEK_END), None, step
            for line in _lines_backwards(self._file):
                last = _position(line)
                is_torn = not line.endswith(b"\n") and _START.startswith(line[: len(_START)])
                if not is_torn and (limit is None or last is None or last[1] <= limit):
                    break
                end -= len(line)
                # What stands before this line is done, or belongs to an earlier run.
                if limit is not None and last == ("train", limit + 1):
                    limit = None
            self._file.truncate(end)
            if end and os.pread(self._file.fileno(), 1, end - 1) != b"\n":
                self._file.write(b"\n")
        return last == ("validation", step)

    def append(self, report: Report) -> None:
        with writing(self._path):
            self._file.write(report.to_line())

    def sync(self) -> None:
        if self._is_file:
            with writing(self._path):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _position(line: bytes) -> tuple[str, int] | None:
    try:
        fields = json.loads(line)
        return fields["kind"], int(fields["step"])
    except (ValueError, TypeError, KeyError):
        return None


def _lines_backwards(file: IO[bytes]) -> Iterator[bytes]:
    start, lines = file.seek(0, os.SEEK_END), [b""]
    while start:
        size = min(start, _BLOCK_BYTES)
        start = file.seek(start - size)
        lines = (file.read(size) + lines[0]).splitlines(keepends=True)
        yield from reversed(lines[1:] if start else lines)
