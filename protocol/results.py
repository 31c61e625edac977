"""The compiler's answers to a session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..runtime.executable import Executable, Variable
from ..support.conventions.lora import Adaptation
from .feeds import Shapes
from .restarts import Obstacle
from .signature import Signature


@dataclass(frozen=True)
class ModelInfo:
    """The facts about a model that reading it gives."""

    signature: Signature
    files: list[str]
    """Every file that the results depend on."""

    is_onnx: bool
    graph_bytes: int
    """The size of the model, less its weights."""

    warnings: Sequence[str]
    """A message for each thing that the model states to no effect."""


@dataclass(frozen=True)
class TimeSlice:
    """One of the equal parts of a simulated run."""

    scratch: int
    """The most scratch memory that is in use."""

    computing: float
    reading: float
    writing: float
    """The shares of the slice's time that go to each."""

    label: str
    """The node that runs longest in it."""


@dataclass(frozen=True)
class Timeline:
    """The simulated course of one run on a typical machine."""

    flops: int
    read_bytes: int
    written_bytes: int
    compute_seconds: float
    disk_seconds: float
    seconds: float
    slices: tuple[TimeSlice, ...]
    traffic: Mapping[str, int]
    """The bytes that are read from and written to each remote variable or buffer."""


@dataclass(frozen=True)
class Compilation:
    """An executable that is unlinked as long as it has jobs: it lacks their kernels' code."""

    executable: Executable
    jobs: tuple[bytes, ...] = ()
    """Pickled `KernelJob`s, which only a process with a compiler can open."""

    timeline: Timeline | None = None
    """The simulated run, if that was asked for."""


class Attempts(NamedTuple):
    """The obstacles that a request for open sizes met in turn, and the program past them all."""

    obstacles: tuple[Obstacle, ...]
    compilation: Compilation | None


class LeastCapacity(NamedTuple):
    """The least memory that a program needs of a budget."""

    tensors: int
    """The least for its tensors, or 0 if they fit in the capacity that was asked about."""

    tensor: str
    """The tensor that has the largest part in that."""

    compiler: int


@dataclass(frozen=True)
class BatchingInfo:
    """The outputs that differ if the rows are run in batches, and not all at once."""

    misfits: Mapping[str, str]
    """A phrase for each output whose first axis, and it alone, does not count the rows."""

    mixers: Mapping[str, str]
    """The first node that mixes rows, for each output that depends on one."""


class LabelClasses(NamedTuple):
    """The number of classes that labels may name, and the label that is ignored."""

    size: int
    ignored: int | None


@dataclass(frozen=True)
class TrainingInfo:
    """The facts about a model's training that need no compilation."""

    shapes: Shapes
    """The shapes at which the model was imported."""

    state: tuple[Variable, ...]
    """The model's own variables that training changes: weights and running statistics."""

    fixed: Mapping[str, str]
    """A checksum of the first elements of each other float weight."""

    initial: Mapping[str, str]
    """The same checksums for the weights of the state, as the model has them."""

    graph: str
    """A hash of the model, less its weights' values."""

    adds_labels: bool
    """Whether the loss reads an input `labels` that the model does not have."""

    classes: Mapping[str, LabelClasses]
    """The classes of each input that goes straight to a cross-entropy."""

    warnings: tuple[str, ...]

    undecided: frozenset[str]
    """The weights that train just if a loaded checkpoint has trained them."""

    tensors: tuple[Variable, ...] = ()
    """Every tensor that the model stores, whether it trains or not."""

    adaptation: Adaptation | None = None
    adapter_tensors: tuple[Variable, ...] = ()
    """The variables that `adaptation` names, whether they train or not."""


@dataclass(frozen=True)
class ScheduledOp:
    """An op's name in the IR, and its placement. A part that no pass has chosen is None."""

    op: str
    phase: int | None = None
    device: int | None = None
    micro_batch: int | None = None
    slot: str | None = None
