"""`abele plan`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from math import ceil

from ...protocol.feeds import KnownInput, Shapes
from ...protocol.options import Options
from ...protocol.request import CompileRequest
from ...protocol.service import CompilerService
from ...runtime.cache import spill_folder
from ...runtime.replicas import HostShare
from ...session.budget import with_threads
from ...session.forecast import forecast, settled
from ...session.generation.forecast import forecast_generation
from ...session.generation.sizing import DEFAULT_CONTEXT, Sizing
from ...session.model import Model
from ...session.programs import with_deciding_inputs
from ...session.rungs import Rungs
from ...session.training.loop import CHECKPOINT_SECONDS
from ...session.training.settings import beside_adapter
from ...support.errors import Error, OptionError
from ...support.files.destinations import check_destination, replacing, writing
from ...support.files.space import Claim, check_space
from ...support.system.cpu import usable_cores
from ...support.system.memory import available_bytes
from ..reports.chip import show_estimate
from ..reports.page import page
from ..reports.summary import Job, Summary
from ..terminal import warn
from .data import batches_of, bounded, examples_of, loss_of, open_data
from .flags import (
    can_only_generate,
    inference_request,
    largest_shapes,
    model_of,
    options_of,
    steps_of,
    too_few_examples,
    training_of,
)


def main(flags: Namespace) -> None:
    share = _share(flags.replicas or 1)
    model = model_of(flags, options := with_threads(share, options_of(flags)), share)
    if flags.data:
        flags.loss = loss_of(flags, model)
    _check_flags(flags)
    if flags.html:
        given = (flags.input, flags.data, flags.validation, flags.config)
        check_destination(flags.html, [*model.files, *filter(None, given)])
    if flags.loss is not None:
        _report(flags, model, *_training(flags, model, options))
    elif flags.input is None and (flags.context or can_only_generate(flags, model)):
        _report_generation(flags, Sizing(model, flags.context or DEFAULT_CONTEXT))
    elif flags.input is None:
        request = inference_request(flags, options).for_batch(
            largest_shapes(flags, model, "--input"), {}
        )
        _report(flags, model, [request], 1)
    else:
        _report_run(flags, model, inference_request(flags, options))


def _report_generation(flags: Namespace, sizing: Sizing) -> None:
    model = sizing.model
    if flags.print_pipeline:
        request, _ = sizing.requests(sizing.shape_for())
        _print_pipeline(model, request)
        return
    context = sizing.context if flags.context else sizing.short_context
    expected, generation = forecast_generation(sizing, context, flags.batch_size)
    job, options = Job(1, 0, trains=False), model.budget.options
    _show(flags, Summary(flags.model.name, expected, job, options, model.file_bytes, generation))


def _report_run(flags: Namespace, model: Model, request: CompileRequest) -> None:
    with open_data(flags, model, flags.input) as file:
        batches, request = batches_of(flags, model, request, file)
        (full, *short), arrays = map(batches.shapes_of, batches.sizes), batches.small_arrays()

    def report(shapes: Shapes) -> None:
        # Where elements decide a shape, nothing is known of the programs for later batches.
        is_decided = any(isinstance(shape, KnownInput) for shape in shapes.values())
        every = [shapes] if is_decided else [shapes, *short]
        _report(flags, model, [request.for_batch(each, full) for each in every], len(batches))

    with_deciding_inputs(report, full, arrays)


def _report(
    flags: Namespace,
    model: Model,
    requests: Sequence[CompileRequest],
    steps: int,
    evaluations: Sequence[CompileRequest] = (),
) -> None:
    """Prints what the flags ask for, about a job of these programs and so many steps."""
    rungs = Rungs(model, requests[0])
    for request in (*requests, *evaluations):
        rungs.ladder.check(request.shapes)
    requests, evaluations = ([*map(rungs.at_bounds, x)] for x in (requests, evaluations))
    for request in evaluations[:1]:
        model.budget.expect(request)
    if flags.print_pipeline:
        # Compiling refuses a budget that is too small, and chooses one if the model needs it.
        request, _ = settled(model, requests[0], {})
        _print_pipeline(model, request)
        return
    options = model.budget.options
    expected = forecast(model, [*requests, *evaluations], evaluations[:1])
    checkpoints = _checkpoints(flags, steps, expected.timeline.seconds)
    job = Job(steps, checkpoints, flags.loss is not None, bool(flags.lora_rank or flags.adapter))
    _show(flags, Summary(flags.model.name, expected, job, options, model.file_bytes))


def _print_pipeline(model: Model, request: CompileRequest) -> None:
    print(model.ask(CompilerService.pipeline_text, model.budget.applied(request)))


def _show(flags: Namespace, summary: Summary) -> None:
    expected, options = summary.forecast, summary.options
    try:
        check_space([Claim("spilled tensors", spill_folder(options.spill_dir), expected.spill)])
    except Error as error:
        warn(str(error))
    if flags.html:
        with writing(flags.html), replacing(flags.html) as file:
            file.write_text(page(summary), encoding="utf-8")
    estimate = expected.executable.estimate
    if flags.json:
        on_chip = {} if estimate is None else {"ipu_estimate": asdict(estimate)}
        print(json.dumps({**summary.figures(), **on_chip}, indent=2))
    else:
        summary.show()
        show_estimate(estimate)


def _check_flags(flags: Namespace) -> None:
    training = flags.validation, flags.train, flags.freeze, (flags.replicas or 1) > 1
    lora = flags.lora_rank, flags.lora_alpha, flags.lora_target
    if flags.loss is None and any((*training, *lora)):
        raise OptionError("to plan training, name its --loss or its --data")
    if flags.loss is not None and (flags.input or flags.fetch):
        raise OptionError(
            "--input and --fetch are for a run, and --data and --loss are for training"
        )
    if flags.context and (flags.loss is not None or flags.input or flags.fetch):
        raise OptionError("--context is for generating; leave it out to plan a run or training")
    if flags.print_pipeline and (flags.json or flags.html):
        raise OptionError("--print-pipeline prints only the passes; leave out --json and --html")


def _share(replicas: int) -> HostShare | None:
    """A replica's share. It may be meant for another host, so it has all the memory free here."""
    threads = max(usable_cores() // replicas, 1)
    return HostShare(replicas, threads, available_bytes()) if replicas > 1 else None


def _training(
    flags: Namespace, model: Model, options: Options
) -> tuple[list[CompileRequest], int, list[CompileRequest]]:
    """The programs that would train, the number of steps, and the programs that would evaluate."""
    spec = beside_adapter(training_of(flags), model, flags.seed)
    spec = model.budget.replicated(spec, flags.replicas or 1, model.weight_bytes)
    with ExitStack() as stack:
        data, held_out, _ = examples_of(flags, model, stack, 0, spec.replicas)
        labels, held_labels = (x.label_shape(spec.loss) if x else () for x in (data, held_out))
    options = bounded(options, data, held_out)
    if data is None:
        shapes, steps = [largest_shapes(flags, model, "--data")], flags.steps or 1
    else:
        if data.batch_size < spec.replicas:
            warn(too_few_examples(data.batch_size, spec.replicas))
        steps = steps_of(flags, data)
        shapes = [*map(data.shapes_of, data.sizes[: 1 if steps < len(data) else None])]
    step = CompileRequest({}, options, spec.lasting(steps), label_shape=labels)
    evaluation = CompileRequest({}, options, spec.evaluation, label_shape=held_labels)
    evaluated = [*map(held_out.shapes_of, held_out.sizes)] if held_out else []
    evaluations = [evaluation.for_batch(each, shapes[0]) for each in evaluated]
    return [step.for_batch(each, shapes[0]) for each in shapes], steps, evaluations


def _checkpoints(flags: Namespace, steps: int, step_seconds: float) -> int:
    if flags.loss is None or flags.checkpoint is None:
        return 0
    if flags.checkpoint_every:
        return ceil(steps / flags.checkpoint_every)
    return min(int(steps * step_seconds / CHECKPOINT_SECONDS) + 1, steps)
