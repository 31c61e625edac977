"""`abele run`."""

from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from math import prod
from pathlib import Path

from ...session.data.batches import Batches
from ...session.data.text.batches import TextBatches
from ...session.data.writing import ArrayWriter
from ...session.model import Model
from ...session.profile import Profile, profile
from ...session.programs import ProgramCache
from ...support.errors import NeedsElementsError, OptionError
from ...support.files.space import Claim, check_space
from ...support.messages import listed
from ..reports.chip import show_estimate
from ..terminal import progress, show, show_table
from .data import batches_of, open_data
from .flags import inference_request, model_of, options_of


def main(flags: Namespace) -> None:
    model = model_of(flags, options := options_of(flags))
    if flags.input is None and (inputs := model.signature.inputs):
        raise OptionError(f"--input is needed, with arrays for {listed(i.name for i in inputs)}")
    with ExitStack() as stack:
        file = stack.enter_context(open_data(flags, model, flags.input))
        batches, request = batches_of(flags, model, inference_request(flags, options), file)
        programs = stack.enter_context(closing(ProgramCache(model, request)))
        programs.expect_batches(batches.shapes)
        if flags.is_ahead:
            ask_for_sessions(model)
            _compile(programs, batches)
            return
        names = list(request.fetch) or [info.name for info in model.signature.outputs]
        if isinstance(batches, TextBatches):
            names += batches.added_arrays(names, flags.output)
        sources, uncached = [*model.files, *file.files], options.memory is not None
        writer = stack.enter_context(ArrayWriter(flags.output, names, sources, uncached))
        programs.seed(flags.seed)
        with progress(len(batches)) as advance:
            _prepare(programs, batches, flags.output)
            for _ in batches.run(programs, writer):
                advance("batches")
            writer.commit()
        if flags.profile:
            feed = next(iter(batches))
            _show_profile(profile(programs, feed))
            show_estimate(programs.specialize(feed).program.executable.estimate)


def ask_for_sessions(model: Model) -> None:
    """Puts in the cache what `abele.onnxruntime` needs beside a model's programs."""
    if model.is_onnx:
        model.declarations()


def _compile(programs: ProgramCache, batches: Batches | TextBatches) -> None:
    try:
        for size in batches.sizes:
            programs.specialize(batches.types_of(size))
    except NeedsElementsError:
        for feed in batches:
            programs.specialize(feed)


def _prepare(programs: ProgramCache, batches: Batches | TextBatches, output: Path) -> None:
    """Compiles and checks all that can be, so that nothing is refused after hours of work."""
    if isinstance(batches, Batches) and len(batches) > 1:
        batches.check_elements()
    with suppress(NeedsElementsError):
        loaded = [programs.specialize(batches.types_of(size)) for size in batches.sizes]
        sizes = [
            sum(prod(x.shape_of(y)) * y.dtype.itemsize for y in x.program.executable.outputs)
            for x in loaded
        ]
        results = (len(batches) - 1) * sizes[0] + sizes[-1]
        check_space([Claim("the results, twice over while they are written", output, 2 * results)])


def _show_profile(measured: Profile) -> None:
    def row(label: str, kernels: str, seconds: float, flops: int) -> list[str]:
        share = f"{seconds / measured.seconds:.1%}" if measured.seconds else "-"
        rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else "-"
        return [f"{seconds * 1e3:.3f}", share, rate, kernels, label]

    show(f"One batch, the mean of {measured.runs} runs:")
    rows = [row(n.label, ", ".join(n.kernels), n.seconds, n.flops) for n in measured.nodes]
    total = row("total", "", measured.seconds, measured.flops)
    show_table(">>><<", [["ms", "share", "GFLOP/s", "kernel", "node"], *rows, total])
