"""The choices that a user can make about compiling and running."""

import tomllib
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Literal

from ..support.errors import OptionError
from .files.text import decode
from .messages import reason, suggestion

MAX_THREADS = 1024
MAX_MICRO_BATCHES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a session compiles and runs its model."""

    threads: int | None = None
    """How many threads compute. None means one for each core that the process may use."""

    fuse: bool = True
    """Whether to merge ops into one kernel, and to recognise ops that a model spells out."""

    recompute: bool | None = None
    """Whether training computes activations again, to keep fewer of them. None means False."""

    update_batch_norm: bool = False
    """Whether training normalises by each batch's statistics, and updates the running ones."""

    micro_batches: int | None = None
    """In how many pieces a batch is computed, one after the other. None means 1."""

    batch_method: Literal["unroll-dynamic", "unroll-static", "loop"] | None = None
    """How micro-batches are spelled out. None means `unroll-dynamic` up to 16, and then `loop`."""

    batch_context: Literal["forward", "backward"] | None = None
    """Whether to cut the batch before differentiation or after. None means before, unless it loops."""

    batch_schedule: Literal["isomorphic", "scheduler"] = "isomorphic"
    """With `scheduler`, weights are updated during the last micro-batch, and not after it."""

    concat_on_device_change: bool = True
    """Whether a batch crosses to another device whole, or else micro-batch by micro-batch."""

    concat_on_phase_change: bool = True
    """Whether a batch is joined where the phase changes."""

    def __post_init__(self) -> None:
        if self.micro_batches is not None:
            count = _count("micro_batches", self.micro_batches, MAX_MICRO_BATCHES)
            object.__setattr__(self, "micro_batches", count)
        if self.batch_method is not None:
            _check_word("batch_method", self.batch_method, "unroll-dynamic", "unroll-static", "loop")
        if self.batch_context is not None:
            _check_word("batch_context", self.batch_context, "forward", "backward")
        _check_word("batch_schedule", self.batch_schedule, "isomorphic", "scheduler")
        _check_switch("concat_on_device_change", self.concat_on_device_change)
        _check_switch("concat_on_phase_change", self.concat_on_phase_change)
        if self.threads is not None:
            object.__setattr__(self, "threads", _count("threads", self.threads, MAX_THREADS))
        _check_switch("fuse", self.fuse)
        _check_switch("update_batch_norm", self.update_batch_norm)
        if self.recompute is not None:
            _check_switch("recompute", self.recompute)


def _count(name: str, value: object, largest: int) -> int:
    if not isinstance(value, bool) and isinstance(value, Integral) and 1 <= int(value) <= largest:
        return int(value)
    raise OptionError(f"{name} must be a whole number from 1 to {largest}, got {value!r}")


def _check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, got {value!r}")


def _check_word(name: str, value: object, *words: str) -> None:
    if value not in words:
        raise OptionError(f"{name} must be one of {', '.join(words)}, got {value!r}")


def compilation_key(options: Options) -> str:
    """The options that shape an executable. One executable runs on any number of threads."""
    return repr(replace(options, threads=None))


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
