"""`abele train`."""

from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ...runtime.replicas import join
from ...session.budget import with_threads
from ...session.training.export import check_export
from ...session.training.log import Report
from ...session.training.loop import RunSettings, TrainingLoop
from ...session.training.trainer import Trainer
from ...support.errors import Error, OptionError
from ...support.files.destinations import check_distinct, real_path
from ...support.interrupts import Interrupts
from ..terminal import note, progress, show, warn
from .data import bounded, examples_of, loss_of
from .flags import model_of, options_of, steps_of, too_few_examples, training_of

_NEEDS = {"resume": "checkpoint", "checkpoint_every": "checkpoint", "validate_every": "validation"}


def main(flags: Namespace) -> None:
    with Interrupts() as interrupts:
        _main(flags, interrupts)


def _main(flags: Namespace, interrupts: Interrupts) -> None:
    for flag, other in _NEEDS.items():
        if getattr(flags, flag) and not getattr(flags, other):
            raise OptionError(f"--{flag.replace('_', '-')} needs --{other}")
    replicas = join()
    if flags.replicas not in (None, replicas.count):
        raise OptionError(
            f"--replicas is {flags.replicas}, but mpiexec started {replicas.count}; leave it out"
        )
    replicas.agree({"--resume": flags.resume}, "starting")
    share = replicas.fair_share()
    model = model_of(flags, options := with_threads(share, options_of(flags)), share)
    flags.loss = loss_of(flags, model)
    spec = training_of(flags)
    with ExitStack() as stack:
        data, validation, sources = examples_of(flags, model, stack, replicas.rank, replicas.count)
        assert data is not None
        sources += [flags.config] if flags.config else []
        if data.batch_size < replicas.count:
            raise OptionError(too_few_examples(data.batch_size, replicas.count))
        options = bounded(options, data, validation)
        steps = steps_of(flags, data)
        trainer = Trainer(model, spec.lasting(steps), options, flags.seed, warn, replicas)
        stack.enter_context(closing(trainer))
        saving = flags.log, flags.checkpoint, flags.checkpoint_every
        settings = RunSettings(flags.loss, flags.seed, steps, flags.validate_every, *saving)
        run = TrainingLoop(trainer, settings, data, validation, interrupts)
        if replicas.rank == 0 and not flags.is_ahead:
            _check_destinations(flags, trainer, [*map(Path, model.files), *sources])
        if flags.resume:
            note(*run.resume())
        if flags.is_ahead:
            # A `TrainingSession` asks this before it has a batch.
            with suppress(Error):
                trainer.info_at()
            run.prepare(None)
            return
        _train(run, settings, trainer.steps_done, flags.output)
    show(f"wrote {flags.output} after {steps:,} step{'s' * (steps != 1)}")


def _check_destinations(flags: Namespace, trainer: Trainer, sources: list[Path]) -> None:
    files: list[Path] = []
    if flags.checkpoint:
        files.append(file := trainer.claim_checkpoint(flags.checkpoint, sources))
        if file.exists() and not flags.resume:
            raise OptionError(
                f"{file} exists; pass --resume to go on from it, or choose another --checkpoint"
            )
    files += check_export(trainer, flags.output, sources)
    if flags.log:
        check_distinct(flags.log, [*sources, *files])
        files.append(flags.log)
    if len(set(map(real_path, files))) < len(files):
        raise OptionError("--output, --checkpoint and --log must name different files")
    for flag, path in (("--checkpoint", flags.checkpoint), ("--log", flags.log)):
        if path and real_path(path).is_relative_to(real_path(flags.output)):
            raise OptionError(f"--output is replaced whole, so {flag} must lie outside it")


def _train(run: TrainingLoop, settings: RunSettings, done: int, output: Path) -> None:
    try:
        with progress(settings.steps, done) as advance:

            def report(report: Report) -> None:
                if report.kind == "train":
                    advance(f"loss {report.loss:.4g}")
                    return
                accuracy = "" if report.accuracy is None else f", accuracy {report.accuracy:.2%}"
                show(f"step {report.step:,}: validation loss {report.loss:.4g}{accuracy}")

            run.prepare(output)
            run.train(report, output)
    except BaseException:
        note(*run.recovery_notes())
        raise
