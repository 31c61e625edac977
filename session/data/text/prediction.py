"""What a model predicts, by its outputs and its configuration, and the classes of a classifier."""

import math
import re
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from ....protocol.feeds import feedable
from ....protocol.signature import Signature
from ....support.conventions.training import CROSS_ENTROPY
from ....support.errors import ModelError
from ....support.files.model_folder import ModelFolder
from ....support.messages import listed, suggestion
from .lines import folded
from .records import TextRecord

_CAUSAL = re.compile("CausalLM|LMHeadModel")
_FEATURES = re.compile("hidden|embed|pool")


class Prediction(Enum):
    """What a model's first output predicts."""

    NEXT_TOKEN = auto()
    CLASS = auto()
    NUMBER = auto()
    OTHER = auto()


USUAL_LOSSES = {
    Prediction.NEXT_TOKEN: CROSS_ENTROPY,
    Prediction.CLASS: CROSS_ENTROPY,
    Prediction.NUMBER: "mse",
}
"""The loss that transformers takes for each kind of prediction, where it has one."""


def has_cache(signature: Signature) -> bool:
    return any(name.startswith("past") for name in feedable(signature))


def prediction_of(signature: Signature, folder: ModelFolder) -> Prediction:
    config, first = folder.json("config.json"), next(iter(signature.outputs), None)
    if first is None or _FEATURES.search(first.name):
        return Prediction.OTHER
    architectures, shape = str(config.get("architectures") or ""), first.shape or ()
    if len(shape) == 2 or (not shape and re.search("(Sequence|Image)Class", architectures)):
        if config.get("problem_type") == "multi_label_classification":
            return Prediction.OTHER
        if shape[1:] == (1,):
            return Prediction.NUMBER
        return Prediction.OTHER if config.get("problem_type") == "regression" else Prediction.CLASS
    is_causal = _CAUSAL.search(architectures) if architectures else first.name == "logits"
    return Prediction.NEXT_TOKEN if has_cache(signature) or is_causal else Prediction.OTHER


class Classes:
    """A classifier's classes, with the names that its config.json gives them."""

    def __init__(self, signature: Signature, folder: ModelFolder):
        self._numbers = _numbers_by_name(folder)
        *_, declared = signature.outputs[0].shape or (None,)
        self._count = declared if isinstance(declared, int) else len(self._numbers) or math.inf
        self._numbers = {name: n for name, n in self._numbers.items() if n < self._count}
        self._spellings: dict[str | float, list[str]] = {}
        for name in self._numbers:
            self._spellings.setdefault(_spelling(name), []).append(name)
        self.has_numerals = any(
            isinstance(spelling := _spelling(name), float) and float(number) != spelling
            for name, number in self._numbers.items()
        )
        """Whether a class is named by a number other than its own. Every label is then a name."""

    def number_of(self, record: TextRecord, column: str) -> int:
        """The class that a record's label names or numbers."""
        label = record.fields[column]
        if (number := self._numbers.get(str(label))) is not None:
            return number
        names = self._spellings.get(spelling := _spelling(label), [])
        if len(names) > 1:
            raise record.place.error(
                f"the label {label!r} could be any of {listed(names)}; spell it as one of them"
            )
        if names:
            return self._numbers[names[0]]
        is_number = isinstance(spelling, float) and not self.has_numerals
        if is_number and float(spelling).is_integer() and 0 <= float(spelling) < self._count:
            return int(spelling)
        choices = [f"one of {listed(self._numbers)}"] if self._numbers else []
        choices += [] if self.has_numerals else [f"a number from 0 to {self._count - 1}"]
        remedy = f"give {' or '.join(choices)}, or import the model with your own --labels"
        raise record.place.error(
            f"the model has no class {str(label)[:40]!r}; "
            f"{remedy if is_number else suggestion(label, self._numbers, remedy)}"
        )


def target_of(record: TextRecord, column: str) -> float:
    """The number that a record gives a model with one output to predict."""
    label = record.fields[column]
    if isinstance(number := _spelling(label), str) or abs(number) > 1e38:
        raise record.place.error(
            f"the model predicts a number, such as 2.5, and the label is {str(label)[:40]!r}"
        )
    return number


def _spelling(label: object) -> str | float:
    """A label's value if it is a number, and else its folded name."""
    with suppress(ValueError):
        if "_" not in str(label) and math.isfinite(number := float(str(label))):
            return number
    return folded(str(label))


def _numbers_by_name(folder: ModelFolder) -> dict[str, int]:
    names: Any = folder.json("config.json").get("id2label") or {}
    try:
        pairs = [(str(name), int(number)) for number, name in names.items()]
    except (AttributeError, ValueError):
        raise ModelError(
            f"{folder.root / 'config.json'}: id2label must give a name for each class's number"
        ) from None
    numbers = dict(pairs)
    # A name that two classes share tells neither.
    shared = {name for name, number in pairs if numbers[name] != number}
    return {name: number for name, number in pairs if name not in shared}
