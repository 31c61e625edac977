"""`GenerationSession`: continues sequences of tokens with a language model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from ...protocol.options import Options
from ...support.checks import whole_number
from ...support.errors import InputError
from ...support.messages import warn_caller
from ..base import checked_options
from ..budget import Budget, Purpose
from ..model import Model, ModelLike
from ..text.extra import is_installed
from ..text.tokenizer import TextTokenizer
from .sampling import Sampling
from .scheduler import Completion, Ending, Scheduler
from .sizing import DEFAULT_CONTEXT, Sizing

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class GenerationSession:
    """A decoder, ready to generate. One session may be called from several threads.

    `model` is a model's folder, an `.onnx` file or a `ModelProto`. `context` is the most tokens of
    a prompt and its answer together. The cache of a call's tokens serves a later call that starts
    with the same ones. `adapter` is the folder of a LoRA adapter.
    """

    def __init__(
        self,
        model: ModelLike,
        options: Options | None = None,
        context: int = DEFAULT_CONTEXT,
        adapter: str | os.PathLike[str] | None = None,
    ):
        opened = Model(
            model, Budget(checked_options(options), purpose=Purpose.JOB), adapter=adapter
        )
        try:
            self._scheduler = Scheduler(Sizing(opened, context))
            self._folder = folder = opened.folder
            self._defaults = Sampling.of(folder, warn_caller) if folder else Sampling()
            self._text: TextTokenizer | None = None
            # Under a budget, the tokenizer loads while the tensors' room is still free.
            loads_early = opened.budget.memory is not None and is_installed("tokenizers")
            if loads_early or not self._defaults.stop:
                self._defaults = self._defaults.stopping_at(self._text_tokenizer())
            self._scheduler.prepare()
        except BaseException:
            opened.close()
            raise

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its answer, which the model or a budget may limit."""
        return self._scheduler.sizing.context

    @property
    def tokenizer(self) -> "Tokenizer | None":
        """The tokenizer that lies beside the model, or None if there is none."""
        text = self._text_tokenizer()
        return text and text.backend

    def generate(
        self,
        token_ids: ArrayLike,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """The tokens that follow a prompt, as they are made, up to but without one of `stop`.

        A temperature of 0 is greedy. Each None stands for the model's own setting.
        """
        settings = self._defaults.overridden(max_tokens, temperature, top_k, top_p, seed, stop)
        return self._stream(self._scheduler.completion(token_ids, settings))

    def generate_batch(
        self,
        prompts: Iterable[ArrayLike],
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        batch_size: int | None = None,
    ) -> list[list[int]]:
        """What `generate` gives for each prompt, from runs that take `batch_size` at a time."""
        settings = self._defaults.overridden(max_tokens, temperature, top_k, top_p, seed, stop)
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        completions: list[Completion] = []
        for index, prompt in enumerate(prompts):
            try:
                completions.append(self._scheduler.completion(prompt, settings))
            except InputError as error:
                raise InputError(f"prompts[{index}]: {error}") from None
        for _ in self._scheduler.run(completions, batch_size):
            pass
        self._warn_of_context(completions)
        return [completion.tokens for completion in completions]

    def close(self) -> None:
        """Stops the worker threads, and frees the weights and the cache."""
        self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(self, completion: Completion) -> Iterator[int]:
        with closing(self._scheduler.run([completion])) as runs:
            for moved in runs:
                if moved and completion.ending is not Ending.STOP:
                    yield completion.tokens[-1]
        self._warn_of_context([completion])

    def _warn_of_context(self, completions: Sequence[Completion]) -> None:
        if any(completion.ending is Ending.CONTEXT for completion in completions):
            warn_caller(self._scheduler.sizing.end_of_context)

    def _text_tokenizer(self) -> TextTokenizer | None:
        if self._text is None and self._folder and self._folder.has_tokenizer:
            self._text = TextTokenizer(self._folder)
        return self._text
