"""Whether a run continues that of a checkpoint, and what is different this time."""

from collections.abc import Mapping
from typing import Any

from ...protocol.results import TrainingInfo
from ...support.errors import OptionError
from ...support.messages import listed
from .checkpoint import Checkpoint, Record
from .settings import DEFINING, changes
from .trainer import Trainer


def check_same_run(
    trainer: Trainer,
    info: TrainingInfo,
    terms: Mapping[str, Any],
    steps: int,
    checkpoint: Checkpoint,
) -> None:
    """Refuses a checkpoint that a run of these `terms` and so many `steps` would not continue."""
    saved = checkpoint.record
    others = changes(saved.run.get("initial", {}), info.initial)
    # A session's checkpoint fits any model that differs only in the weights that it holds.
    others += changes(saved.weights, trainer.model_checksums) if saved.run else []
    if others:
        checkpoint.refuse(
            f"its run began from other values of {listed(sorted({x.name for x in others}))}",
            "it comes from another model",
        )
    defining = {name: trainer.settings[name] for name in DEFINING}
    others = changes(saved.run.get("terms", {}), terms)
    for name, old, new in others + changes(saved.settings, defining):
        checkpoint.refuse(
            f"{name} was {old} and is now {new}", "resume as the run began, or start another"
        )
    if checkpoint.is_flushed and checkpoint.step < steps:
        checkpoint.refuse(
            "its run has ended by applying a short window of accumulation_steps",
            f"resume with {checkpoint.step} steps, as then",
        )
    if checkpoint.step > steps:
        raise OptionError(
            f"the checkpoint {checkpoint.path} is at step {checkpoint.step}, past the "
            f"{steps} that this run has in all; ask for more steps or epochs"
        )


def changed_settings(saved: Record, settings: Mapping[str, Any]) -> list[str]:
    """Notes on the settings that are not the recorded ones, or cannot be compared."""
    changed = changes({**saved.run.get("optimizer", {}), **saved.settings}, settings)
    # Without a budget, the recorded plans are followed.
    notes = [str(change) for change in changed if (change.name, change.new) != ("memory", None)]
    if not saved.settings:
        notes.append(
            "the checkpoint is from a release that recorded no checksums and no options, so "
            "damage or a change of --config would go unnoticed"
        )
    return notes
