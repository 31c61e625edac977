"""What the flags that `run` and `plan` share stand for."""

from argparse import Namespace
from dataclasses import replace

from ...frontend.arrays.batches import Batches
from ...frontend.arrays.reading import ArrayReader
from ...frontend.model import Model
from ...frontend.options import Options, read_options
from ..terminal import say


def options_of(flags: Namespace) -> Options:
    options = read_options(flags.config) if flags.config else Options()
    options = replace(options, spill_dir=flags.spill_dir or options.spill_dir)
    return replace(options, threads=flags.threads or options.threads)


def batches_of(flags: Namespace, model: Model, reader: ArrayReader) -> Batches:
    batches = Batches(model.signature, reader, flags.batch_size)
    for note in batches.notes:
        say("abele", "note", note)
    return batches
