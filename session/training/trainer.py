"""One model's steps and checkpoints, under the session and the command alike."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

from ...protocol.computed import ComputedRanges
from ...protocol.feeds import ArrayType, Shapes, feedable, fixed_shapes, open_inputs, shapes_key
from ...protocol.optimizers import Optimizer
from ...protocol.options import Options, budget_of, locations_of
from ...protocol.request import CompileRequest, TrainingSpec
from ...protocol.results import TrainingInfo
from ...runtime.cache import spill_folder
from ...runtime.forks import after_fork
from ...runtime.program import LoadedProgram
from ...runtime.replicas import ALONE, Replicas
from ...support.conventions.training import (
    ACTIVE,
    FLUSH,
    LABELS,
    LOSS,
    RATE,
    SEED,
    STEP,
    TOTAL_STEPS,
    WARMUP_STEPS,
)
from ...support.dtypes import Array, StaticShape
from ...support.errors import Error, InputError, ModelError, TransferError
from ...support.files.destinations import check_destination, writing
from ...support.files.locks import FileLock
from ...support.files.page_cache import uncache
from ...support.files.safetensors import Typed, check_names
from ...support.messages import listed, warn_caller
from ...support.plan import Plan
from ..model import Model
from ..programs import ProgramCache, Specialization
from ..rungs import cover_of
from .checkpoint import Checkpoint, Record, checkpoint_file, lock_checkpoint, write_checkpoint
from .labels import fitted_labels, label_shape_of, unshifted_warning
from .settings import LORA, beside_adapter, settings_of
from .variables import SAVED_SCALARS, UNSAVED, AdaptedWeights, TrainingVariables, Values

Batch = Mapping[str, Array]
_Sizes = Mapping[str, StaticShape]
_Choice = tuple[TrainingSpec, TrainingInfo]

_LOCAL_OPTIONS = ("threads", "spill_dir")
_MOST_LOCKS = 8
"""How many of the latest checkpoints stay locked. Each takes a file descriptor."""

_MOST_GROWTH = 4
"""How many times the largest batch's elements a short batch may have, were it given those rows."""


_T = TypeVar("_T")


def _elements(shapes: Shapes) -> int:
    return sum(int(math.prod(shape)) for shape in shapes.values())


