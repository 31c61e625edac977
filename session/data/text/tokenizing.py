"""Tokenises a file into scratch files. Under a budget, this is all that a child process does."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ....support.dtypes import DType
from ....support.errors import Error, InputError
from ....support.files.page_cache import PageCacheLimiter
from ....support.messages import reason
from .encoding import RecordEncoder
from .lines import FileLine, MissingFields
from .records import read_records

SPAN, TOKEN = np.dtype("<i8"), np.dtype("<i4")

_BLOCK_TOKENS = 1 << 16


@dataclass
class Tally:
    """The counts of a file that has been tokenised, and what the user is to be told of it."""

    limit: int
    pad: int | None
    texts: int = 0
    tokens: int = 0
    labels: int = 0
    shortest: int = 0
    longest: int = 0
    cut: int = 0
    notes: list[str] = field(default_factory=list[str])


def tokenize(
    path: Path,
    new_encoder: Callable[[], RecordEncoder],
    descriptors: tuple[int, int, int],
    label_type: DType | None,
    uncached: bool,
) -> Tally:
    """Writes each text's span (its first token and its length), the tokens and the labels.

    Without a `label_type` the texts are to be run, so none may be left out.
    """
    encoder = new_encoder()
    tally, limiter = Tally(encoder.limit, encoder.pad), PageCacheLimiter(uncached)
    left_out, first_left_out, types = 0, None, (SPAN, TOKEN, label_type or TOKEN)
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(open(n, "wb", closefd=False)) for n in descriptors]
            files = [*map(limiter.add, files)]
            for record in read_records(path, encoder.forms, tally.notes.append, uncached):
                tokens, labels, is_cut = encoder.encode(record)
                tally.cut += is_cut
                if not tokens and label_type is None:
                    raise record.place.error("the text has no tokens; remove it")
                if not tokens:
                    left_out, first_left_out = left_out + 1, first_left_out or record.place
                    continue
                parts = (tally.tokens, length := len(tokens)), tokens, labels
                for file, values, dtype in zip(files, parts, types, strict=True):
                    file.write(np.array(values, dtype).tobytes())
                if tally.tokens % _BLOCK_TOKENS + length >= _BLOCK_TOKENS:
                    limiter.note(2 * _BLOCK_TOKENS * TOKEN.itemsize)
                tally.texts += 1
                tally.tokens += length
                tally.labels += len(labels)
                tally.shortest = min(tally.shortest or length, length)
                tally.longest = max(tally.longest, length)
    except MissingFields as error:
        flags = "--text-column" + " and --label-column" * (len(encoder.forms[0]) > 1)
        raise InputError(f"{error}; choose other names with {flags}") from None
    except OSError as error:
        raise Error(
            f"cannot write the tokens of {path}: {reason(error)}; choose another --spill-dir"
        ) from None
    _account(path, tally, left_out, first_left_out)
    if encoder.classes and encoder.classes.has_numerals:
        tally.notes.append(f"the classes' names are numbers, so the labels in {path} are names")
    return tally


def _account(path: Path, tally: Tally, left_out: int, first: FileLine | None) -> None:
    """Notes the texts that were cut or left out, and refuses a file of which none remains."""
    total = tally.texts + left_out
    remedy = "raise --max-length, or " * bool(tally.cut) + "give each a turn of the assistant"
    if not tally.texts:
        raise InputError(f"no text in {path} has a token to predict; {remedy}")
    for count, what in (
        (tally.cut, f"cut to {tally.limit:,} tokens"),
        (left_out, f"left out for having no token to predict, from line {first and first.line}"),
    ):
        if count:
            verb = "was" if count == 1 else "were"
            tally.notes.append(f"{count:,} of the {total:,} texts in {path} {verb} {what}")
