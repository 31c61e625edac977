"""The checkpoint file, as in `docs/reference/checkpoints.md`. Arrays are never copied."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import IO, Any, NoReturn, Self, cast

import numpy as np

from ...protocol.feeds import ArrayType
from ...protocol.model_files import write_value
from ...runtime.executable import Variable
from ...runtime.storage.state import ChunkedValue
from ...support.conventions.training import STEP, WINDOW_WEIGHT, is_accumulator, weight_of
from ...support.dtypes import FLOAT64, INT64, bytes_view, widened
from ...support.errors import Error, InputError
from ...support.files.destinations import durable_file, real_path
from ...support.files.locks import FileLock, lock
from ...support.files.page_cache import uncache
from ...support.files.ranges import FileRange
from ...support.files.safetensors import SAFETENSORS, Typed, read_header, write_header
from ...support.messages import listed, reason, shape_text
from ...support.plan import Plan
from ...support.sizes import MIB
from .settings import LORA, changes

FORMAT_VERSION = "1"

_FILE_NAME = f"checkpoint{SAFETENSORS}"
_VERSION_KEY = "format_version"
_ARRAYS_KEY = "checksums"
_HEADER_KEY = "header_checksum"
_CHECKSUM_TEXT = "{:08x}"
_CHUNK_BYTES = 4 * MIB


def checkpoint_file(path: Path) -> Path:
    """The file that a user's path stands for."""
    is_file = path.is_file() or (path.suffix.lower() == SAFETENSORS and not path.is_dir())
    return path if is_file else path / _FILE_NAME


def lock_checkpoint(file: Path) -> FileLock:
    """The lock of a checkpoint's one writer: on its folder, or beside a file of another name."""
    real = real_path(file)
    try:
        return lock(real.parent if real.name == _FILE_NAME else real.parent / f".{real.name}.lock")
    except BlockingIOError:
        raise Error(
            f"another process is training with the checkpoint {file}; wait until it ends, or "
            "choose another place for this one"
        ) from None


@dataclass(frozen=True)
class Record:
    """A checkpoint's metadata. Each field is a key of its own, with JSON as its value."""

    graph: str
    shapes: Mapping[str, Any]
    fixed: Mapping[str, str]
    optimizer: str
    lr: float
    run: Mapping[str, Any]
    """What `abele train` needs to go on. It is empty in a session's checkpoint."""

    memory: int | None = None
    plans: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """How the steps were made to fit the budget `memory`, for each rung."""

    weights: Mapping[str, str] = field(default_factory=dict[str, str])
    """The CRC-32 of each tensor of the model, from before training."""

    settings: Mapping[str, Any] = field(default_factory=dict[str, Any])
    largest_batch: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """The input shapes of the step with most elements, which choose a short batch's rung."""


_Check = Callable[[Any], bool]


def _is(*kinds: type) -> _Check:
    return lambda value: type(value) in kinds


def _table_of(is_item: _Check) -> _Check:
    return lambda x: isinstance(x, dict) and all(map(is_item, cast(dict[str, Any], x).values()))


def _is_shape(value: Any) -> bool:
    return _is(list)(value) and all(type(size) is int and 0 <= size < 1 << 63 for size in value)


def _is_run(value: Any) -> bool:
    tables = ("terms", "optimizer", "initial")
    return _is(dict)(value) and all(_is(dict)(value.get(key, {})) for key in tables)


_METADATA: dict[str, _Check] = {
    "graph": _is(str),
    "shapes": _table_of(_is_shape),
    "fixed": _table_of(_is(str)),
    "optimizer": _is(str),
    "lr": lambda value: _is(int, float)(value) and 0 <= value < math.inf,
    "run": _is_run,
    "memory": _is(int, type(None)),
    "plans": _table_of(_is(dict)),
    "weights": _table_of(_is(str)),
    "settings": _is(dict),
    "largest_batch": _table_of(_is_shape),
    _ARRAYS_KEY: _table_of(_is(str)),
}
"""The check of each key's value."""


