"""The settings that a checkpoint records, and what a change of each means for resuming."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...protocol.options import Options
from ...protocol.request import TrainingSpec
from ..model import Model

LORA = "lora"
"""The setting that only a run with an adapter has."""

DEFINING = ("loss", "accumulation_steps", "update_batch_norm", "precision")
"""The settings that say what is learnt. With other values, a run becomes another."""

_UNRECORDED = (
    *("threads", "spill_dir", "check_ambiguity", "check_writes"),
    *("inplace", "outline", "outline_threshold", "merge_exchange"),
)
"""The options that change no bit of the results."""


class Change(NamedTuple):
    """A setting whose value is not the recorded one."""

    name: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = ("not set" if value is None else value for value in (self.old, self.new))
        return f"{self.name} was {old}, and from now on is {new}"


def beside_adapter(spec: TrainingSpec, model: Model, seed: int) -> TrainingSpec:
    """The spec with a new adapter's seed, and with the head that trains beside any adapter."""
    if spec.lora:
        spec = replace(spec, seed=seed)
    if not (spec.lora or model.adapter) or (record := model.record) is None:
        return spec
    names = record.head_parameters if spec.lora else record.new
    keys = dict.fromkeys(record.keys[name] for name in names if name in record.keys)
    head = [key for key in keys if key not in spec.train]
    # A name that trains would beat the user's glob.
    frozen = (key for key in head if any(fnmatchcase(key, glob) for glob in spec.freeze))
    return replace(spec, train=(*spec.train, *head), freeze=(*spec.freeze, *frozen))


def settings_of(spec: TrainingSpec, options: Options, model: Model) -> dict[str, Any]:
    """All that can change the numbers of a step, as JSON gives it back."""
    assert spec.optimizer is not None
    chosen = {name: value for name, value in asdict(options).items() if name not in _UNRECORDED}
    settings = {"loss": spec.loss, "replicas": spec.replicas, **asdict(spec.optimizer), **chosen}
    if adapter := spec.lora or model.adapter:
        settings[LORA] = adapter.description
    return json.loads(json.dumps(settings))


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Change]:
    """The values that differ. A name that only one side has is no change."""
    return [Change(key, old[key], x) for key, x in new.items() if old.get(key, x) != x]
