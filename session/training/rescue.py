"""Saves the work of a run that has stopped, when it has no checkpoint that can be written."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...support.errors import Error
from ...support.files.safetensors import SAFETENSORS
from .export import export
from .trainer import Trainer


def rescue(trainer: Trainer, output: Path, run: Mapping[str, Any]) -> str:
    """Writes a checkpoint or else the weights to a new file, and gives a note that says where.

    All replicas must call it. They fail together, and so try the same places.
    """
    step = trainer.steps_done
    folders = output.parent, Path(), trainer.spill_folder
    places = [_unused(folder, f"{output.stem}.step-{step}") for folder in folders]
    for path in places:
        with suppress(Error):
            trainer.save(path, run)
            return f"step {step} is saved in {path}; go on with --checkpoint {path} --resume"
    for path in places:
        with suppress(Error):
            export(trainer, path)
            caveat = ", and may hold a part of the failed step" if trainer.is_torn else ""
            return f"only the weights of step {step} could be saved; they are in {path}{caveat}"
    raise Error(f"none of {', '.join(str(folder.absolute()) for folder in folders)} can take it")


def _unused(folder: Path, stem: str) -> Path:
    """The path of a safetensors file that does not exist yet."""
    paths = (folder / f"{stem}{f'.{n}' if n else ''}{SAFETENSORS}" for n in itertools.count())
    return next(path for path in paths if not os.path.lexists(path))
