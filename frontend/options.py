"""The choices that a user can make about compiling and running."""

import os
import tomllib
from dataclasses import dataclass, fields, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import cast

from ..support.errors import OptionError
from .files.text import decode
from .messages import reason, suggestion

MAX_THREADS = 1024
_MAX_ACCUMULATION_STEPS = 1 << 31


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a session compiles and runs its model."""

    threads: int | None = None
    """How many threads compute. None means one for each core that the process may use."""

    fuse: bool = True
    """Whether to merge ops into one kernel, and to recognise ops that a model spells out."""

    recompute: bool | None = None
    """Whether training computes activations again, to keep fewer of them. None means False."""

    accumulation_steps: int = 1
    """How many steps of training add up their gradients, whose mean then makes one update."""

    spill_dir: str | PathLike[str] | None = None
    """The folder for the files that hold remote tensors. None means the cache folder."""

    update_batch_norm: bool = False
    """Whether training normalises by each batch's statistics, and updates the running ones."""

    def __post_init__(self) -> None:
        if self.threads is not None:
            object.__setattr__(self, "threads", _count("threads", self.threads, MAX_THREADS))
        _check_switch("fuse", self.fuse)
        steps = _count("accumulation_steps", self.accumulation_steps, _MAX_ACCUMULATION_STEPS)
        object.__setattr__(self, "accumulation_steps", steps)
        if self.spill_dir is not None:
            object.__setattr__(self, "spill_dir", _folder("spill_dir", self.spill_dir))
        _check_switch("update_batch_norm", self.update_batch_norm)
        if self.recompute is not None:
            _check_switch("recompute", self.recompute)


def _count(name: str, value: object, largest: int) -> int:
    if not isinstance(value, bool) and isinstance(value, Integral) and 1 <= int(value) <= largest:
        return int(value)
    raise OptionError(f"{name} must be a whole number from 1 to {largest}, got {value!r}")


def _folder(name: str, value: object) -> str:
    path = os.fspath(cast("PathLike[str]", value)) if isinstance(value, PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise OptionError(f"{name} must be the path of a folder, got {value!r}")
    return path


def _check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, got {value!r}")


def compilation_key(options: Options) -> str:
    """The options that shape an executable. One executable runs on any number of threads."""
    return repr(replace(options, threads=None, spill_dir=None))


def read_options(path: Path) -> Options:
    """The options in a TOML file, whose keys are the fields of `Options`."""
    try:
        table = tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {reason(error)}") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {reason(error)}") from None
    known = [field.name for field in fields(Options)]
    for key in table:
        if key not in known:
            raise OptionError(f"{path}: there is no option {key!r}; {suggestion(key, known)}")
    try:
        return Options(**table)
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None
