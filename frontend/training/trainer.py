"""The programs and the state of one model's training, under the session and the command alike."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from threading import RLock
from typing import Any

from ...runtime.cache import spill_folder
from ...runtime.demand import mutable_bytes, parked_bytes
from ...runtime.executable import Executable, Variable
from ...runtime.machine import LoadedProgram
from ...runtime.state import Value
from ...support.dtypes import FLOAT64, INT64, Array, is_float
from ...support.errors import Error, InputError, OptionError, UnsupportedError
from ...support.files import uncache
from ...support.training import LABELS, LOSS, RATE, SEED, STEP, TOTAL_STEPS, WARMUP_STEPS, weight_of
from ..arrays.header import SAFETENSORS
from ..feeds import ArrayType, Shapes, feedable, fixed_shapes, open_inputs
from ..files.destinations import check_destination, data_file, writing
from ..files.pieces import ModelFiles
from ..files.space import Claim
from ..model import Model, Request
from ..options import Options, locations_of
from ..runner import Runner, Specialization, options_for
from .checkpoint import Checkpoint, Record, checkpoint_file, write_arrays
from .labels import fitted_labels, unshifted_warning
from .optimizers import Optimizer
from .recipe import Recipe, Survey

Arrays = Mapping[str, Array]

_SAVED_SCALARS = {STEP: INT64, SEED: INT64, RATE: FLOAT64}
_SCHEDULE = {WARMUP_STEPS: INT64, TOTAL_STEPS: INT64}
"""These follow the optimizer that is given, so that a resumed run can be made longer."""


def _warn_caller(message: str) -> None:
    warnings.warn(message, stacklevel=5)


class Trainer:
    """Safe to use from several threads: a checkpoint never holds half a step."""

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        options: Options,
        seed: int,
        warn: Callable[[str], None] = _warn_caller,
    ):
        assert recipe.optimizer is not None
        self._model, self._recipe, self._options, self._warn = model, recipe, options, warn
        self.optimizer: Optimizer = recipe.optimizer
        self._machine = model.new_machine(options)
        self.runner = Runner(model, options, recipe, self._machine)
        self._evaluator = Runner(model, options, recipe.evaluation, self._machine)
        self._owns_labels = LABELS not in feedable(model.signature)
        self._survey: Survey | None = None
        self._has_seen_labels = False
        self.lock = RLock()

        scalars = (_SAVED_SCALARS | _SCHEDULE).items()
        self._machine.state.declare([Variable(n, (), dtype, 0, False, b"") for n, dtype in scalars])
        self._scalar(SEED)[...], self.rate = seed, self.optimizer.lr
        self._scalar(WARMUP_STEPS)[...] = self.optimizer.warmup_steps
        self._scalar(TOTAL_STEPS)[...] = self.optimizer.total_steps or 0

    @property
    def _state(self) -> Mapping[str, Variable]:
        return self._machine.state.mutable

    def _scalar(self, name: str) -> Array:
        storage = self._machine.state.get(name)
        assert storage is not None
        return storage

    @property
    def steps_done(self) -> int:
        return int(self._scalar(STEP))

    @property
    def rate(self) -> float:
        return float(self._scalar(RATE))

    @rate.setter
    def rate(self, value: float) -> None:
        self._scalar(RATE)[...] = value

    def survey(self, shapes: Shapes | None = None) -> Survey | None:
        """Learns what trains, once. None means that this needs the real shapes."""
        if self._survey is None:
            shapes = fixed_shapes(self._model.signature) if shapes is None else shapes
            if found := self._model.survey(shapes, self._options, self._recipe):
                self._machine.state.declare(found.state)
                self._survey = found
                for message in found.warnings:
                    self._warn(message)
        return self._survey

    def walk(self, full_batch: Shapes) -> None:
        """Says that batches come from a data set, whose last one may be short."""
        self.runner.full_batch = self._evaluator.full_batch = full_batch

    def expect_evaluation(self, shapes: Shapes) -> None:
        options = options_for(shapes, self.runner.full_batch, self._options)
        self._model.expected.append(Request(shapes, options, self._recipe.evaluation))

    def specialize(
        self, feed: Mapping[str, Array | ArrayType], to_evaluate: bool
    ) -> Specialization:
        inputs = {name: x for name, x in feed.items() if name != LABELS or not self._owns_labels}
        return (self._evaluator if to_evaluate else self.runner).specialize(inputs)

    def prepare(self, feed: Arrays, to_evaluate: bool = False) -> tuple[LoadedProgram, Arrays]:
        """The program for a batch, compiled if need be, and the batch as that program takes it."""
        inputs, loaded = dict(feed), self.specialize(feed, to_evaluate)
        self.survey(loaded.shapes)
        for stream in loaded.program.executable.inputs:
            if stream.name == LABELS and self._owns_labels:
                inputs[LABELS] = fitted_labels(feed.get(LABELS), stream)
        if not self._has_seen_labels:
            self._has_seen_labels = True
            if message := unshifted_warning(inputs):
                self._warn(message)
        return loaded.program, inputs

    def step(self, feed: Arrays) -> dict[str, Array]:
        with self.lock:
            program, inputs = self.prepare(feed)
            number = self.steps_done + 1
            try:
                outputs = program.run(inputs)
            except InputError as error:
                raise InputError(f"step {number}: {error}") from None
        if not math.isfinite(loss := float(outputs[LOSS])):
            raise Error(
                f"step {number}: the loss is {'NaN' if math.isnan(loss) else 'infinite'}, so the "
                "step changed nothing; check the data, lower the learning rate or clip gradients"
            )
        return outputs

    def evaluate(self, feed: Arrays) -> dict[str, Array]:
        with self.lock:
            program, inputs = self.prepare(feed, to_evaluate=True)
            return program.run(inputs)

    def overflowed_weight(self) -> str | None:
        """One that an update has made NaN or infinite. Minus infinity may well be a mask."""
        for name, value in self._weights().items():
            pieces = value.pieces() if is_float(value.dtype) and value.nbytes else ()
            if not all(piece.max() < math.inf for piece in pieces):
                return name
        return None

    def check_checkpoint(self, path: Path, sources: Sequence[Path] = ()) -> Path:
        """The file to write, once it is known to harm nothing. Its folder is made."""
        file = checkpoint_file(path)
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        check_destination(file, [*self._model.files, *sources])
        return file

    def save(self, path: Path, run: Mapping[str, Any] | None = None) -> None:
        with self.lock:
            record = self._record(self._known(), run or {})
            self._check_finite("saved")
            file = self.check_checkpoint(path)
            arrays = self._values(sorted(self._state.keys() - _SCHEDULE))
            with writing(file):
                write_arrays(file, arrays, record)

    def load(self, checkpoint: Checkpoint) -> None:
        """Changes nothing unless the whole checkpoint fits."""
        with self.lock:
            saved = checkpoint.record
            survey = self._known({name: tuple(shape) for name, shape in saved.shapes.items()})
            expected = self._values([*self._weights(), *_SAVED_SCALARS])
            checkpoint.check(self._record(survey, {}), expected)
            rate, types, state = self.rate, checkpoint.types, self._machine.state
            is_resident = locations_of(self._options).are_default
            room = self._model.budget.spare_bytes() if is_resident else 0
            for name in self._state.keys() - types.keys() - _SCHEDULE.keys():
                # The optimizer had no state yet.
                state.forget(name)
            for name, place in checkpoint.places.items():
                state.assign(Variable(name, *types[name], 0, False, place), room)
            if self._model.budget.memory is not None:
                uncache(checkpoint.path)
            if saved.lr != self.optimizer.lr:
                self.rate = rate

    def check_export(self, path: Path, sources: Sequence[Path] = ()) -> list[Path]:
        """The files that may be written, once they are known to harm nothing."""
        files = [path]
        if path.suffix.lower() == ".mlir":
            raise OptionError(f"cannot export IR to {path}; name an .onnx or a {SAFETENSORS} file")
        if path.suffix.lower() != SAFETENSORS:
            files.append(data_file(path))
            if not self._is_onnx():
                raise UnsupportedError(
                    f"cannot write {path}: the model did not come as ONNX; to get its trained "
                    f"weights, name a {SAFETENSORS} file"
                )
        for file in files:
            check_destination(file, [*self._model.files, *sources])
        return files

    def export(self, path: Path) -> None:
        with self.lock:
            self.check_export(path)
            self._check_finite("exported")
            with writing(path):
                if path.suffix.lower() == SAFETENSORS:
                    write_arrays(path, self._weights())
                    return
                files, uncached = self.exported(path), self._model.budget.memory is not None
                with self._model.unchanged():
                    files.write(path, self._weights(), uncached)

    def exported(self, path: Path) -> ModelFiles:
        sizes = {name: value.nbytes for name, value in self._weights().items()}
        return self._model.exported(sizes, data_file(path).name)

    def claims(
        self, executables: Sequence[Executable], output: Path, checkpoint: Path | None, saves: int
    ) -> list[Claim]:
        """The disk space that training needs beyond what its loaded programs have reserved."""
        parked = parked_bytes(executables, self._model.budget.regions)
        is_onnx = output.suffix.lower() != SAFETENSORS
        weights = sum(value.nbytes for value in self._weights().values())
        claims = [
            Claim("spilled tensors", spill_folder(self._options.spill_dir), parked),
            Claim(
                "the trained model", output, self.exported(output).nbytes if is_onnx else weights
            ),
        ]
        if checkpoint is not None:
            size = saves * mutable_bytes(executables)
            claims.append(Claim("checkpoints" if saves > 1 else "a checkpoint", checkpoint, size))
        return claims

    def close(self) -> None:
        self.runner.close()
        self._evaluator.close()

    def _is_onnx(self) -> bool:
        if self._survey:
            return self._survey.is_onnx
        with self._model.compiler() as compiler:
            return compiler.is_onnx()

    def _values(self, names: Iterable[str]) -> dict[str, Value]:
        return {name: self._machine.state.value_of(self._state[name]) for name in names}

    def _weights(self) -> dict[str, Value]:
        """The model's own part of the state."""
        state, scalars = self._state, _SAVED_SCALARS | _SCHEDULE
        return self._values(n for n in state if n not in scalars and weight_of(n) not in state)

    def _known(self, shapes: Shapes | None = None) -> Survey:
        if (survey := self._survey or (None if shapes is None else self.survey(shapes))) is None:
            raise InputError(
                f"what trains depends on the shape of {open_inputs(self._model.signature)}; "
                "call step or evaluate first"
            )
        return survey

    def _record(self, survey: Survey, run: Mapping[str, Any]) -> Record:
        kind, lr = self.optimizer.kind, self.optimizer.lr
        return Record(survey.graph, survey.shapes, survey.fixed, kind, lr, run)

    def _check_finite(self, verb: str) -> None:
        if name := self.overflowed_weight():
            raise Error(
                f"after step {self.steps_done} the weight {name!r} is NaN or infinite, so nothing "
                f"was {verb}; check the data, lower the learning rate or clip gradients"
            )
