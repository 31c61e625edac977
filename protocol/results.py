"""What the compiler tells a session, other than executables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..runtime.executable import Variable
from .feeds import Shapes


class Classes(NamedTuple):
    """What an array of labels may hold."""

    size: int
    ignored: int | None


@dataclass(frozen=True)
class Survey:
    """What is known about a model's training without compiling it."""

    shapes: Shapes
    """Those at which the model was imported."""

    state: tuple[Variable, ...]
    """The model's own variables that training changes: weights and running statistics."""

    fixed: Mapping[str, str]
    """A checksum of the first elements of each other float weight."""

    initial: Mapping[str, str]
    """The same for the weights of the state, as the model has them."""

    graph: str
    """A hash of the model, less its weights' values."""

    adds_labels: bool
    """Whether the loss reads an input `labels` that the model does not have."""

    classes: Mapping[str, Classes]
    """For each input that goes straight to a cross-entropy."""

    warnings: tuple[str, ...]
    is_onnx: bool


@dataclass(frozen=True)
class Moment:
    """One of the equal slices of a run."""

    scratch: int
    """The most scratch memory that is in use."""

    computing: float
    reading: float
    writing: float
    """Shares of the slice's time."""

    label: str
    """The node that runs longest in it."""


@dataclass(frozen=True)
class Timeline:
    flops: int
    read_bytes: int
    written_bytes: int
    compute_seconds: float
    disk_seconds: float
    seconds: float
    moments: tuple[Moment, ...]
    traffic: Mapping[str, int]
    """The bytes that are read from and written to each remote variable or buffer."""


@dataclass(frozen=True)
class ScheduledOp:
    """An op's name in the IR, and its placement. A part that no pass has chosen is None."""

    op: str
    phase: int | None = None
    device: int | None = None
    micro_batch: int | None = None
    slot: str | None = None
