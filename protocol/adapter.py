"""A LoRA adapter in PEFT's format: a folder with a configuration and a file of tensors."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from ..support.conventions.lora import FACTORS, factor_names
from ..support.dtypes import is_float
from ..support.errors import ModelError, UnsupportedError
from ..support.files.model_folder import json_object_in
from ..support.files.safetensors import HeaderEntry, read_header
from ..support.messages import listed, reason, shape_text
from .lora import described

CONFIG = "adapter_config.json"
TENSORS = "adapter_model.safetensors"
PREFIX = "base_model.model."
"""PEFT's prefix to the name of a parameter."""

_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
"""The names under which PEFT, with `bias="all"`, saves a replaced module's biases again."""

_HARMLESS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path"),
    *("revision", "inference_mode", "runtime_config", "layers_to_transform", "layers_pattern"),
    *("init_lora_weights", "eva_config", "megatron_core", "qalora_group_size", "fan_in_fan_out"),
}
"""The settings that do not change what a trained adapter computes. Their types are not checked."""

_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
"""The values of `init_lora_weights` that leave the model's own weights as they are."""


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(cast(float, value)) < 1e30


def _is_rank(value: object) -> bool:
    return type(value) is int and value > 0


def _is_regex(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value) and re.compile(f"({value})"))
    except (re.error, RecursionError, OverflowError):
        return False


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(type(x) is str for x in cast(list[object], value))


def _is_patterns(is_item: Callable[[object], bool]) -> Callable[[Any], bool]:
    def holds(value: object) -> bool:
        if not isinstance(value, dict):
            return False
        items = cast(dict[str, object], value).items()
        return all(_is_regex(pattern) and is_item(item) for pattern, item in items)

    return holds


_SETTINGS: dict[str, tuple[Any, Callable[[Any], bool]]] = {
    "r": (8, _is_rank),
    "lora_alpha": (8, _is_number),
    "lora_dropout": (0.0, lambda value: _is_number(value) and 0 <= value < 1),
    "use_rslora": (False, lambda value: type(value) is bool),
    "bias": ("none", lambda value: value in ("none", "all", "lora_only")),
    "rank_pattern": ({}, _is_patterns(_is_rank)),
    "alpha_pattern": ({}, _is_patterns(_is_number)),
    "target_modules": ([], lambda value: _is_names(value) or _is_regex(value)),
    "exclude_modules": ([], lambda value: _is_names(value) or _is_regex(value)),
    "modules_to_save": ([], _is_names),
}
"""The settings that are obeyed, with PEFT's default and a check of each."""


