"""A text file's tokens, which lie in scratch files and are read some texts at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ....protocol.reserves import COMPILER, tokenizing_bytes
from ....runtime.cache import spill_folder
from ....runtime.forks import no_fork
from ....support.dtypes import FLOAT32, Array
from ....support.errors import ChildStopped, InputError, OptionError
from ....support.files.model_folder import ModelFolder
from ...budget import Minimum
from ...child import call_in_child
from ...model import Model
from ...text.tokenizer import TextTokenizer
from ..reading import DataFile
from ..stored import StoredArray
from .encoding import RecordEncoder, TextSettings
from .inputs import TextInputs
from .prediction import USUAL_LOSSES, Prediction, prediction_of
from .tokenizing import SPAN, TOKEN, Tally, tokenize

MOST_SORTED_BATCHES = 64
"""The batches whose texts are sorted by length together."""


class TokenFile(DataFile):
    """The tokens of a file's texts and, to train on them, their labels."""

    def __init__(self, model: Model, path: Path, settings: TextSettings, loss: str | None):
        """Tokenises the whole file, so that a bad record is refused before any work."""
        options, folder = model.budget.options, model.folder
        super().__init__(path, spill_folder(options.spill_dir), options.memory is not None)
        if folder is None or not folder.has_tokenizer:
            raise InputError(
                f"{path} holds text, and the model has no tokenizer.json beside it; give a "
                "model's folder, or arrays as in an .npz"
            )
        self.predicts = prediction_of(model.signature, folder)
        if loss not in (None, wanted := USUAL_LOSSES.get(self.predicts)):
            raise OptionError(
                f"on text this model trains by {wanted}, not {loss}; leave out --loss"
                if wanted
                else "only a causal language model or a classifier trains on text; give a "
                "classifier's head with 'abele import --task text-classification', or arrays"
            )
        self.inputs = inputs = TextInputs(model.signature, folder)
        label_type = FLOAT32 if self.predicts is Prediction.NUMBER else TOKEN
        encoding = model.signature, folder, settings, bool(loss), inputs.fixed_length
        with ExitStack() as on_error:
            on_error.callback(self.close)
            spans, tokens, labels = self.scratch(), self.scratch(), self.scratch()
            descriptors = spans.fileno(), tokens.fileno(), labels.fileno()
            job = partial(tokenize, path, partial(RecordEncoder, *encoding), descriptors)
            job = partial(job, label_type if loss else None, options.memory is not None)
            size = tokenizing_bytes(TextTokenizer.expected_bytes(folder))
            self.tally = tally = _within_budget(model, job, descriptors, size)
            on_error.pop_all()
        stored = partial(StoredArray, f"the tokens of {path}", start=0, limiter=self._limiter)
        self._spans = stored(spans, shape=(tally.texts, 2), stored=SPAN)
        self._tokens = stored(tokens, shape=(tally.tokens,), stored=TOKEN)
        self._labels = stored(labels, shape=(tally.labels,), stored=label_type)
        if self.predicts is not Prediction.NEXT_TOKEN and tally.shortest < tally.longest:
            tally.notes += _padding_notes(inputs, folder)

    def by_length(self, texts: Sequence[int]) -> list[int]:
        """The texts from the longest to the shortest. Those of one length keep their order."""
        return [texts[n] for n in np.argsort(-self._spans_of(texts)[:, 1], kind="stable").tolist()]

    def tokens(self, texts: Sequence[int]) -> list[Array]:
        return [_read_span(self._tokens, *span) for span in self._spans_of(texts).tolist()]

    def labels(self, texts: Sequence[int]) -> list[Array]:
        """Each text's labels: one for each token for a language model, and else one."""
        if self.predicts is Prediction.NEXT_TOKEN:
            return [_read_span(self._labels, *span) for span in self._spans_of(texts).tolist()]
        return [_read_span(self._labels, text, 1) for text in texts]

    def checksums(self) -> list[int]:
        return [each.checksum() for each in (self._spans, self._tokens, self._labels)]

    def _spans_of(self, texts: Sequence[int]) -> Array:
        self._spans.gather_into(spans := np.empty((len(texts), 2), SPAN), texts, np.asarray)
        return spans


def _padding_notes(inputs: TextInputs, folder: ModelFolder) -> list[str]:
    """The reasons why a model might take padding for text."""
    config, notes = folder.json("config.json"), list[str]()
    if not inputs.has_mask:
        notes.append("the model takes no attention_mask")
    # A decoder's classifier reads the last token that is not this one.
    if "ForSequence" in str(config.get("architectures")) and config.get("pad_token_id") is None:
        notes.append("config.json has no pad_token_id")
    return [f"{x}, so padding may change the results; --batch-size 1 pads nothing" for x in notes]


def _read_span(stored: StoredArray, start: int, length: int) -> Array:
    stored.read_into(values := np.empty(length, stored.dtype), start)
    return values


def _within_budget(
    model: Model, job: "partial[Tally]", descriptors: Sequence[int], size: int
) -> Tally:
    """The job's result. Under a budget a child does it, since a tokenizer keeps its memory."""
    budget = model.budget
    if size > COMPILER:
        budget.preparing = Minimum(size, "", work="tokenising")
    if not budget.isolates:
        return job()
    try:
        with no_fork():
            return budget.in_child(partial(call_in_child, job, descriptors))
    except ChildStopped:
        size = max(size, (budget.capacity or 0) * 5 // 4)
        raise budget.refusal([Minimum(size, "", is_estimate=True, work="tokenising")]) from None
