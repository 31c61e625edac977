"""A whole training run over a data set, with validation, a log and checkpoints."""

import time
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...protocol.results import TrainingInfo
from ...runtime.executable import Executable
from ...support.conventions.training import LOSS
from ...support.dtypes import is_integer
from ...support.errors import Error, InputError, NeedsElementsError
from ...support.files.space import check_space
from ...support.interrupts import STOP_SIGNALS, Interrupts, interruption
from ...support.messages import reason
from ..data.examples import ArrayExamples, Examples
from .checkpoint import checkpoint_file
from .continuation import changed_settings, check_same_run
from .export import disk_claims, export, prepare_export
from .labels import check_range
from .log import Log, Report
from .rescue import rescue
from .trainer import Trainer
from .validation import validate

CHECKPOINT_SECONDS = 600


@dataclass(frozen=True)
class RunSettings:
    """How long a run is, and what it does on the way."""

    loss: str
    seed: int
    steps: int
    validate_every: int | None = None
    """The steps between validations. None means one after each epoch."""

    log: Path | None = None
    checkpoint: Path | None = None
    checkpoint_every: int | None = None
    """The steps between checkpoints. None means one every ten minutes."""


class TrainingLoop:
    """The loop of `abele train`. Bad data is refused when it is made, before the first step."""

    def __init__(
        self,
        trainer: Trainer,
        settings: RunSettings,
        data: Examples,
        validation: Examples | None,
        interrupts: Interrupts,
    ):
        self._trainer, self._settings, self._interrupts = trainer, settings, interrupts
        self._data, self._validation = data, validation
        self._replicas = replicas = trainer.replicas
        trainer.expect_batches(data.shapes)
        info = trainer.training_info(data.shapes, data.label_shape(settings.loss))
        assert info is not None
        self._info: TrainingInfo = info
        for examples in (data, validation):
            # Texts have been checked as they were tokenised.
            if isinstance(examples, ArrayExamples):
                self._check(examples)
        self._terms = {
            "--data": data.description(),
            "the checksum of --data": data.checksum(),
            "--loss": settings.loss,
            # A fixed batch size is each replica's, so the whole follows their number.
            "--batch-size": data.batch_size // (replicas.count if data.is_fixed else 1),
            "--seed": settings.seed,
            "--no-shuffle": data.seed is None,
        }
        held_out = validation and f"{validation.description()}, and {validation.checksum()} in all"
        schedule = {
            "the number of steps": settings.steps,
            "--checkpoint": settings.checkpoint is not None,
            "--checkpoint-every": settings.checkpoint_every,
            "--validate-every": settings.validate_every,
            "--validation": held_out,
        }
        replicas.agree({**self._terms, **schedule}, "starting a run")
        self._log: Log | None = None
        self._is_resumed = False
        self.saved_step: int | None = None
        """The step of the checkpoint on disk."""
        self._saved_at = time.monotonic()
        self._rescue_note: str | None = None

    def resume(self) -> list[str]:
        """Loads the checkpoint if there is one. Gives notes on what is different this time."""
        path, self._is_resumed = self._settings.checkpoint, True
        assert path is not None
        found = "one" if checkpoint_file(path).exists() else "none"
        self._replicas.agree({"the checkpoint that they find": found}, "resuming")
        if found == "none":
            return [f"{path} holds no checkpoint yet, so training starts from the beginning"]
        trainer, steps = self._trainer, self._settings.steps
        check = partial(check_same_run, trainer, self._info, self._terms, steps)
        checkpoint = trainer.load(path, check, lazily=True)
        self.saved_step = done = trainer.steps_done
        trainer.is_flushed = checkpoint.is_flushed
        if (run := checkpoint.record.run) and not run.get("is_order_keyed"):
            self._data.shuffle.use_fisher_yates()
        notes = changed_settings(checkpoint.record, trainer.settings)
        return [f"resuming after step {done} of {steps}", *notes]

    def prepare(self, output: Path | None) -> None:
        """Makes every program and counts the disk space, so that nothing is refused later.

        Without an `output` nothing will run, and the programs serve a run of any length.
        """
        trainer, data, validation = self._trainer, self._data, self._validation
        done = trainer.steps_done
        steps = self._settings.steps if output else done + len(data) + 1
        epoch_end = done + len(data) - 1 - done % len(data)
        needed = [(data, n) for n in (done, epoch_end, epoch_end + 1) if n < steps]
        if validation is not None:
            needed += [(validation, 0), (validation, len(validation) - 1)]
            trainer.expect_evaluation(
                validation.shapes, validation.label_shape(self._settings.loss), data.shapes
            )
        prepare_export(trainer, output)
        executables: list[Executable] = []
        for examples, number in needed:
            size = examples.sizes[-1 if (number + 1) % len(examples) == 0 else 0]
            with _blaming(examples):
                # No batch is in memory beside the compiler.
                with suppress(NeedsElementsError):
                    trainer.specialize(examples.types_of(size), examples is validation)
                program = trainer.prepare(examples.batch(number), examples is validation)[0]
            executables.append(program.executable)
            examples.take_as({stream.name: stream.dtype for stream in program.executable.inputs})
        if output is not None:
            checkpoint = self._settings.checkpoint
            check_space(disk_claims(trainer, executables, output, checkpoint, self._saves))

    @property
    def _saves(self) -> int:
        """How many checkpoints there will be at once, beyond one that is there already."""
        left = self._settings.steps - self._trainer.steps_done
        is_replaced = left > (self._settings.checkpoint_every or 1) and self.saved_step is None
        return min(left, 1) + is_replaced

    def train(self, show: Callable[[Report], None], output: Path) -> None:
        """Takes the steps that are left, and exports the model.

        A signal lets the step finish. After a signal or an error the last good state is saved, and
        `recovery_notes` say where.
        """
        log = self._settings.log if self._replicas.rank == 0 else None
        # Replicas must all stop after the same step.
        in_step = self._interrupts.held() if self._replicas.count > 1 else nullcontext()
        with closing(Log(log)) if log else nullcontext() as self._log, in_step:
            done = self._trainer.steps_done
            is_validated = self._log and self._log.rewind(done if self._is_resumed else None)
            try:
                with self._replicas.together():
                    # The run that made the checkpoint may have stopped before it validated.
                    is_missing = bool(done) and not is_validated and self._replicas.rank == 0
                    (is_owed,) = self._any(is_missing)
                    if is_owed:
                        self._validate_if_due(show)
                    while self._trainer.steps_done < self._settings.steps:
                        self._advance(show)
                    self._save()
                    # After the checkpoint, so that a longer run can go on inside the window.
                    if self._trainer.pending_steps:
                        self._apply_last_window(show, is_owed or done < self._settings.steps)
                    export(self._trainer, output)
                    # A replica that is done must still be there if another needs to save.
                    self._replicas.collect(None, "ending the run")
                # All is written, so nothing is left for a signal to stop.
                self._interrupts.hold_for_good()
            except BaseException as error:
                self._interrupts.hold_for_good()
                # Ctrl-C without --checkpoint is the way to abandon a run.
                if self._settings.checkpoint or type(error) is not KeyboardInterrupt:
                    self._rescue_note = self._keep_work(output)
                raise

    def _apply_last_window(self, show: Callable[[Report], None], validates: bool) -> None:
        number = self._trainer.steps_done - 1
        with self._interrupts.held():
            self._trainer.flush(self._data.batch(number), bool(self._data.part(number)))
        if validates:
            self._validate_if_due(show, is_last=True)

    def recovery_notes(self) -> list[str]:
        """Notes on how to go on with a run that has stopped early."""
        notes: list[str] = []
        if self.saved_step is not None:
            where = self._settings.checkpoint
            notes.append(f"step {self.saved_step} is saved in {where}; go on with --resume")
        return [*notes, self._rescue_note] if self._rescue_note else notes

    def _keep_work(self, output: Path) -> str | None:
        """Saves the steps that no checkpoint has. Gives a note, unless the checkpoint took them."""
        trainer = self._trainer
        if (done := trainer.steps_done) == (self.saved_step or 0):
            return None
        try:
            is_uneven = len(set(self._replicas.collect(done, "stopping"))) > 1
            (trainer.is_torn,) = self._any(trainer.is_torn)
            if is_uneven or (trainer.is_torn and self.saved_step is not None):
                return "the last step failed halfway, so its weights were not saved"
            if self._any(trainer.variables.overflowed_weight() is not None)[0]:
                return f"the weights of step {done} are NaN or infinite, so they were not saved"
            if self._settings.checkpoint:
                with suppress(Error):
                    # The log may be what has failed.
                    return self._save(needs_log=False)
            return rescue(trainer, output, self._progress())
        except (Error, OSError, MemoryError) as error:
            return f"step {done} could not be saved: {reason(error)}"

    def _advance(self, show: Callable[[Report], None]) -> None:
        self._step(show)
        self._validate_if_due(show)
        signalled = (number in self._interrupts.received for number in STOP_SIGNALS)
        is_due, *signalled = self._any(self._is_checkpoint_due(), *signalled)
        if any(signalled):
            raise interruption(STOP_SIGNALS[signalled.index(True)])
        # A weight that has overflowed is for the next step's loss to report.
        if is_due and not self._any(self._trainer.variables.overflowed_weight() is not None)[0]:
            self._save()

    def _any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any replica."""
        return [count > 0 for count in self._replicas.total(flags, "between two steps")]

    def _check(self, examples: ArrayExamples) -> None:
        if self._info.adds_labels:
            examples.add_labels()
        examples.check_elements()
        for name, classes in self._info.classes.items():
            for first, rows in examples.iter_rows(name) if self._fits(examples, name) else ():
                check_range(f"{name!r} in {examples.path}", rows, classes, first)

    def _fits(self, examples: Examples, name: str) -> bool:
        """Whether the known classes hold for this array. Their number may follow a shape."""
        mine, known = (
            {input: shape[1:] for input, shape in shapes.items()}
            for shapes in (examples.shapes, self._info.shapes)
        )
        return mine == known and is_integer(examples.types_of(examples.sizes[0])[name].dtype)

    def _step(self, show: Callable[[Report], None]) -> None:
        start = time.perf_counter()
        batch = self._data.batch(number := self._trainer.steps_done)
        with self._interrupts.held():
            loss = float(self._trainer.step(batch, bool(self._data.part(number)))[LOSS])
            report = Report("train", self._trainer.steps_done, loss, time.perf_counter() - start)
            self._record(report, show)

    def _validate_if_due(self, show: Callable[[Report], None], is_last: bool = False) -> None:
        done, every = self._trainer.steps_done, self._settings.validate_every or len(self._data)
        if done == self._settings.steps and self._trainer.pending_steps and not is_last:
            return
        if self._validation is not None and (done % every == 0 or done == self._settings.steps):
            with _blaming(self._validation):
                report = validate(self._trainer, self._info, self._validation)
            self._record(report, show)

    def _record(self, report: Report, show: Callable[[Report], None]) -> None:
        if self._log:
            self._log.append(report)
        show(report)

    def _is_checkpoint_due(self) -> bool:
        if every := self._settings.checkpoint_every:
            return self._trainer.steps_done % every == 0
        is_late = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        return is_late and self._settings.checkpoint is not None

    def _progress(self) -> dict[str, Any]:
        """The run's own part of a checkpoint's metadata."""
        epoch, batch = divmod(self._trainer.steps_done, len(self._data))
        position = {"epoch": epoch, "batch": batch, "is_order_keyed": self._data.shuffle.is_keyed}
        if self._trainer.is_flushed:
            position["is_flushed"] = True
        return {**position, "terms": self._terms, "initial": dict(self._info.initial)}

    def _save(self, needs_log: bool = True) -> None:
        done = self._trainer.steps_done
        if self._settings.checkpoint is None or done == (self.saved_step or 0):
            return
        with self._interrupts.held():
            # The log may be ahead of the checkpoint, but never behind it.
            with nullcontext() if needs_log else suppress(Error):
                if self._log:
                    self._log.sync()
            self._trainer.save(self._settings.checkpoint, self._progress())
            self.saved_step, self._saved_at = done, time.monotonic()


@contextmanager
def _blaming(examples: Examples) -> Generator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{examples.path}: {error}") from None
