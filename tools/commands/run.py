"""`abele run`."""

from argparse import Namespace
from contextlib import closing

from ...frontend.arrays.reading import ArrayReader
from ...frontend.arrays.writing import ArrayWriter
from ...frontend.messages import listed
from ...frontend.profile import Profile, profile
from ...frontend.runner import Runner
from ...support.errors import OptionError
from ..terminal import progress, show, show_table
from .flags import batches_of, model_of, options_of


def main(flags: Namespace) -> None:
    model = model_of(flags, options := options_of(flags))
    if flags.input is None and (inputs := model.signature.inputs):
        raise OptionError(f"--input is needed, with arrays for {listed(i.name for i in inputs)}")
    with (
        ArrayReader(flags.input) as reader,
        ArrayWriter(flags.output, model.output_names, [*model.files, *reader.files]) as writer,
        closing(Runner(model, options)) as runner,
    ):
        batches = batches_of(flags, model, reader)
        runner.full_batch = batches.shapes
        with progress(len(batches)) as advance:
            for feed in batches:
                outputs = runner.specialize(feed).program.run(feed)
                batches.check_outputs(feed, outputs)
                writer.append(outputs)
                advance("batches")
            writer.commit()
        if flags.profile:
            _show_profile(profile(runner, next(iter(batches))))


def _show_profile(measured: Profile) -> None:
    def row(label: str, kernels: str, seconds: float, flops: int) -> list[str]:
        share = f"{seconds / measured.seconds:.1%}" if measured.seconds else "-"
        rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else "-"
        return [f"{seconds * 1e3:.3f}", share, rate, kernels, label]

    show(f"One batch, the mean of {measured.runs} runs:")
    rows = [row(n.label, ", ".join(n.kernels), n.seconds, n.flops) for n in measured.nodes]
    total = row("total", "", measured.seconds, measured.flops)
    show_table(">>><<", [["ms", "share", "GFLOP/s", "kernel", "node"], *rows, total])
