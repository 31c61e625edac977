"""The choices that a user can make about compiling and running."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, cast

from ..support.checks import (
    FieldCheck,
    check_fields,
    finite_number,
    folder_path,
    one_of,
    size_in_bytes,
    switch,
    whole_number,
)
from ..support.chips import HOST, Chip
from ..support.conventions.location import Location, Locations, PhaseSchedule
from ..support.errors import OptionError
from ..support.files.text import decode
from ..support.limits import MAX_ELEMENTS
from ..support.messages import reason, suggestion

MAX_THREADS = 1024
MAX_MICRO_BATCHES = 1 << 20
_MAX_ACCUMULATION_STEPS = 1 << 31
_MAX_PHASES = 1 << 20

TargetName = Literal["host", "ipu-mk1", "ipu-mk2"]
Precision = Literal["f32", "bf16"]
BatchMethod = Literal["unroll-dynamic", "unroll-static", "loop"]
BatchContext = Literal["forward", "backward"]
BatchSchedule = Literal["isomorphic", "scheduler", "overlap-io", "overlap-compute"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The choices by which a session compiles and runs its model."""

    memory: int | str | None = None
    """The most that abele may add to the process and its children: bytes, or a size as `512MiB`."""

    threads: int | None = None
    """The number of threads that compute. None means one for each core that the process may use."""

    bounds: Mapping[str, int | tuple[int, int]] = field(
        default_factory=dict[str, int | tuple[int, int]], hash=False
    )
    """The largest size, or the least and the largest, of dimensions by the model's names."""

    precision: Precision = "f32"
    """The type of the operands of large products. Sums, trained weights and outputs keep theirs."""

    target: TargetName = HOST
    """The machine to map the program onto. The host runs it even if that is an IPU."""

    fuse: bool = True
    """Whether to merge ops into one kernel, and to recognise ops that a model spells out."""

    winograd: bool = True
    """Whether 3 x 3 convolutions take Winograd's method where it is faster. It rounds more."""

    recompute: bool | None = None
    """Whether training computes activations again, to keep fewer. None: if the budget needs it."""

    accumulation_steps: int = 1
    """The number of training steps whose mean gradient makes one update."""

    spill_dir: str | PathLike[str] | None = None
    """The folder for the files that hold remote tensors. None means the cache folder."""

    update_batch_norm: bool = False
    """Whether training normalises by each batch's statistics, and updates the running ones."""

    inplace: bool = True
    """Whether ops write their results over operands that are no longer needed."""

    check_ambiguity: bool = True
    """Whether to refuse in-place ops whose order is not stated. If not, they run as written."""

    check_writes: bool = False
    """Whether runs check, slowly, that each kernel changes only what its op declares."""

    outline: bool = True
    """Whether repeated sequences of ops become one function. The same kernels run either way."""

    outline_threshold: float = 1.0
    """The least worth of a sequence that is outlined. A matmul is worth 1000, a cheap op 0.1."""

    micro_batches: int | None = None
    """The number of micro-batches in a batch. None means 1, or what the budget needs."""

    batch_method: BatchMethod | None = None
    """The IR's form for micro-batches. None means `unroll-dynamic` up to 16, and then `loop`."""

    batch_context: BatchContext | None = None
    """Whether the batch is cut before differentiation or after. None: before, unless it loops."""

    batch_schedule: BatchSchedule = "isomorphic"
    """The order of the micro-batches' work.

    With `scheduler`, weights are updated during the last micro-batch, and not after it. The two
    overlap schedules put each micro-batch's transfers beside its neighbours' work.
    """

    concat_on_device_change: bool = True
    """Whether a batch crosses to another device whole, or else micro-batch by micro-batch."""

    concat_on_phase_change: bool = True
    """Whether a batch is joined where the phase changes."""

    phases: int = 0
    """The number of phases in the forward work. Below 2, only hand-written IR keeps any."""

    stages: int = 1
    """The number of groups of devices that take turns, phase by phase."""

    io_tiles: int = 0
    """The number of IO tiles, on which transfers are staged if their `Location` says so.

    On an IPU they are set aside, and their number must be even, from 32 on, and not all tiles.
    """

    phase_schedule: PhaseSchedule = "interleaving"
    """The order of the work, the loads and the stores inside a phase."""

    weights: Location = field(default_factory=Location)
    activations: Location = field(default_factory=Location)
    """The location of activations, which gradients and all other intermediate tensors count as."""

    optimizer_state: Location = field(default_factory=Location)
    accumulators: Location = field(default_factory=Location)
    locations: Mapping[str, Location] = field(default_factory=dict[str, Location], hash=False)
    """The tensors that have a location of their own, by name."""

    merge_exchange: bool = True
    """Whether neighbouring loads and stores become one op."""

    extra_passes: Mapping[str, str] = field(default_factory=dict[str, str], hash=False)
    """A pipeline to run after each pass of a name, by that name."""

    def __post_init__(self) -> None:
        check_fields(self, _CHECKS)
        if self.target != HOST:
            if self.precision != "f32":
                raise OptionError(f"the target {self.target} has no bf16; leave precision at f32")
            Chip.of(self.target, io_tiles=self.io_tiles)
        if self.batch_method == "loop" and self.batch_schedule.startswith("overlap"):
            raise OptionError(
                f"the schedule {self.batch_schedule} reorders micro-batches, which a loop cannot; "
                "unroll them, or use the isomorphic schedule"
            )


