"""`abele compile`."""

from argparse import Namespace
from contextlib import closing

from ...protocol.feeds import ArrayType
from ...runtime.cache import default_directory
from ...session.generation.sizing import DEFAULT_CONTEXT, Sizing
from ...session.programs import ProgramCache
from ..terminal import show
from . import generate, run, train
from .flags import can_only_generate, inference_request, largest_shapes, model_of, options_of


def main(flags: Namespace) -> None:
    """Goes through `run`, `train` or `generate`, which stops once it has its programs."""
    if flags.command == "run" and flags.input is None:
        _compile_without_data(flags)
    else:
        {"run": run, "train": train, "generate": generate}[flags.command].main(flags)
    show(f"compiled {flags.model} into {default_directory()}")


def _compile_without_data(flags: Namespace) -> None:
    model = model_of(flags, options := options_of(flags))
    if can_only_generate(flags, model):
        generate.compile_for_any_prompt(Sizing(model, DEFAULT_CONTEXT))
        return
    shapes = largest_shapes(flags, model, "--input")
    types = {x.name: x.dtype for x in model.signature.inputs if x.dtype is not None}
    feed = {name: ArrayType(tuple(map(int, shapes[name])), dtype) for name, dtype in types.items()}
    run.ask_for_sessions(model)
    with closing(ProgramCache(model, inference_request(flags, options))) as programs:
        programs.specialize(feed)
