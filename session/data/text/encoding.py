"""Turns records into tokens, and into the labels that a model is to predict for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ....protocol.signature import Signature
from ....support.conventions.training import IGNORED_LABEL
from ....support.errors import InputError, ModelError, OptionError
from ....support.files.model_folder import ModelFolder
from ...text.chat import ChatTemplate
from ...text.configuration import longest_context, stop_tokens, whole_setting
from ...text.tokenizer import TextTokenizer
from .lines import RecordForm, folded
from .prediction import Classes, Prediction, prediction_of, target_of
from .records import COMPLETION, LABEL, MESSAGES, PROMPT, TEXT, TextRecord

_NO_LIMIT = 1 << 30

_MARGIN = 32
"""The last tokens of a text's beginning, which may differ from those of the whole text."""

_CHARACTERS_PER_TOKEN = 6


@dataclass(frozen=True)
class TextSettings:
    """The user's choices on how records are read."""

    max_length: int | None = None
    text_column: str | None = None
    label_column: str | None = None


class Encoded(NamedTuple):
    """A record as a model takes it."""

    tokens: Sequence[int]
    """The inputs. There are none if the record is to be trained on and has nothing to predict."""

    labels: Sequence[float]
    """One for each token, one for the record, or none."""

    is_cut: bool


class RecordEncoder:
    """The tokens of records for one model, to train on or else to run."""

    def __init__(
        self,
        signature: Signature,
        folder: ModelFolder,
        settings: TextSettings,
        trains: bool,
        fixed_length: int | None,
    ):
        self._predicts, self._trains = prediction_of(signature, folder), trains
        self._folder, self._tokenizer = folder, TextTokenizer(folder)
        self._text, self._label = settings.text_column or TEXT, settings.label_column or LABEL
        self.forms: list[RecordForm] = [(self._text,)]
        if self._predicts is Prediction.NEXT_TOKEN:
            if settings.label_column:
                raise OptionError("--label-column is for classifiers, not for a language model")
            self.forms += [] if settings.text_column else [(PROMPT, COMPLETION), (MESSAGES,)]
        elif trains:
            if folded(self._text) == folded(self._label):
                raise OptionError(f"the text and the label cannot both be {self._text!r}")
            self.forms = [(self._text, self._label)]
        self.classes = (
            Classes(signature, folder) if trains and self._predicts is Prediction.CLASS else None
        )

        known = whole_setting(folder, "config.json", "vocab_size")
        self._vocabulary = min(known or _NO_LIMIT, _NO_LIMIT)
        usual = whole_setting(folder, "tokenizer_config.json", "model_max_length")
        wanted = min(settings.max_length or usual or _NO_LIMIT, _NO_LIMIT)
        self.limit = min(wanted, fixed_length or longest_context(folder) or _NO_LIMIT)
        """The most tokens of a record."""
        least = max(
            sum(map(len, self._tokenizer.frame)), trains and self._predicts is Prediction.NEXT_TOKEN
        )
        if self.limit <= least:
            raise OptionError(f"--max-length must be at least {least + 1}, to leave room for text")

    @property
    def pad(self) -> int | None:
        """The token that pads a row. The model's own comes first, since some models look for it."""
        own = whole_setting(self._folder, "config.json", "pad_token_id")
        if (own or 0) >= self._vocabulary and self._predicts is not Prediction.NEXT_TOKEN:
            raise ModelError(
                f"{self._folder.root / 'config.json'}: pad_token_id is {own}, and the model knows "
                f"{self._vocabulary:,} tokens; set it to the token that the model was exported with"
            )
        # A token that was added for padding often has no embedding.
        tokens = own, self._tokenizer.named_id("pad_token")
        return next((x for x in tokens if x is not None and x < self._vocabulary), None)

    def encode(self, record: TextRecord) -> Encoded:
        is_causal = self._predicts is Prediction.NEXT_TOKEN
        encoded = self._shifted(record) if is_causal else self._whole_text(record)
        largest = max([*encoded.tokens, *(encoded.labels if is_causal else ())], default=0)
        if largest >= self._vocabulary:
            raise record.place.error(
                f"the text has the token {largest}, and the model knows {self._vocabulary:,}; "
                f"give {self._folder.root} the model's own tokenizer.json"
            )
        return encoded

    def _shifted(self, record: TextRecord) -> Encoded:
        """A language model's inputs, each with the next token as its label."""
        tokens, counted = self._sequence(record)
        if not self._trains:
            # The token that training adds at the end is never an input.
            tokens = tokens if self._is_chat(record) else tokens[:-1]
            return Encoded(tokens[: self.limit], (), len(tokens) > self.limit)
        pairs = zip(tokens[1 : self.limit], counted[1:], strict=False)
        labels = [token if counts else IGNORED_LABEL for token, counts in pairs]
        # What follows the last label has no effect on the loss.
        while labels and labels[-1] == IGNORED_LABEL:
            labels.pop()
        return Encoded(tokens[: len(labels)], labels, len(tokens) > self.limit)

    def _whole_text(self, record: TextRecord) -> Encoded:
        """A text within the tokenizer's frame, which cutting keeps, and its one label."""
        before, after = self._tokenizer.frame
        own, room = self._tokens(record.text(self._text)), self.limit - len(before) - len(after)
        labels: list[float] = []
        if self._trains:
            label_of = self.classes.number_of if self.classes else target_of
            labels.append(label_of(record, self._label))
        return Encoded([*before, *own[:room], *after], labels, len(own) > room)

    def _sequence(self, record: TextRecord) -> tuple[list[int], list[bool]]:
        """A language model's tokens for a record, and for each whether it is to be predicted."""
        if self._is_chat(record):
            return self._chat(record)
        before = self._tokenizer.frame[0]
        if self._text in record.fields:
            tokens = [*before, *self._tokens(record.text(self._text)), self._end]
            return tokens, [True] * len(tokens)
        prompt, completion = record.text(PROMPT), record.text(COMPLETION)
        given, joined = self._tokens(prompt), self._tokens(prompt + completion)
        # A completion continues its prompt's own tokens, as it will when it is generated.
        is_seamless = joined[: len(given)] == given
        answer = [*(joined[len(given) :] if is_seamless else self._tokens(completion)), self._end]
        given = before + given
        return given + answer, [False] * len(given) + [True] * len(answer)

    def _is_chat(self, record: TextRecord) -> bool:
        return MESSAGES in record.fields and self._text != MESSAGES

    def _chat(self, record: TextRecord) -> tuple[list[int], list[bool]]:
        if self._template is None:
            raise record.place.error(
                f"{MESSAGES!r} need a chat template, and {self._folder.root} has none; give "
                f"{PROMPT!r} and {COMPLETION!r}, or save one there as chat_template.jinja"
            )
        messages = [{**x, "content": self._beginning(x["content"])} for x in record.messages()]
        try:
            return self._template.example(messages)
        except InputError as error:
            raise record.place.error(str(error)) from None

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(self._beginning(text), framed=False)

    def _beginning(self, text: str) -> str:
        """Enough of a text to pass the limit. Tokenising takes hundreds of bytes a character."""
        size = _CHARACTERS_PER_TOKEN * (self.limit + _MARGIN)
        while 2 * size < len(text):
            if len(self._tokenizer.encode(text[:size], framed=False)) > self.limit + _MARGIN:
                return text[:size]
            size *= 2
        return text

    @cached_property
    def _template(self) -> ChatTemplate | None:
        return ChatTemplate.of(self._tokenizer)

    @cached_property
    def _end(self) -> int:
        """The end-of-text token."""
        named = self._tokenizer.named_id("eos_token")
        if not (tokens := stop_tokens(self._folder) if named is None else (named,)):
            raise ModelError(
                f"{self._folder.root} names no end-of-text token; set eos_token in its "
                "tokenizer_config.json"
            )
        return tokens[0]
