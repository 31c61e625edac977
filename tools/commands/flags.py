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
    threads, checks = flags.threads or options.threads, flags.check_writes or options.check_writes
    return replace(options, threads=threads, check_writes=checks)


def batches_of(flags: Namespace, model: Model, reader: ArrayReader) -> Batches:
    batches = Batches(model.signature, reader, flags.batch_size)
    for note in batches.notes:
        say("abele", "note", note)
    return batches
