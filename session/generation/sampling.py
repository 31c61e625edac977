"""Choosing the next token from the logits."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...support.checks import MAX_INTEGER, non_negative_number, switch, whole_number
from ...support.dtypes import Array
from ...support.errors import ModelError, OptionError
from ...support.files.model_folder import ModelFolder
from ...support.messages import listed
from ..text.configuration import search_settings, stop_tokens
from ..text.tokenizer import TextTokenizer

DEFAULT_MAX_TOKENS = 256

_IMPLIED_TOP_K = 50
"""transformers' default, which it leaves out of the files that it saves."""

_NOT_APPLIED: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "dola_layers": None,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
"""The other settings with which transformers chooses tokens, and the values that turn them off."""

_GROUP = 256
_NUCLEUS_FLOORS = (1e-2, 1e-4, 1e-6, 0.0)
"""Weights, relative to the largest, above which the nucleus is sought in turn."""


@dataclass(frozen=True)
class Sampling:
    """How a sequence's tokens are chosen, and when it ends."""

    is_random: bool = False
    temperature: float = 1.0
    top_k: int = 0
    """The number of likeliest tokens that may be drawn, or 0 for all."""
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    max_tokens: int = DEFAULT_MAX_TOKENS
    stop: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        non_negative_number("temperature", self.temperature)
        whole_number("top_k", self.top_k, least=0)
        whole_number("max_tokens", self.max_tokens, least=0)
        if self.seed is not None:
            whole_number("seed", self.seed, MAX_INTEGER, least=0)
        for name, share in (("top_p", self.top_p), ("min_p", self.min_p)):
            if non_negative_number(name, share) > 1:
                raise OptionError(f"{name} must be a number from 0 to 1, got {share!r}")
        if not non_negative_number("repetition_penalty", self.repetition_penalty):
            raise OptionError("repetition_penalty must be above 0, and is 1 for none")

    @classmethod
    def of(cls, folder: ModelFolder, tell: Callable[[str], None]) -> Self:
        """The defaults in a model's folder. `tell` hears of those that are not applied."""
        path = folder.root / "generation_config.json"
        if not (given := folder.json(path.name)):
            path = folder.root / "genai_config.json"
            given = search_settings(folder)
        if unused := [x for x, off in _NOT_APPLIED.items() if given.get(x) not in (None, off)]:
            tell(f"{path} sets {listed(unused)}, which abele does not apply")
        fields = {"do_sample": "is_random", "max_new_tokens": "max_tokens"}
        fields |= {x: x for x in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")}
        values = {field: given[x] for x, field in fields.items() if given.get(x) is not None}
        if given.get("do_sample") and "top_k" not in given:
            values["top_k"] = _IMPLIED_TOP_K
        try:
            if given.get("do_sample") not in (None, 0, 1):
                switch("do_sample", given["do_sample"])
            whole_number("max_new_tokens", values.get("max_tokens", 0), least=0)
            return cls(**values, stop=frozenset(stop_tokens(folder)))
        except OptionError as error:
            raise ModelError(f"{path}: {error}") from None

    def stopping_at(self, tokenizer: TextTokenizer | None) -> Self:
        """The settings with the tokenizer's end of text as the stop token, if they have none."""
        end = tokenizer.named_id("eos_token") if tokenizer else None
        return self if self.stop or end is None else replace(self, stop=frozenset([end]))

    def overridden(
        self,
        max_tokens: int | None,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
        stop: Iterable[int] | None = None,
    ) -> Self:
        """The settings with those that a caller has given. Any that shapes a draw asks for one."""
        given = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        given |= {"max_tokens": max_tokens, "seed": seed}
        # Arithmetic on NumPy's small integers would wrap around.
        values: dict[str, Any] = {
            name: x.item() if isinstance(x, np.generic) else x
            for name, x in given.items()
            if x is not None
        }
        if values.keys() & {"temperature", "top_k", "top_p"}:
            values["is_random"] = True
        if stop is not None:
            if isinstance(stop, str) or not np.iterable(stop):
                raise OptionError(f"stop must be a list of token ids, got {stop!r}")
            values["stop"] = frozenset(whole_number("a stop token", x, least=0) for x in stop)
        return replace(self, **values)


class Sampler:
    """The chooser of one sequence's tokens. It filters in transformers' order.

    A draw is the Gumbel-max trick, with noise from a counter-based generator. So it does not
    depend on other sequences, and hardly ever on how the logits were rounded.
    """

    def __init__(self, settings: Sampling, tokens: Iterable[int], steps: int = 0):
        """`tokens` are those so far, of which the last `steps` were chosen."""
        self._settings, self._steps = settings, steps
        self._key = secrets.randbits(63) if settings.seed is None else int(settings.seed)
        is_penalized = settings.repetition_penalty != 1
        self._seen = np.unique(np.fromiter(tokens, np.int64)) if is_penalized else None

    def choose(self, logits: Array) -> int:
        """The next token. The logits are overwritten."""
        settings, seen = self._settings, self._seen
        if seen is not None:
            scores, penalty = logits[seen], settings.repetition_penalty
            logits[seen] = np.where(scores < 0, scores * penalty, scores / penalty)
        token = int(logits.argmax())
        if not -np.inf < logits[token] < np.inf:
            raise ModelError(
                f"the model's logits hold {logits[token]}; its weights are damaged, or too large "
                "for their type"
            )
        if settings.is_random and settings.temperature:
            token = self._draw(logits, logits[token])
        if seen is not None and token not in seen:
            self._seen = np.append(seen, token)
        return token

    def _draw(self, logits: Array, largest: float) -> int:
        settings = self._settings
        logits -= largest
        is_kept = None
        if 0 < settings.top_k < logits.size:
            is_kept = logits >= np.partition(logits, -settings.top_k)[-settings.top_k]
        with np.errstate(over="ignore", under="ignore"):
            logits /= max(settings.temperature, 1e-30)
            weights = np.exp(logits, out=logits)
        if is_kept is not None:
            weights *= is_kept
        if floor := max(_nucleus_floor(weights, settings.top_p), settings.min_p):
            weights *= weights >= floor
        # A group of tokens is drawn first, so that few need noise.
        sums = np.add.reduceat(weights, np.arange(0, weights.size, _GROUP))
        self._steps += 1
        noise = _log_uniform(self._key, self._steps, sums.size + _GROUP)
        start = _GROUP * int((sums / noise[_GROUP:]).argmin())
        group = weights[start : start + _GROUP]
        return start + int((group / noise[: group.size]).argmin())


def _log_uniform(key: int, step: int, count: int) -> Array:
    """The logarithms of uniform numbers, which depend on the key and the step alone."""
    # NumPy keeps the raw stream from release to release, but not a distribution's.
    bits = np.random.Philox(key, counter=step << 64).random_raw(count)
    return np.log(((bits >> 12) + 0.5) * 2.0**-52)


def _nucleus_floor(weights: Array, share: float) -> float:
    """The least weight among the fewest largest ones that make up `share` of the sum."""
    if share < 1:
        wanted = share * float(weights.sum())
        for floor in _NUCLEUS_FLOORS:
            if (large := weights[weights >= floor]).sum() >= wanted:
                large = np.sort(large)[::-1]
                count = np.searchsorted(np.cumsum(large, dtype=np.float64), wanted)
                return float(large[min(int(count), large.size - 1)])
    return 0.0
