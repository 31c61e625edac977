"""A whole training run over a data set, with validation, a log and checkpoints."""

import signal
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...protocol.results import TrainingInfo
from ...runtime.executable import Executable
from ...support.dtypes import is_integer
from ...support.errors import InputError, NeedsElementsError, OptionError
from ...support.files.space import check_space
from ...support.messages import listed
from ...support.training import LABELS, LOSS, PREDICTIONS
from ..data.examples import Examples
from .checkpoint import checkpoint_file
from .labels import check_range, counted
from .log import Log, Report
from .trainer import Trainer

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
        self, trainer: Trainer, settings: RunSettings, data: Examples, validation: Examples | None
    ):
        self._trainer, self._settings, self._data, self._validation = (
            trainer,
            settings,
            data,
            validation,
        )
        self._replicas = replicas = trainer.replicas
        trainer.expect_batches(data.shapes)
        info = trainer.training_info(data.shapes)
        assert info is not None
        self._info: TrainingInfo = info
        for examples in (data,) if validation is None else (data, validation):
            self._check(examples)
        self._terms = {
            "--data": data.description(),
            "--loss": settings.loss,
            # A fixed batch size is each replica's, so the whole follows their number.
            "--batch-size": data.batch_size // (replicas.count if data.is_fixed else 1),
            "--seed": settings.seed,
            "--no-shuffle": data.seed is None,
        }
        schedule = {
            "the number of steps": settings.steps,
            "--checkpoint": settings.checkpoint is not None,
        }
        schedule |= {
            "--checkpoint-every": settings.checkpoint_every,
            "--validate-every": settings.validate_every,
        }
        held_out = validation.description() if validation and replicas.count > 1 else None
        replicas.agree({**self._terms, **schedule, "--validation": held_out}, "starting a run")
        self._log: Log | None = None
        self._is_resumed = False
        self.saved_step: int | None = None
        """The step of the checkpoint on disk."""
        self._saved_at = time.monotonic()

    def resume(self) -> list[str]:
        """Loads the checkpoint if there is one. Gives notes on what is different this time."""
        path, self._is_resumed = self._settings.checkpoint, True
        assert path is not None
        found = "one" if checkpoint_file(path).exists() else "none"
        self._replicas.agree({"the checkpoint that they find": found}, "resuming")
        if found == "none":
            return [f"{path} holds no checkpoint yet, so training starts from the beginning"]
        checkpoint = self._trainer.load(path, lazily=True)
        saved = checkpoint.record.run
        if others := _changes(saved.get("initial", {}), self._info.initial):
            checkpoint.refuse(
                f"its run began from other values of {listed(name for name, *_ in others)}",
                "it comes from another model",
            )
        for flag, old, new in _changes(saved.get("terms", {}), self._terms):
            checkpoint.refuse(
                f"{flag} was {old} and is now {new}", "resume as the run began, or start another"
            )
        self.saved_step = done = self._trainer.steps_done
        if done > self._settings.steps:
            raise OptionError(
                f"the checkpoint {checkpoint.path} is at step {done}, past the "
                f"{self._settings.steps} that this run has in all; ask for more steps or epochs"
            )
        changes = _changes(saved.get("optimizer", {}), self._optimizer_settings())
        return [
            f"resuming after step {done} of {self._settings.steps}",
            *(f"{name} was {old}, and from now on is {new}" for name, old, new in changes),
        ]

    def prepare(self, output: Path) -> None:
        """Makes every program and counts the disk space, so that nothing is refused later."""
        trainer, data, validation = self._trainer, self._data, self._validation
        done = trainer.steps_done
        epoch_end = done + len(data) - 1 - done % len(data)
        needed = [(data, n) for n in (done, epoch_end, epoch_end + 1) if n < self._settings.steps]
        if validation is not None:
            needed += [(validation, 0), (validation, len(validation) - 1)]
            trainer.expect_evaluation(validation.shapes)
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
        check_space(trainer.claims(executables, output, self._settings.checkpoint, self._saves))

    @property
    def _saves(self) -> int:
        """How many checkpoints there will be at once, beyond one that is there already."""
        left = self._settings.steps - self._trainer.steps_done
        is_replaced = left > (self._settings.checkpoint_every or 1) and self.saved_step is None
        return min(left, 1) + is_replaced

    def train(self, show: Callable[[Report], None]) -> None:
        """Takes the steps that are left. Ctrl-C lets the step finish, and saves it."""
        log = self._settings.log if self._replicas.rank == 0 else None
        with closing(Log(log)) if log else nullcontext() as self._log:
            done = self._trainer.steps_done
            is_validated = self._log and self._log.rewind(done if self._is_resumed else None)
            # Replicas must all stop after the same step.
            with _uninterrupted() if self._replicas.count > 1 else nullcontext(()) as held:
                try:
                    if self._any(bool(done) and not is_validated and self._replicas.rank == 0)[0]:
                        self._validate_if_due(show)
                    while self._trainer.steps_done < self._settings.steps:
                        self._advance(show, held)
                except KeyboardInterrupt:
                    self._save()
                    raise
                self._save()

    def _advance(self, show: Callable[[Report], None], interrupts: Sequence[int]) -> None:
        self._step(show)
        self._validate_if_due(show)
        is_interrupted, is_due = self._any(bool(interrupts), self._is_checkpoint_due())
        if is_interrupted:
            raise KeyboardInterrupt
        # A weight that has overflowed is for the next step's loss to report.
        if is_due and not self._any(self._trainer.overflowed_weight() is not None)[0]:
            self._save()

    def _any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any replica."""
        return [count > 0 for count in self._replicas.total(flags, "between two steps")]

    def _check(self, examples: Examples) -> None:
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
        return mine == known and is_integer(examples.batch(0)[name].dtype)

    def _step(self, show: Callable[[Report], None]) -> None:
        start = time.perf_counter()
        batch = self._data.batch(number := self._trainer.steps_done)
        with _uninterrupted():
            loss = float(self._trainer.step(batch, bool(self._data.part(number)))[LOSS])
            report = Report("train", self._trainer.steps_done, loss, time.perf_counter() - start)
            self._record(report, show)

    def _validate_if_due(self, show: Callable[[Report], None]) -> None:
        done, every = self._trainer.steps_done, self._settings.validate_every or len(self._data)
        if self._validation is not None and (done % every == 0 or done == self._settings.steps):
            with _blaming(self._validation):
                report = self._validate(self._validation)
            self._record(report, show)

    def _validate(self, examples: Examples) -> Report:
        """The mean over all labels that count or, for a loss without classes, over examples."""
        start, total, count, right = time.perf_counter(), 0.0, 0, list[int]()
        for number in range(len(examples)):
            batch = examples.batch(number)
            share = len(examples.part(number))
            outputs = self._trainer.evaluate(batch, is_active := share > 0)
            if is_active and len(self._info.classes) == 1:
                ((name, classes),) = self._info.classes.items()
                share = int(counted(batch[name], classes).sum())
            if PREDICTIONS in outputs:
                right.append(is_active * int((outputs[PREDICTIONS] == batch[LABELS]).sum()))
            total, count = total + float(outputs[LOSS]) * share, count + share
            # The budget has room for one batch at a time.
            del batch, outputs
        total, count, hits = self._replicas.total([total, count, sum(right)], "validating")
        count, seconds = max(count, 1), time.perf_counter() - start
        accuracy = hits / count if right else None
        return Report("validation", self._trainer.steps_done, total / count, seconds, accuracy)

    def _record(self, report: Report, show: Callable[[Report], None]) -> None:
        if self._log:
            self._log.append(report)
        show(report)

    def _is_checkpoint_due(self) -> bool:
        if every := self._settings.checkpoint_every:
            return self._trainer.steps_done % every == 0
        is_late = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        return is_late and self._settings.checkpoint is not None

    def _optimizer_settings(self) -> dict[str, Any]:
        settings = asdict(self._trainer.optimizer)
        return {name: value for name, value in settings.items() if not isinstance(value, tuple)}

    def _save(self) -> None:
        done = self._trainer.steps_done
        if self._settings.checkpoint is None or done == (self.saved_step or 0):
            return
        epoch, batch = divmod(done, len(self._data))
        run = {
            "epoch": epoch,
            "batch": batch,
            "terms": self._terms,
            "optimizer": self._optimizer_settings(),
        }
        run["initial"] = dict(self._info.initial)
        with _uninterrupted():
            # The log may be ahead of the checkpoint, but never behind it.
            if self._log:
                self._log.sync()
            self._trainer.save(self._settings.checkpoint, run)
            self.saved_step, self._saved_at = done, time.monotonic()


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(key, old[key], value) for key, value in new.items() if old.get(key, value) != value]


@contextmanager
def _blaming(examples: Examples) -> Generator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{examples.path}: {error}") from None


@contextmanager
def _uninterrupted() -> Generator[Sequence[int]]:
    """Holds Ctrl-C back until the block is done. Gives a list that grows with each."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield ()
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if held:
        raise KeyboardInterrupt
