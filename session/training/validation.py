"""The loss and the accuracy on held-out examples."""

import time

from ...protocol.results import TrainingInfo
from ...support.conventions.training import LABELS, LOSS, PREDICTIONS
from ..data.examples import Examples
from .labels import counted
from .log import Report
from .trainer import Trainer


def validate(trainer: Trainer, info: TrainingInfo, examples: Examples) -> Report:
    """The mean over all labels that count or, for a loss without classes, over examples."""
    start, total, count, right = time.perf_counter(), 0.0, 0, list[int]()
    for number in range(len(examples)):
        batch = examples.batch(number)
        share = len(examples.part(number))
        outputs = trainer.evaluate(batch, is_active := share > 0)
        if is_active and len(info.classes) == 1:
            ((name, classes),) = info.classes.items()
            share = int(counted(batch[name], classes).sum())
        if PREDICTIONS in outputs:
            right.append(is_active * int((outputs[PREDICTIONS] == batch[LABELS]).sum()))
        total, count = total + float(outputs[LOSS]) * share, count + share
        # The budget has room for one batch at a time.
        del batch, outputs
    total, count, hits = trainer.replicas.total([total, count, sum(right)], "validating")
    count, seconds = max(count, 1), time.perf_counter() - start
    accuracy = hits / count if right else None
    return Report("validation", trainer.steps_done, total / count, seconds, accuracy)
