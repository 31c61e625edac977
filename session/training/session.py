"""`TrainingSession`: trains a model, a batch at a time."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

from numpy.typing import ArrayLike

from ...protocol.lora import LoRA
from ...protocol.optimizers import AdamW, Optimizer
from ...protocol.options import Options
from ...protocol.request import TrainingSpec
from ...runtime.replicas import join
from ...support.checks import MAX_INTEGER, non_negative_number, whole_number, words
from ...support.conventions.training import LOSS
from ...support.dtypes import Array
from ...support.errors import OptionError
from ..base import Session, checked_options
from ..budget import Budget, with_threads
from ..model import Model, ModelLike
from .checkpoint import Checkpoint
from .export import export
from .labels import usual_label_shape
from .settings import DEFINING, changes
from .trainer import Trainer

PathLike = str | os.PathLike[str]


class TrainingSession(Session):
    """A model, ready to train. The model that it was given is never changed.

    `loss` names a scalar output, or is `cross-entropy`, `mse` or `l1`, taken between the first
    output and the array `labels`. `trainable` and `freeze` take names or globs. `fetch` names
    tensors, and gradients as `w.grad`, for `step` to give. `seed` decides all random draws.
    With `lora` an adapter trains, and of the model only a new head and what `trainable` names.

    Under `mpiexec` the sessions of all ranks are replicas of one. Each makes the same calls, with
    its own part of every batch.
    """

    _FIRST_CALL = "step"

    def __init__(
        self,
        model: ModelLike,
        loss: str = LOSS,
        optimizer: Optimizer | None = None,
        options: Options | None = None,
        *,
        trainable: Iterable[str] | None = None,
        freeze: Iterable[str] | None = None,
        fetch: Iterable[str] | None = None,
        seed: int = 0,
        lora: LoRA | None = None,
    ):
        replicas = join()
        with replicas.together():
            seed = whole_number("seed", seed, MAX_INTEGER, least=0)
            lists = {"trainable": trainable, "freeze": freeze, "fetch": fetch}
            train, frozen, fetched = [words(name, value) for name, value in lists.items()]
            spec = TrainingSpec(_loss(loss), _optimizer(optimizer), train, frozen, fetched)
            spec = replace(spec, lora=_lora(lora))
            share = replicas.fair_share()
            options = with_threads(share, checked_options(options))
            opened = Model(model, Budget(options, share=share))
            self._trainer = Trainer(opened, spec, options, seed, replicas=replicas)
            self._trainer.training_info()
            self._label_shape = usual_label_shape(opened.signature, spec.loss)
            super().__init__(opened, self._trainer.programs)

    @property
    def rank(self) -> int:
        """This replica's number, from 0."""
        return self._trainer.replicas.rank

    @property
    def replicas(self) -> int:
        """How many processes train together: those that `mpiexec` started, or else 1."""
        return self._trainer.replicas.count

    @property
    def steps(self) -> int:
        """The number of steps taken, those before a loaded checkpoint included."""
        return self._trainer.steps_done

    @property
    def learning_rate(self) -> float:
        """The rate before warm-up and decay. Setting it compiles nothing."""
        return self._trainer.rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        with self._trainer.lock:
            self._trainer.rate = non_negative_number("learning_rate", value)

    def step(self, batch: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Updates the weights. Gives `loss` and the fetched tensors, as they were before that."""
        with self._trainer.replicas.together():
            arrays = self._arrays(batch)
        return self._trainer.step(arrays)

    def evaluate(self, batch: Mapping[str, ArrayLike]) -> float:
        """The loss, with no update, no dropout and frozen statistics."""
        with self._trainer.replicas.together():
            return float(self._trainer.evaluate(self._arrays(batch))[LOSS])

    def weight(self, name: str) -> Array:
        return self._trainer.weight(name)

    def save_checkpoint(self, path: PathLike) -> None:
        """Writes all that training has changed, to a folder or a `.safetensors` file."""
        self._trainer.save(_path(path))

    def load_checkpoint(self, path: PathLike) -> None:
        """Goes back, or on, to a checkpoint of this model. A refusal changes nothing."""
        saved = self._trainer.load(_path(path), self._check_window).record
        # The rate and the length of the run are meant to be given anew.
        telling = {*DEFINING, *asdict(self._trainer.optimizer)} - {"lr", "total_steps"}
        for change in changes(saved.settings, self._trainer.settings):
            if change.name in telling:
                warnings.warn(str(change), stacklevel=2)

    def _check_window(self, checkpoint: Checkpoint) -> None:
        """Refuses gradients that were added up for a window of another length."""
        new = self._trainer.settings["accumulation_steps"]
        old = checkpoint.record.settings.get("accumulation_steps", new)
        if old != new and not (isinstance(old, int) and old and checkpoint.step % old == 0):
            checkpoint.refuse(
                f"it is in the middle of {old} accumulation_steps, and this session has {new}",
                "use the same number",
            )

    def export(self, path: PathLike) -> None:
        """Writes the model with its new weights or, to a `.safetensors` file, those alone."""
        export(self._trainer, _path(path))

    def close(self) -> None:
        self._trainer.close()


def _loss(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise OptionError(f"loss must be an output's name, cross-entropy, mse or l1, got {value!r}")
    return value


def _optimizer(value: object) -> Optimizer:
    if not isinstance(value, Optimizer | None):
        raise OptionError(f"optimizer must be an abele.SGD, Adam, AdamW or Lamb, got {value!r}")
    if value and value.decay != "none" and value.total_steps is None:
        message = f"the rate will not fall: a {value.decay} decay needs the optimizer's total_steps"
        warnings.warn(message, stacklevel=3)
    return value or AdamW()


def _lora(value: object) -> LoRA | None:
    if not isinstance(value, LoRA | None):
        raise OptionError(f"lora must be an abele.LoRA, got {value!r}")
    return value


def _path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise OptionError(f"expected a path, got {value!r}")
    return Path(cast(PathLike, value))
