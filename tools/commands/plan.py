"""`abele plan`."""

import json
from argparse import Namespace
from dataclasses import asdict
from math import ceil
from pathlib import Path

from ...protocol.feeds import Shapes, fixed_shapes, open_inputs
from ...protocol.options import Options
from ...protocol.request import Recipe
from ...runtime.cache import spill_folder
from ...runtime.cores import usable_cores
from ...runtime.process_memory import available_bytes
from ...runtime.replicas import HostShare
from ...session.budget import with_threads
from ...session.data.examples import Examples
from ...session.data.reading import ArrayReader
from ...session.forecast import forecast
from ...session.model import Model, Request
from ...session.programs import options_for
from ...session.training.loop import CHECKPOINT_SECONDS
from ...support.errors import Error, InputError, OptionError
from ...support.files.destinations import check_destination, replacing, writing
from ...support.files.space import Claim, check_space
from ..chip_report import show_estimate
from ..reports.page import page
from ..reports.summary import Job, Summary
from ..terminal import say
from .flags import batches_of, model_of, options_of, recipe_of, too_few_examples


def main(flags: Namespace) -> None:
    _check_flags(flags)
    share = _share(flags.replicas or 1)
    model = model_of(flags, options := with_threads(share, options_of(flags)), share)
    if flags.html:
        given = (flags.input, flags.data, flags.validation, flags.config)
        check_destination(flags.html, [*model.files, *filter(None, given)])
    if flags.loss is None:
        requests, steps = _run(flags, model, options)
    else:
        recipe = model.replicated(recipe_of(flags), flags.replicas or 1)
        requests, steps = _training(flags, model, options, recipe)
    if flags.print_pipeline:
        print(model.pipeline_text(requests[0]))
        return
    expected = forecast(model, requests)
    job = Job(steps, _checkpoints(flags, steps, expected.timeline.seconds), flags.loss is not None)
    summary = Summary(flags.model.name, expected, job, options, model.file_bytes)
    try:
        check_space([Claim("spilled tensors", spill_folder(options.spill_dir), expected.spill)])
    except Error as error:
        say("abele", "warning", str(error))
    if flags.html:
        with writing(flags.html), replacing(flags.html.resolve()) as file:
            file.write_text(page(summary), encoding="utf-8")
    estimate = expected.executable.estimate
    if flags.json:
        on_chip = {} if estimate is None else {"ipu_estimate": asdict(estimate)}
        print(json.dumps({**summary.figures(), **on_chip}, indent=2))
    else:
        summary.show()
        show_estimate(estimate)


def _check_flags(flags: Namespace) -> None:
    training = flags.data, flags.validation, flags.train, flags.freeze, (flags.replicas or 1) > 1
    if flags.loss is None and any(training):
        raise OptionError("to plan training, name its --loss")
    if flags.loss is not None and (flags.input or flags.fetch):
        raise OptionError("--input and --fetch are for a run, and --loss is for training")
    if flags.print_pipeline and (flags.json or flags.html):
        raise OptionError("--print-pipeline prints only the passes; leave out --json and --html")


def _share(replicas: int) -> HostShare | None:
    """They may be meant for other hosts, so each is granted all the memory that is free here."""
    threads = max(usable_cores() // replicas, 1)
    return HostShare(replicas, threads, available_bytes()) if replicas > 1 else None


def _run(flags: Namespace, model: Model, options: Options) -> tuple[list[Request], int]:
    """The programs that the command would compile, and its number of steps."""
    if flags.input is None:
        return [Request(_fixed_shapes(flags, model), options)], 1
    with ArrayReader(flags.input) as reader:
        batches = batches_of(flags, model, reader)
        full, *short = map(batches.shapes_of, batches.sizes)
        known = model.with_known_inputs(full, batches.small_arrays())
        requests = [Request(known, options)]
        # Which program a batch needs may depend on its elements.
        if repr(known) == repr(full):
            requests += (Request(shapes, options_for(shapes, full, options)) for shapes in short)
        return requests, len(batches)


def _training(
    flags: Namespace, model: Model, options: Options, recipe: Recipe
) -> tuple[list[Request], int]:
    def examples(path: Path) -> Examples:
        with ArrayReader(path) as reader:
            return Examples(model.signature, reader, flags.batch_size, replicas=recipe.replicas)

    if flags.data is None:
        shapes, steps = [_fixed_shapes(flags, model)], flags.steps or 1
    else:
        data = examples(flags.data)
        if data.batch_size < recipe.replicas:
            say("abele", "warning", too_few_examples(data.batch_size, recipe.replicas))
        steps = flags.steps or (flags.epochs or 1) * len(data)
        shapes = [*map(data.shapes_of, data.sizes[: 1 if steps < len(data) else None])]
    programs = [(each, recipe.lasting(steps)) for each in shapes]
    if flags.validation:
        held_out = examples(flags.validation)
        programs += ((held_out.shapes_of(size), recipe.evaluation) for size in held_out.sizes)
    requests = [Request(x, options_for(x, shapes[0], options), recipe) for x, recipe in programs]
    model.expected = requests[len(shapes) :][:1]
    return requests, steps


def _fixed_shapes(flags: Namespace, model: Model) -> Shapes:
    if (shapes := fixed_shapes(model.signature)) is None:
        raise InputError(
            f"{flags.model} leaves the shape of {open_inputs(model.signature)} open; "
            f"pass {'--data' if flags.loss else '--input'} with arrays that fix it"
        )
    return shapes


def _checkpoints(flags: Namespace, steps: int, step_seconds: float) -> int:
    if flags.loss is None or flags.checkpoint is None:
        return 0
    if flags.checkpoint_every:
        return ceil(steps / flags.checkpoint_every)
    return min(int(steps * step_seconds / CHECKPOINT_SECONDS) + 1, steps)