class Trainer:
    """One model's training. It is thread-safe: a checkpoint never holds half a step."""

    def __init__(
        self,
        model: Model,
        spec: TrainingSpec,
        options: Options,
        seed: int,
        warn: Callable[[str], None] = warn_caller,
        replicas: Replicas = ALONE,
    ):
        spec = beside_adapter(spec, model, seed)
        spec = model.budget.replicated(spec, replicas.count, model.weight_bytes)
        self.replicas = replicas
        assert spec.optimizer is not None
        self.model, self._spec, self._options, self._warn = model, spec, options, warn
        self.optimizer: Optimizer = spec.optimizer
        self.settings = settings_of(spec, options, model)
        self._machine = model.new_machine(options, replicas)
        if replicas.count > 1:
            self._agree(seed)
        elif locations_of(options).smallest_shard is not None:
            warn("there is only one replica, so nothing is sharded")
        self.programs = ProgramCache(model, CompileRequest({}, options, spec), self._machine)
        evaluation = CompileRequest({}, options, spec.evaluation)
        self._evaluator = self.programs.sibling(evaluation)
        self._owns_labels = LABELS not in feedable(model.signature)
        self._shares_rungs = replicas.count > 1 and fixed_shapes(model.signature) is None
        self._info: TrainingInfo | None = None
        self._asked: _Choice | None = None
        """The user's spec and its info, once a checkpoint may have taken their place."""
        self._has_seen_labels = False
        self.is_flushed = False
        """Whether the accumulators have been applied ahead of their window's end."""
        self._plans: dict[str, Plan] = {}
        self._largest_batch: _Sizes = {}
        """The shapes of the step with most elements. A short batch takes the rung of its rows."""
        self.lock = RLock()
        after_fork(self, Trainer._leave_parent)
        self._checkpoint_locks = deque[FileLock](maxlen=_MOST_LOCKS)
        self.spill_folder = spill_folder(options.spill_dir)
        self.model_checksums: Mapping[str, str] = {}
        self.is_torn = False
        """Whether a step failed in a way that may have left a part of its update."""

        locations = replace(locations_of(options), sharded_state=spec.shard_limit)
        self.variables = TrainingVariables(self._machine, replicas, locations)
        self.variables.scalar(SEED)[...], self.rate = seed, self.optimizer.lr
        self.variables.scalar(WARMUP_STEPS)[...] = self.optimizer.warmup_steps
        self.variables.scalar(TOTAL_STEPS)[...] = self.optimizer.total_steps or 0

    @property
    def steps_done(self) -> int:
        return int(self.variables.scalar(STEP))

    @property
    def rate(self) -> float:
        return float(self.variables.scalar(RATE))

    @rate.setter
    def rate(self, value: float) -> None:
        self.variables.scalar(RATE)[...] = value

    def training_info(
        self, shapes: Shapes | None = None, label_shape: StaticShape = ()
    ) -> TrainingInfo | None:
        """What trains, whose variables the first call declares. It is None if it needs shapes."""
        if self._info is None and (found := self.info_at(shapes, label_shape)):
            self._machine.state.declare(map(self.variables.as_held, found.state))
            # Taken at once, since a checkpoint must be possible after the files have gone.
            self.model_checksums = self.model.checksums(found.tensors, self._machine.state)
            self._info = found
            for message in found.warnings:
                self._warn(message)
        return self._info

    def info_at(
        self, shapes: Shapes | None = None, label_shape: StaticShape = ()
    ) -> TrainingInfo | None:
        """What would train at these shapes, or else at the model's own or at guessed ones."""
        shapes = fixed_shapes(self.model.signature) if shapes is None else shapes
        request = CompileRequest(shapes or {}, self._options, self._spec, (), label_shape)
        return self.model.training_info(request, guess_shapes=shapes is None)

    def expect_batches(self, full_batch: Shapes) -> None:
        """Says that batches come from a data set, and have at most these shapes."""
        self.programs.expect_batches(full_batch)

    def expect_evaluation(self, shapes: Shapes, label_shape: StaticShape, step: Shapes) -> None:
        """Announces the batches to evaluate, whose program also has room for a `step`'s rows."""
        self._evaluator.expect_batches(cover_of(shapes, step))
        self._evaluator.expect(shapes, label_shape)

    def specialize(
        self,
        feed: Mapping[str, Array | ArrayType],
        to_evaluate: bool,
        computed: ComputedRanges | None = None,
    ) -> Specialization:
        inputs = {name: x for name, x in feed.items() if name != LABELS or not self._owns_labels}
        programs = self._evaluator if to_evaluate else self.programs
        shapes = {name: array.shape for name, array in inputs.items()}
        if self._shares_rungs:
            shapes = self._largest_shapes(shapes, to_evaluate)
        cover, most = cover_of(shapes, self._largest_batch), _elements(self._largest_batch)
        if _elements(cover) > _MOST_GROWTH * most:
            # A few long rows are no short batch, and need no room for many.
            cover = shapes
        found = programs.specialize(inputs, label_shape_of(feed, self._spec.loss), cover, computed)
        if not to_evaluate and _elements(shapes) > most:
            self._largest_batch = shapes
        return found

    def _largest_shapes(self, own: _Sizes, to_evaluate: bool) -> _Sizes:
        """The largest size of each axis among the replicas, so that all climb to one rung."""
        largest = dict(own)
        number, purpose = self.steps_done + 1, "evaluating" if to_evaluate else "taking a step"
        try:
            every = self.replicas.collect(dict(largest), purpose)
        except InputError as error:
            # It is another replica's, which never came to this step.
            raise InputError(str(error) if to_evaluate else f"step {number}: {error}") from None
        for theirs in every:
            for name, shape in theirs.items():
                if name in largest and len(shape) == len(largest[name]):
                    largest[name] = tuple(map(max, shape, largest[name]))
        return largest

    def prepare(
        self, feed: Batch, to_evaluate: bool = False, computed: ComputedRanges | None = None
    ) -> tuple[LoadedProgram, Batch]:
        """The program for a batch, compiled if need be, and the batch as that program takes it."""
        inputs, loaded = dict(feed), self.specialize(feed, to_evaluate, computed)
        label_shape = label_shape_of(feed, self._spec.loss)
        self.training_info(loaded.shapes, label_shape)
        if not to_evaluate and (plan := loaded.program.executable.plan):
            self._plans[shapes_key(loaded.request.shapes)] = plan
        for stream in loaded.program.executable.inputs:
            if stream.name == LABELS and self._owns_labels:
                inputs[LABELS] = fitted_labels(
                    feed.get(LABELS), loaded.shape_of(stream), stream.dtype
                )
        if not self._has_seen_labels:
            self._has_seen_labels = True
            if message := unshifted_warning(inputs):
                self._warn(message)
            if len(label_shape) > 1:
                # Only a batch's shapes can raise doubts about the axis of the classes.
                info = self.info_at(loaded.request.shapes, loaded.request.label_shape)
                for message in info.warnings if info else ():
                    if message not in self._known().warnings:
                        self._warn(message)
        # IR that was imported for inference draws by these.
        self._machine.seed, self._machine.runs = int(self.variables.scalar(SEED)), self.steps_done
        return loaded.program, inputs

    def step(self, feed: Batch, is_active: bool = True) -> dict[str, Array]:
        """Takes one step. An inactive replica takes part, but its examples count for nothing."""

        def attempt(computed: ComputedRanges) -> tuple[dict[str, Array], int]:
            program, inputs = self.prepare(feed, computed=computed)
            number, self.variables.scalar(ACTIVE)[...] = self.steps_done + 1, is_active
            return self._update(program, inputs, number), number

        with self.lock, self.replicas.together():
            outputs, number = self._repeating(self.programs, attempt)
            if self.steps_done == number:
                return outputs
        loss = float(outputs[LOSS])
        cause = f"the loss is {'NaN' if math.isnan(loss) else 'infinite'}"
        if math.isfinite(loss):
            cause = f"the loss is {loss:.6g}, but a gradient is NaN or infinite"
            remedy = "check the data, and look for a square root, a norm or a logarithm at zero"
        else:
            remedy = "check the data, lower the learning rate or clip gradients"
        raise Error(f"step {number}: {cause}, so the step changed nothing; {remedy}")

    def _update(self, program: LoadedProgram, inputs: Batch, number: int) -> dict[str, Array]:
        """Runs the step's program, and notes a failure that may leave a part of its update."""
        # What fails here has changed nothing.
        program.make_resident()
        self._machine.state.remote.check_streamed()
        try:
            return program.run(inputs)
        except InputError as error:
            error.args = (f"step {number}: {error}",)
            raise
        except Error as error:
            # Among replicas, other errors tell of one that never began the step.
            is_transfer = isinstance(error, TransferError | ModelError)
            self.is_torn |= is_transfer or self.replicas.count == 1
            raise

    @property
    def pending_steps(self) -> int:
        """The number of steps whose gradients wait in the accumulators."""
        return 0 if self.is_flushed else self.steps_done % self._options.accumulation_steps

    def flush(self, feed: Batch, is_active: bool = True) -> None:
        """Updates the weights from the pending steps. No step may follow.

        The step's own program does this, so it needs a batch, which counts for nothing.
        """
        with self.lock, self.replicas.together():
            program, inputs = self.prepare(feed)
            # IR that had its optimizer already may have no way to do it.
            if FLUSH in program.executable.main.variables:
                program.make_resident()
                self.variables.scalar(ACTIVE)[...], self.variables.scalar(FLUSH)[...] = is_active, 1
                self._update(program, inputs, self.steps_done)
                self.is_flushed = True

    def evaluate(self, feed: Batch, is_active: bool = True) -> dict[str, Array]:
        def attempt(computed: ComputedRanges) -> dict[str, Array]:
            program, inputs = self.prepare(feed, True, computed)
            self.variables.scalar(ACTIVE)[...] = is_active
            return program.run(inputs)

        with self.lock, self.replicas.together():
            return self._repeating(self._evaluator, attempt)

    def _repeating(self, programs: ProgramCache, attempt: Callable[[ComputedRanges], _T]) -> _T:
        # Replicas choose their programs together, which one that stops alone cannot do.
        return attempt(ComputedRanges()) if self.replicas.count > 1 else programs.repeating(attempt)

    def weight(self, name: str) -> Array:
        with self.lock:
            if not self.variables.sharded([name]):
                return self.programs.weight(name)
            value = self.variables.values([name])[name]
            with self.replicas.together(), self.model.budget.reserve(value.nbytes):
                return value.copy()

    @property
    def has_adapter(self) -> bool:
        return LORA in self.settings

    def stored(self) -> Values:
        """The model's own tensors."""
        return {x.name: self._machine.state.value_of(x) for x in self._known().tensors}

    def adapted(self, weights: Values) -> AdaptedWeights:
        """The adapter and the model's own tensors, given the `weights` that have trained."""
        info, value_of = self._known(), self._machine.state.value_of
        assert info.adaptation is not None
        present = {**{x.name: value_of(x) for x in info.adapter_tensors}, **weights}
        return AdaptedWeights(self._spec.lora, info.adaptation, self.stored(), present)

    def claim_checkpoint(self, path: Path, sources: Sequence[Path] = ()) -> Path:
        """The file to write, once it is known to harm nothing. Its folder is made and locked."""
        with writing(file := checkpoint_file(path)):
            self.check_names(file)
            file.parent.mkdir(parents=True, exist_ok=True)
            check_destination(file, [*self.model.files, *sources])
            if (lock := lock_checkpoint(file)) in self._checkpoint_locks:
                self._checkpoint_locks.remove(lock)
            self._checkpoint_locks.append(lock)
        return file

    def save(self, path: Path, run: Mapping[str, Any] | None = None) -> None:
        def write(arrays: Values) -> None:
            with writing(file := self.claim_checkpoint(path)), self._checkpoint_locks[-1].turn:
                write_checkpoint(file, arrays, self._record(self._known(), run or {}))

        with self.lock, self.replicas.together():
            self._known()
            if self.is_torn:
                raise Error(
                    "a failed step may have left a part of its update, so nothing was saved; go "
                    "back to an earlier checkpoint"
                )
            self.variables.write(
                write,
                self.variables.values(sorted(self.variables.declared.keys() - UNSAVED)),
                "saved",
            )

    def load(
        self, path: Path, check: Callable[[Checkpoint], None], lazily: bool = False
    ) -> Checkpoint:
        """Loads a checkpoint, and changes nothing unless all of it fits, on every replica.

        `check` is the caller's own test of it.
        `lazily` leaves tensors in the file until a program says where it wants them.
        """
        with self.lock, self.replicas.together():
            # Replica 0 may have been writing it until now.
            self.replicas.collect(None, "opening a checkpoint")
            saved = (checkpoint := Checkpoint.open(path)).record
            info = self._known({name: tuple(shape) for name, shape in saved.shapes.items()})
            expected: dict[str, Typed] = {
                **self.variables.values([*self.variables.weights(), *SAVED_SCALARS])
            }
            if choice := self._choice_in(checkpoint, info):
                info = choice[1]
                expected = {
                    **{x.name: x for x in info.state},
                    **self.variables.values(SAVED_SCALARS),
                }
            checkpoint.check(self._record(info, {}), expected)
            rate, types, state = self.rate, checkpoint.types, self._machine.state
            uncached = state.bypasses_page_cache
            checkpoint.verify(partial(state.remote.checksum, uncached=uncached, is_model=False))
            check(checkpoint)
            self.replicas.agree({"the checkpoint": checkpoint.description()}, "loading it")
            is_resident = locations_of(self._options).are_default
            capacity = None if lazily else self.model.budget.spare_bytes() if is_resident else 0
            if choice:
                self._adopt(*choice)
            self.is_torn = True
            for name in self.variables.declared.keys() - types.keys() - UNSAVED:
                # The optimizer had no state yet.
                state.forget(name)
            for variable in checkpoint.variables(self._options.accumulation_steps):
                state.assign(self.variables.as_held(variable), capacity)
            self.is_torn = False
            if self.model.budget.memory is not None:
                uncache(checkpoint.path)
            if saved.lr != self.optimizer.lr:
                self.rate = rate
            self._largest_batch = {name: tuple(x) for name, x in saved.largest_batch.items()}
            self._follow(checkpoint)
            return checkpoint

    def _choice_in(self, checkpoint: Checkpoint, info: TrainingInfo) -> _Choice | None:
        """The spec that trains what a checkpoint did and its info, unless the present one does.

        Releases differ in what they train by default. The user's own choices are never overruled.
        """
        spec, asked = self._asked = self._asked or (self._spec, info)
        trained = asked.undecided & checkpoint.types.keys()
        training = asked.undecided & {variable.name for variable in info.state}
        if trained == training or checkpoint.record.graph != info.graph:
            return None
        train = (*(spec.train or ["*"]), *sorted(trained))
        spec = replace(spec, train=train, freeze=(*spec.freeze, *sorted(asked.undecided - trained)))
        found = self.model.training_info(CompileRequest(info.shapes, self._options, spec), False)
        return found and (spec, found)

    def _adopt(self, spec: TrainingSpec, info: TrainingInfo) -> None:
        """Trains other weights from here on, whose values the caller then loads."""
        old, new = ({variable.name for variable in each.state} for each in (self._known(), info))
        changes = {"will train": sorted(new - old), "will not train": sorted(old - new)}
        phrases = (f"{listed(names)} {verb}" for verb, names in changes.items() if names)
        self._warn(f"as in the checkpoint's own run, {', and '.join(phrases)}")
        self._spec, self._info, self._plans = spec, info, {}
        self.programs.start_over(spec)
        self._evaluator.start_over(spec.evaluation)
        for variable in info.state:
            if variable.name not in self.variables.declared:
                # A frozen copy may still be in memory.
                self._machine.state.declare([variable])
                self._machine.state.forget(variable.name)

    def _follow(self, checkpoint: Checkpoint) -> None:
        """Adopts a checkpoint's plans, for the same bits, unless another budget is given now."""
        is_wanted = budget_of(self._options) in (None, checkpoint.record.memory)
        if is_wanted and not checkpoint.plans.items() <= self._plans.items():
            self._plans |= checkpoint.plans
            self.programs.start_over(replace(self._spec, plans=tuple(sorted(self._plans.items()))))

    def warn_of_pending_steps(self) -> None:
        if (pending := self.pending_steps) and self.replicas.rank == 0:
            period = self._options.accumulation_steps
            self._warn(
                f"the export lacks the last {pending} of {self.steps_done} steps, whose gradients "
                f"are only accumulated; export after a multiple of {period} steps"
            )

    def close(self) -> None:
        self._checkpoint_locks.clear()
        self.programs.close()
        self._evaluator.close()

    def _leave_parent(self) -> None:
        """Refuses to go on in a child that was forked in the middle of another thread's call."""
        if not self.lock.acquire(blocking=False):
            self._machine.abandon()
        self.lock = RLock()

    def _agree(self, seed: int) -> None:
        options, spec = self._options, self._spec
        names = (field.name for field in fields(options) if field.name not in _LOCAL_OPTIONS)
        terms = {f"the option {name}": getattr(options, name) for name in names}
        terms |= {"the optimizer": self.optimizer.kind, "the seed": seed}
        terms |= {f"the optimizer's {key}": value for key, value in asdict(self.optimizer).items()}
        terms |= {"the loss": spec.loss, "what trains": (spec.train, spec.freeze)}
        terms |= {"LoRA": (self.settings.get(LORA), spec.lora and spec.lora.targets)}
        self.replicas.agree(terms, "opening a session")
        checksum = f"one with checksum {self.model.checksum(self._machine.state)}"
        self.replicas.agree({"the model": checksum}, "opening a session")

    def check_names(self, path: Path) -> None:
        """Refuses weights whose names a safetensors file cannot hold."""
        check_names(path, [variable.name for variable in self._info.state] if self._info else [])

    def _known(self, shapes: Shapes | None = None) -> TrainingInfo:
        if (info := self._info or (None if shapes is None else self.training_info(shapes))) is None:
            raise InputError(
                f"what trains depends on the shape of {open_inputs(self.model.signature)}; "
                "call step or evaluate first"
            )
        return info

    def _record(self, info: TrainingInfo, run: Mapping[str, Any]) -> Record:
        kind, lr = self.optimizer.kind, self.optimizer.lr
        plans = {shapes: plan.to_record() for shapes, plan in self._plans.items()}
        memory = budget_of(self._options)
        origin = self.model_checksums, self.settings, self._largest_batch
        return Record(info.graph, info.shapes, info.fixed, kind, lr, run, memory, plans, *origin)
