"""The checkpoint file, which `docs/guide/training.md` describes. Arrays are never copied."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from safetensors import SafetensorError

from ...protocol.feeds import ArrayType
from ...protocol.model_files import write_value
from ...runtime.storage.state import ChunkedValue
from ...support.dtypes import INT64, widened
from ...support.errors import InputError
from ...support.files.destinations import durable_file
from ...support.files.ranges import FileRange
from ...support.messages import listed, reason, shape_text
from ...support.plan import Plan
from ...support.training import STEP, weight_of
from ..data.header import SAFETENSORS, Typed, read_header, write_header

FORMAT_VERSION = "1"

_FILE_NAME = f"checkpoint{SAFETENSORS}"
_VERSION_KEY = "format_version"


def checkpoint_file(path: Path) -> Path:
    """The file that a user's path stands for."""
    is_file = path.is_file() or (path.suffix.lower() == SAFETENSORS and not path.is_dir())
    return path if is_file else path / _FILE_NAME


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
    """How the steps were made to fit the budget `memory`, for each set of input shapes."""


def write_arrays(
    path: Path, arrays: Mapping[str, ChunkedValue], record: Record | None = None
) -> None:
    fields = {key: json.dumps(value) for key, value in asdict(record).items()} if record else {}
    with durable_file(path) as file:
        for name in write_header(file, arrays, fields and {_VERSION_KEY: FORMAT_VERSION, **fields}):
            write_value(file, arrays[name])


@dataclass(frozen=True)
class Checkpoint:
    """A file that is whole, and of a format that we read."""

    path: Path
    record: Record
    types: Mapping[str, ArrayType]
    places: Mapping[str, FileRange]
    plans: Mapping[str, Plan]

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
            known = metadata.keys() & Record.__annotations__
            record = Record(**{key: json.loads(metadata[key]) for key in known})
            plans = {shapes: Plan(**fields) for shapes, fields in dict(record.plans).items()}
            types = {name: ArrayType(entry.shape, entry.dtype) for name, entry in entries.items()}
        except OSError as error:
            raise InputError(f"cannot read the checkpoint {path}: {reason(error)}") from None
        except (SafetensorError, ValueError, TypeError) as error:
            raise InputError(
                f"the checkpoint {path} is cut off or damaged ({reason(error)}); copy it again"
            ) from None
        places = {name: FileRange(str(path), entry.offset) for name, entry in entries.items()}
        return cls(path, record, types, places, plans)

    def check(self, expected: Record, state: Mapping[str, Typed]) -> None:
        """Refuses the file unless it holds `state`, and beside it only the optimizer's own."""
        saved, another = self.record, "it comes from another model"
        for name, found in self.types.items():
            wanted = state.get(name)
            if wanted is None and (weight := state.get(weight_of(name) or "")) is not None:
                wanted = ArrayType(weight.shape, widened(weight.dtype))
            if wanted is not None and found != (wanted.shape, wanted.dtype):
                self.refuse(f"{name!r} is {_text(found)} in it, but {_text(wanted)} here", another)
        if saved.graph == expected.graph:
            another = "train and freeze the same weights as then"
        extra = [name for name in self.types if name not in state and weight_of(name) not in state]
        if extra:
            extra = [name for name in extra if weight_of(name) is None] or extra
            self.refuse(f"it holds {listed(extra)}, which this session does not train", another)
        if missing := [name for name in state if name not in self.types]:
            self.refuse(f"it lacks {listed(missing)}", another)
        if saved.graph != expected.graph:
            self.refuse("its weights have the same names, but its graph differs", another)
        if changed := [n for n, old in saved.fixed.items() if expected.fixed.get(n, old) != old]:
            self.refuse(
                f"it was trained beside other values of {listed(changed)}",
                "it comes from another model",
            )
        if saved.optimizer != expected.optimizer:
            self.refuse(
                f"it holds the state of {saved.optimizer}, not of {expected.optimizer}",
                "use the same optimizer",
            )

    def description(self) -> str:
        """A phrase that tells a run's checkpoints apart."""
        self.places[STEP].read_into(step := np.zeros((), INT64))
        return f"one of step {step} and {self.path.stat().st_size} bytes"

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        raise InputError(f"the checkpoint {self.path} does not fit: {cause}; {remedy}")


def _text(type: Typed) -> str:
    return f"{type.dtype} {shape_text(type.shape)}"