def write_arrays(path: Path, arrays: Mapping[str, ChunkedValue]) -> None:
    with durable_file(path) as file:
        for name in write_header(file, arrays):
            write_value(file, arrays[name])


def write_checkpoint(path: Path, arrays: Mapping[str, ChunkedValue], record: Record) -> None:
    recorded = {item.name: json.dumps(getattr(record, item.name)) for item in fields(record)}
    checksums = dict.fromkeys(arrays, _CHECKSUM_TEXT.format(0))

    def metadata() -> dict[str, str]:
        texts = {_VERSION_KEY: FORMAT_VERSION, **recorded, _ARRAYS_KEY: json.dumps(checksums)}
        return texts | {_HEADER_KEY: _header_checksum(texts, arrays)}

    with durable_file(path) as file:
        for name in write_header(file, arrays, metadata()):
            checksums[name] = _CHECKSUM_TEXT.format(_write_summing(file, arrays[name]))
        # Checksums have a fixed width, so the true header fits the place of the first.
        file.seek(0)
        write_header(file, arrays, metadata())


def _write_summing(file: IO[bytes], value: ChunkedValue) -> int:
    """Writes a value, and returns its CRC-32."""
    checksum = 0
    for data in map(bytes_view, value.chunks()):
        for start in range(0, len(data), _CHUNK_BYTES):
            file.write(chunk := data[start : start + _CHUNK_BYTES])
            if len(chunk) >= MIB:
                # This starts the write-back, so the disk works while the checksum is taken.
                uncache(file.fileno())
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _header_checksum(metadata: Mapping[str, str], arrays: Mapping[str, Typed]) -> str:
    """The CRC-32 of the other metadata and of the arrays' types, as a JSON string."""
    texts = {key: text for key, text in metadata.items() if key != _HEADER_KEY}
    types = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    text = json.dumps([texts, types], sort_keys=True)
    return json.dumps(_CHECKSUM_TEXT.format(zlib.crc32(text.encode())))


