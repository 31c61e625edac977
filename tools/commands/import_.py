"""`abele import`."""

from argparse import Namespace
from functools import partial

from ...frontend.hugging_face.driver import import_model
from ...support.interrupts import Interrupts
from ...support.messages import listed
from ..terminal import say, show


def main(flags: Namespace) -> None:
    tell = partial(say, "abele", "note")
    with Interrupts():
        record = import_model(flags.source, flags.task, flags.output, flags.labels, tell)
    if record.new:
        tell(f"these weights are new, and random until they are trained: {listed(record.new)}")
    show(f"wrote {flags.output}, whose weights are links to those of {record.source}")