def locations_of(options: Options) -> Locations:
    classes = options.weights, options.activations, options.optimizer_state, options.accumulators
    return Locations(*classes, options.locations)


def _location(name: str, value: object) -> Location:
    if isinstance(value, Location):
        return value
    if not isinstance(value, Mapping):
        raise OptionError(
            f"{name} must be an abele.Location or a table of its fields, got {value!r}"
        )
    try:
        return Location.of(cast(Mapping[str, object], value))
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None


def _named_locations(option: str, value: object) -> dict[str, Location]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in table):
        raise OptionError(f"{option} must map tensors' names to locations, got {table!r}")
    names = sorted(map(str, table))
    return {name: _location(f"the location of {name!r}", table[name]) for name in names}


def _pipelines(option: str, value: object) -> dict[str, str]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(
        isinstance(text, str) and text.strip() for pair in table.items() for text in pair
    ):
        raise OptionError(
            f"{option} must map the names of passes to pipelines, as in "
            f"{{'graph-simplify': 'my-pass'}}, got {table!r}"
        )
    return {name: str(table[name]) for name in sorted(map(str, table))}


def _ranges(option: str, value: object) -> dict[str, tuple[int, int]]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in table):
        raise OptionError(
            f"{option} must map the names of dimensions to sizes, as in "
            f"{{'sequence': 512, 'batch': (1, 32)}}, got {table!r}"
        )
    ranges: dict[str, tuple[int, int]] = {}
    for name in sorted(map(str, table)):
        given, subject = table[name], f"the bound of {name!r}"
        ends = cast(Sequence[object], given) if isinstance(given, tuple | list) else (0, given)
        if len(ends) != 2:
            raise OptionError(f"{subject} must be a size or a pair of sizes, got {ends!r}")
        low, high = (whole_number(subject, end, MAX_ELEMENTS, least=0) for end in ends)
        if low > high:
            raise OptionError(f"{subject} runs from {low} down to {high}; put the least size first")
        ranges[name] = low, high
    return ranges


_CHECKS: dict[str, FieldCheck] = {
    "memory": size_in_bytes,
    "threads": partial(whole_number, largest=MAX_THREADS),
    "bounds": _ranges,
    "precision": one_of(Precision),
    "target": one_of(TargetName),
    "recompute": switch,
    "accumulation_steps": partial(whole_number, largest=_MAX_ACCUMULATION_STEPS),
    "spill_dir": folder_path,
    "outline_threshold": finite_number,
    "micro_batches": partial(whole_number, largest=MAX_MICRO_BATCHES),
    "batch_method": one_of(BatchMethod),
    "batch_context": one_of(BatchContext),
    "batch_schedule": one_of(BatchSchedule),
    "phases": partial(whole_number, largest=_MAX_PHASES, least=0),
    "stages": partial(whole_number, largest=_MAX_PHASES),
    "io_tiles": partial(whole_number, largest=_MAX_PHASES, least=0),
    "phase_schedule": one_of(PhaseSchedule),
    **dict.fromkeys(("weights", "activations", "optimizer_state", "accumulators"), _location),
    "locations": _named_locations,
    "extra_passes": _pipelines,
}


def bounds_of(options: Options) -> Mapping[str, tuple[int, int]]:
    return cast("Mapping[str, tuple[int, int]]", options.bounds)


def budget_of(options: Options) -> int | None:
    return cast("int | None", options.memory)


def read_options(path: Path) -> Options:
    """The options in a TOML file, whose keys are the fields of `Options`."""
    try:
        table = tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {reason(error)}") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {reason(error)}") from None
    known = [item.name for item in fields(Options)]
    for key in table:
        if key not in known:
            raise OptionError(f"{path}: there is no option {key!r}; {suggestion(key, known)}")
    try:
        return Options(**table)
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None