@dataclass(frozen=True)
class Adapter:
    """An adapter that is whole, and of a kind that is supported. Its tensors stay in their file."""

    folder: Path
    config: Mapping[str, Any]
    tensors: Mapping[str, HeaderEntry]
    """The tensors, by their names without `PREFIX`."""

    @staticmethod
    def files_in(folder: Path) -> list[str]:
        """The two files of an adapter, once they are known to exist."""
        if not os.path.isdir(folder):
            what = "is a file" if os.path.exists(folder) else "does not exist"
            raise ModelError(f"the adapter {folder} {what}; give the folder that holds {CONFIG}")
        if not os.path.exists(folder / CONFIG):
            raise ModelError(f"{folder} is no adapter: it lacks {CONFIG}")
        if not os.path.exists(folder / TENSORS):
            is_pickled = os.path.exists(folder / "adapter_model.bin")
            remedy = "save it with safe_serialization=True" if is_pickled else "copy it again"
            raise ModelError(f"the adapter {folder} lacks {TENSORS}; {remedy}")
        return [str(folder / CONFIG), str(folder / TENSORS)]

    @classmethod
    def read(cls, folder: Path) -> Self:
        cls.files_in(folder := folder.absolute())
        _check_config(config := json_object_in(folder / CONFIG), folder)
        try:
            entries, _ = read_header(folder / TENSORS)
            for name, entry in entries.items():
                if not is_float(entry.dtype):
                    raise ValueError(f"{name!r} does not hold floats")
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {folder / TENSORS}: {reason(error)}") from None
        tensors = {x.removeprefix(PREFIX): y for x, y in entries.items() if not _COPY.search(x)}
        adapter = cls(folder, config, tensors)
        adapter._check_tensors()
        return adapter

    def setting(self, name: str) -> Any:
        return _SETTINGS[name][0] if (value := self.config.get(name)) is None else value

    @cached_property
    def modules(self) -> list[str]:
        """The modules that have factors."""
        parts = (name.rpartition(f".{factor}") for name in self.tensors for factor in FACTORS)
        return list(dict.fromkeys(module for module, found, rest in parts if found and not rest))

    @cached_property
    def saved(self) -> list[str]:
        """The tensors that take the place of the model's own."""
        factors = {name for module in self.modules for name in factor_names(module)}
        return [name for name in self.tensors if name not in factors]

    @property
    def description(self) -> str:
        """The settings that the factors' names and values do not tell."""
        text = described(*map(self.setting, ("r", "lora_alpha", "lora_dropout")))
        others = (x for x in ("use_rslora", "alpha_pattern") if self.setting(x))
        return ", with ".join([text, *(f"{name} {self.setting(name)}" for name in others)])

    def rank(self, module: str) -> int:
        return self._by_pattern("rank_pattern", module, "r")

    def scale(self, module: str) -> float:
        alpha, rank = self._by_pattern("alpha_pattern", module, "lora_alpha"), self.rank(module)
        return alpha / (math.sqrt(rank) if self.setting("use_rslora") else rank)

    def is_meant_for(self, module: str) -> bool:
        """Whether PEFT is sure to look for factors for this linear layer."""

        def names(setting: str) -> bool:
            if isinstance(value := self.setting(setting), str):
                return bool(re.fullmatch(value, module))
            return any(f".{module}".endswith(f".{name}") for name in value)

        if self.config.get("layers_to_transform") is not None or self._is_kept_whole(module):
            return False
        return names("target_modules") and not names("exclude_modules")

    def trains(self, name: str) -> bool:
        """Whether PEFT trains a saved tensor. It saves some only for having adapted them."""
        is_bias = name.endswith(".bias") and self.setting("bias") != "none"
        return is_bias or self._is_kept_whole(name)

    def misfit(self, cause: str) -> NoReturn:
        base = self.config.get("base_model_name_or_path")
        remedy = f"it was made for {base}" if base else "it was made for another model"
        raise ModelError(f"the adapter {self.folder} does not fit: {cause}; {remedy}")

    def _is_kept_whole(self, name: str) -> bool:
        return any(f".{module}." in f".{name}." for module in self.setting("modules_to_save"))

    def _by_pattern(self, patterns: str, module: str, default: str) -> Any:
        items = self.setting(patterns).items()
        matches = (value for key, value in items if re.match(rf"(.*\.)?({key})$", module))
        return next(matches, self.setting(default))

    def _check_tensors(self) -> None:
        path = self.folder / TENSORS
        if foreign := [name for name in self.saved if "lora_" in name]:
            kind = "LoRA on embeddings" if "lora_embedding" in foreign[0] else "their kind of LoRA"
            raise UnsupportedError(f"{path} holds {listed(foreign[:2])}; {kind} is not supported")
        if not self.modules:
            raise ModelError(f"{path} holds no lora_A or lora_B; save the adapter again")
        for module in self.modules:
            if missing := [name for name in factor_names(module) if name not in self.tensors]:
                raise ModelError(f"{path} lacks {missing[0]!r}; save the adapter again")
            a, b = (self.tensors[name].shape for name in factor_names(module))
            if len(a) != 2 or len(b) != 2:
                raise UnsupportedError(
                    f"{path} adapts {module!r}, which is no linear layer; LoRA on convolutions "
                    "is not supported"
                )
            if not a[0] == b[1] == self.rank(module):
                raise ModelError(
                    f"{path} has factors of {shape_text(a)} and {shape_text(b)} for {module!r}, "
                    f"but {CONFIG} gives it rank {self.rank(module)}; save the adapter again"
                )


def _check_config(config: Mapping[str, Any], folder: Path) -> None:
    def refuse(what: str) -> NoReturn:
        raise UnsupportedError(
            f"the adapter {folder} {what}, which is not supported; merge it with PEFT's "
            "merge_and_unload, and import the result"
        )

    if (kind := config.get("peft_type")) is None:
        raise ModelError(f"{folder / CONFIG} has no peft_type; save the adapter with PEFT")
    if kind != "LORA":
        refuse(f"is of the type {kind}")
    if (start := config.get("init_lora_weights")) not in _PLAIN_STARTS:
        refuse(f"belongs to weights that init_lora_weights={start!r} has changed")
    for name, value in config.items():
        if name in _SETTINGS and value is not None and not _SETTINGS[name][1](value):
            raise ModelError(f"{folder / CONFIG} has a bad value for {name}: {value!r:.80}")
        if value and name not in _SETTINGS and name not in _HARMLESS:
            refuse("is DoRA (use_dora)" if name == "use_dora" else f"sets {name}")
