"""`abele plan`."""

from argparse import Namespace

from ...frontend.arrays.examples import Examples
from ...frontend.arrays.reading import ArrayReader
from ...frontend.feeds import Shapes, fixed_shapes, open_inputs
from ...frontend.messages import shape_text
from ...frontend.model import Model
from ...runtime.executable import Executable
from ...runtime.machine import usable_cores
from ...support.errors import InputError, OptionError
from ...support.sizes import byte_size
from ..terminal import show_table
from .flags import batches_of, model_of, options_of, recipe_of


def main(flags: Namespace) -> None:
    if flags.loss is None and (flags.data or flags.train or flags.freeze):
        raise OptionError("to plan training, name its --loss")
    if flags.loss is not None and (flags.input or flags.fetch):
        raise OptionError("--input and --fetch are for a run, and --loss is for training")
    options, recipe = options_of(flags), None if flags.loss is None else recipe_of(flags)
    model = model_of(flags, options)
    shapes = _shapes(flags, model)
    if flags.print_pipeline:
        with model.compiler() as compiler:
            print(compiler.pipeline_text(shapes, model.fetch, options, recipe))
    else:
        _show_summary(model.executable(shapes, options, recipe), options.threads or usable_cores())


def _shapes(flags: Namespace, model: Model) -> Shapes:
    if flags.input is not None:
        with ArrayReader(flags.input) as reader:
            batches = batches_of(flags, model, reader)
            return model.with_known_inputs(batches.shapes, batches.small_arrays())
    if flags.data is not None:
        with ArrayReader(flags.data) as reader:
            return Examples(model.signature, reader, flags.batch_size).shapes
    if (shapes := fixed_shapes(model.signature)) is None:
        raise InputError(
            f"{flags.model} leaves the shape of {open_inputs(model.signature)} open; "
            f"pass {'--data' if flags.loss else '--input'} with arrays that fix it"
        )
    return shapes


def _show_summary(executable: Executable, threads: int) -> None:
    streams = [
        [kind, f"{stream.name} {stream.dtype} {shape_text(stream.shape)}"]
        for kind, group in (("input", executable.inputs), ("output", executable.outputs))
        for stream in group
    ]
    costs = [
        ["weights", byte_size(executable.state_bytes)],
        ["scratch", byte_size(executable.scratch_bytes)],
        ["steps", f"{len(executable.run_steps):,}"],
        ["FLOPs", f"{sum(step.flops for step in executable.run_steps):,}"],
        ["threads", str(threads)],
    ]
    show_table("<<", [*streams, *costs], indent="")
