"""Continuous batching: which tokens of which sequences each run of a decoder takes."""

from collections import deque
from collections.abc import Generator, Sequence
from enum import StrEnum
from threading import RLock

import numpy as np
from numpy.typing import ArrayLike

from ...runtime.forks import after_fork
from ...support.dtypes import Array
from ...support.errors import Error, InputError
from .programs import DecoderPrograms
from .ranges import CacheRange
from .sampling import Sampler, Sampling
from .sizing import DEFAULT_BATCH_SIZE, CacheShape, Sizing


class Ending(StrEnum):
    """Why a completion has ended."""

    STOP = "stop"
    LENGTH = "length"
    CONTEXT = "context"


class Completion:
    """A prompt, and the tokens that have followed it so far. A stop token is not among them."""

    def __init__(self, prompt: Array, settings: Sampling, context: int):
        self.prompt, self.settings = prompt, settings
        self.tokens: list[int] = []
        self.limit = min(settings.max_tokens, context - prompt.size)
        self.ending = None if self.limit else Ending.LENGTH
        self.reused = 0
        """The tokens of the prompt that were found in the cache."""

    @property
    def places(self) -> int:
        """The most places that it takes. Its last token is never run."""
        return self.prompt.size + self.limit - 1

    def add(self, token: int) -> None:
        if token in self.settings.stop:
            self.ending = Ending.STOP
            return
        self.tokens.append(token)
        if len(self.tokens) == self.limit:
            self.ending = (
                Ending.LENGTH if self.limit == self.settings.max_tokens else Ending.CONTEXT
            )


class _Row:
    """A completion that is under way, with its range in the cache."""

    def __init__(self, completion: Completion, tokens: list[int], held: CacheRange):
        self.completion, self.tokens, self.held = completion, tokens, held
        self.sampler = Sampler(completion.settings, tokens, len(completion.tokens))


class Scheduler:
    """The runner of a decoder's completions.

    Calls may be interleaved, from any threads, or dropped. One whose ranges another has taken
    computes its tokens again.
    """

    def __init__(self, sizing: Sizing):
        self.sizing = sizing
        self._programs: DecoderPrograms | None = None
        self._is_closed = False
        self._make_lock()
        after_fork(self, Scheduler._make_lock)

    def completion(self, prompt: ArrayLike, settings: Sampling, noun: str = "prompt") -> Completion:
        """A completion of these tokens that has yet to start.

        Raises `InputError` for bad ones. If they are too many, it calls them by `noun`.
        """
        self._check_open()
        tokens, sizing = _token_array(prompt, self.sizing.decoder.vocabulary), self.sizing
        if tokens.size >= sizing.context:
            raise InputError(
                f"the {noun} has {tokens.size:,} tokens, and the context has {sizing.context:,} "
                f"for both it and the answer; shorten it{sizing.remedy}"
            )
        return Completion(tokens, settings, sizing.context)

    def prepare(
        self, completions: Sequence[Completion] = (), batch_size: int | None = None
    ) -> DecoderPrograms:
        """Loads programs whose cache suits these completions, unless the loaded ones' does."""
        shape = self.sizing.attainable_shape([each.places for each in completions], batch_size)
        with self._lock:
            self._check_open()
            if old := self._programs:
                if old.shape.capacity >= shape.capacity and old.shape.rows >= shape.rows:
                    return old
                shape = CacheShape(max(old.shape.capacity, shape.capacity), shape.batch_size)
                self._unload()
            self._programs = DecoderPrograms(self.sizing, shape)
            return self._programs

    def run(
        self, completions: Sequence[Completion], batch_size: int | None = None
    ) -> Generator[list[Completion]]:
        """Completes them, `batch_size` at a time. After each run, yields those that have moved."""
        waiting, rows = deque(x for x in completions if not x.ending), list[_Row]()
        self.prepare(waiting, batch_size)
        has_room = True
        try:
            while rows or waiting:
                with self._lock:
                    programs = self._programs or self.prepare(completions, batch_size)
                    if lost := [row.completion for row in rows if row.held.is_lost]:
                        waiting.extendleft(reversed(lost))
                        rows = [row for row in rows if not row.held.is_lost]
                    if waiting and (has_room or lost):
                        _admit(programs, waiting, rows, batch_size or DEFAULT_BATCH_SIZE)
                    moved = _step(programs, rows)
                    if has_room := any(each.ending for each in moved):
                        for row in rows:
                            row.held.is_busy = not row.completion.ending
                        rows = [row for row in rows if row.held.is_busy]
                yield moved
        finally:
            for row in rows:
                row.held.is_busy = False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._unload()
        self.sizing.model.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Error("the session is closed; open a new one")

    def _unload(self) -> None:
        programs, self._programs = self._programs, None
        if programs:
            programs.close()

    def _make_lock(self) -> None:
        # Reentrant, since a signal handler may close the session.
        self._lock = RLock()