@dataclass(frozen=True)
class Checkpoint:
    """A file of a format that we read, whose header is sound. `verify` is for its arrays."""

    path: Path
    record: Record
    types: Mapping[str, ArrayType]
    places: Mapping[str, FileRange]
    plans: Mapping[str, Plan]
    checksums: Mapping[str, str]
    """The CRC-32 of each array. The first release wrote none."""

    @classmethod
    def open(cls, path: Path) -> Self:
        path = checkpoint_file(path)
        try:
            entries, metadata = read_header(path)
            if (version := metadata.get(_VERSION_KEY)) is None:
                raise InputError(f"{path} holds arrays, but is not one of abele's checkpoints")
            if version != FORMAT_VERSION:
                raise InputError(
                    f"the checkpoint {path} has format {version!r}, and this abele reads format "
                    f"{FORMAT_VERSION}; upgrade abele"
                )
            types = {name: ArrayType(entry.shape, entry.dtype) for name, entry in entries.items()}
            is_summed = _ARRAYS_KEY in metadata or _HEADER_KEY in metadata
            if is_summed and metadata.get(_HEADER_KEY) != _header_checksum(metadata, types):
                raise ValueError("its header does not match its checksum")
            values = {key: json.loads(metadata[key]) for key in _METADATA if key in metadata}
            if wrong := [key for key, value in values.items() if not _METADATA[key](value)]:
                raise ValueError(f"its metadata has a bad value for {listed(wrong)}")
            checksums = values.pop(_ARRAYS_KEY, {})
            if values.get("settings"):
                # A run that names no precision was in f32.
                values["settings"].setdefault("precision", "f32")
            record = Record(**values)
            plans = {shapes: Plan(**plan) for shapes, plan in record.plans.items()}
        except OSError as error:
            raise InputError(f"cannot read the checkpoint {path}: {reason(error)}") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise _damaged(path, reason(error)) from None
        places = {name: FileRange(str(path), entry.offset) for name, entry in entries.items()}
        return cls(path, record, types, places, plans, checksums)

    def variable(self, name: str) -> Variable:
        """The variable whose initial value is one of the arrays."""
        return Variable(name, *self.types[name], 0, False, self.places[name])

    def variables(self, accumulation_steps: int) -> list[Variable]:
        """The state from which training goes on, with windows of so many steps.

        Gradients that have been applied stay in the accumulators until the next window begins.
        They are dropped if that is no longer the next step.
        """
        found = {name: self.variable(name) for name in self.types}
        old = self.record.settings.get("accumulation_steps", accumulation_steps)
        if accumulation_steps > 1 and (old != accumulation_steps or self.is_flushed):
            found |= {n: replace(x, source=b"") for n, x in found.items() if is_accumulator(n)}
            found[WINDOW_WEIGHT] = Variable(WINDOW_WEIGHT, (), FLOAT64, 0, False, b"")
        return list(found.values())

    @property
    def is_flushed(self) -> bool:
        """Whether its run has ended by applying a short window."""
        return bool(self.record.run.get("is_flushed"))

    def verify(self, checksum_of: Callable[[Variable], str]) -> None:
        """Reads every array, and refuses the file if one is not what was written."""
        for name in self.types if self.checksums else ():
            if checksum_of(self.variable(name)) != self.checksums.get(name):
                raise _damaged(self.path, f"{name!r} does not match its checksum")
        if self.step < 0:
            raise _damaged(self.path, f"its step is {self.step}")

    def check(self, expected: Record, state: Mapping[str, Typed]) -> None:
        """Refuses the file unless it holds `state`, and beside it only the optimizer's own."""
        saved, another = self.record, "it comes from another model"
        if (old := saved.settings.get(LORA)) != (new := expected.settings.get(LORA)):
            then, now = (f"LoRA with {x}" if x else "no LoRA" for x in (old, new))
            self.refuse(f"its run had {then}, and this one has {now}", "use the same settings")
        if WINDOW_WEIGHT in self.types:
            state = {**state, WINDOW_WEIGHT: ArrayType((), FLOAT64)}
        for name, found in self.types.items():
            wanted = state.get(name)
            if wanted is None and (weight := state.get(weight_of(name) or "")) is not None:
                wanted = ArrayType(weight.shape, widened(weight.dtype))
            if wanted is not None and found != (wanted.shape, wanted.dtype):
                self.refuse(f"{name!r} is {_text(found)} in it, but {_text(wanted)} here", another)
        if saved.graph == expected.graph:
            same = "use the same LoRA targets, and " if old else ""
            another = f"{same}train and freeze the same weights as then"
        extra = [name for name in self.types if name not in state and weight_of(name) not in state]
        if extra:
            extra = [name for name in extra if weight_of(name) is None] or extra
            self.refuse(f"it holds {listed(extra)}, which this session does not train", another)
        if missing := [name for name in state if name not in self.types]:
            self.refuse(f"it lacks {listed(missing)}", another)
        if saved.graph != expected.graph:
            self.refuse("its weights have the same names, but its graph differs", another)
        others = changes(saved.fixed, expected.fixed) + changes(saved.weights, expected.weights)
        if changed := sorted({change.name for change in others} - state.keys()):
            self.refuse(
                f"it was trained beside other values of {listed(changed)}",
                "it comes from another model",
            )
        if saved.optimizer != expected.optimizer:
            self.refuse(
                f"it holds the state of {saved.optimizer}, not of {expected.optimizer}",
                "use the same optimizer",
            )

    @property
    def step(self) -> int:
        self.places[STEP].read_into(step := np.zeros((), INT64))
        return int(step)

    def description(self) -> str:
        """A phrase that tells checkpoints apart."""
        checksum = zlib.crc32(ascii(sorted(self.checksums.items())).encode())
        return f"one of step {self.step}, {self.path.stat().st_size} bytes and CRC {checksum:08x}"

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        raise InputError(f"the checkpoint {self.path} does not fit: {cause}; {remedy}")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"the checkpoint {path} is cut off or damaged ({cause}); copy it again")


def _text(type: Typed) -> str:
    return f"{type.dtype} {shape_text(type.shape)}"
