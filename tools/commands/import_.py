"""`abele import`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

from ...frontend.hugging_face.tasks import TASKS
from ...support.errors import OptionError
from ...support.files.folders import check_unused
from ...support.interrupts import Interrupts
from ...support.messages import listed
from ..terminal import note, show


def main(flags: Namespace) -> None:
    _check_labels(flags.task, flags.labels)
    check_unused(flags.output)
    # PyTorch takes seconds to load, so the flags are checked first.
    from ...frontend.hugging_face.driver import import_model

    with Interrupts():
        record = import_model(flags.source, flags.task, flags.output, flags.labels, note)
    if record.new:
        note(f"these weights are new, and random until they are trained: {listed(record.new)}")
    show(f"wrote {flags.output}, whose weights are links to those of {flags.source}")


def _check_labels(task: str, labels: Sequence[str]) -> None:
    if labels and not TASKS[task].has_labels:
        raise OptionError(f"--labels is for classifiers, not for {task}")
    if len(labels) == 1 or not all(label.strip() for label in labels):
        raise OptionError(f"--labels needs two names or more, between spaces, got {listed(labels)}")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise OptionError(f"--labels has {listed(repeated)} more than once")