def _admit(
    programs: DecoderPrograms, waiting: deque[Completion], rows: list[_Row], batch_size: int
) -> None:
    """Starts waiting completions in their order, as long as there is room."""
    while waiting and len(rows) < min(batch_size, programs.shape.rows):
        first, pinned = waiting[0], [row.held for row in rows]
        tokens = first.prompt.tolist() + first.tokens
        # Two calls that take turns must not take each other's prefix at every turn.
        held = programs.ranges.claim(tokens, first.places, pinned, spares_busy=bool(first.tokens))
        if held is None:
            return
        first.reused = min(len(held.tokens), first.prompt.size)
        rows.append(_Row(waiting.popleft(), tokens, held))


def _step(programs: DecoderPrograms, rows: Sequence[_Row]) -> list[Completion]:
    """Runs as many tokens as fit, and returns the completions that have got their next one.

    Rows start in order, so those that are past their prompts come first and never wait.
    """
    tokens, positions, places, wanted = list[int](), list[int](), list[int](), list[int]()
    fed, answered = list[tuple[CacheRange, list[int]]](), list[_Row]()
    for row in rows:
        done = len(row.held.tokens)
        new = row.tokens[done : done + programs.shape.chunk - len(tokens)]
        tokens += new
        positions += range(done, done + len(new))
        places += range(row.held.start + done, row.held.start + done + len(new))
        fed.append((row.held, new))
        if done + len(new) == len(row.tokens):
            wanted.append(len(tokens) - 1)
            answered.append(row)
    programs.expect(sum(len(row.tokens) for row in rows))
    try:
        logits = programs.run(tokens, positions, places, wanted)
    except InputError as error:
        # Without a configuration, only a run finds where a table of positions ends.
        raise InputError(
            f"the model cannot take a text of {max(positions) + 1:,} tokens, and may have fewer "
            f"positions: {error}"
        ) from None
    # Only now, so that a run that is cut short leaves no range with a token that it lacks.
    for held, new in fed:
        held.tokens += new
    for row, scores in zip(answered, logits, strict=True):
        row.tokens.append(token := row.sampler.choose(scores))
        row.completion.add(token)
    return [row.completion for row in answered]


def _token_array(prompt: ArrayLike, vocabulary: int | None) -> Array:
    try:
        tokens = np.asarray(prompt)
    except (ValueError, TypeError):
        tokens = np.asarray(None)
    if tokens.shape == (0,):
        raise InputError("the prompt is empty; give at least one token")
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        raise InputError(
            f"a prompt must be a flat list of token ids, got {repr(prompt)[:40]}; "
            "for a text, pass tokenizer.encode(text).ids"
        )
    size = vocabulary or np.iinfo(np.int32).max
    if (outside := tokens[(tokens < 0) | (tokens >= size)]).size:
        raise InputError(
            f"the prompt has the token {outside[0]}, and the model's are 0 to {size - 1}; "
            "use the model's own tokenizer"
        )
    return tokens.astype(np.int32)
