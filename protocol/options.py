"""The choices that a user can make about compiling and running."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Literal, cast

from ..support.checks import check_choice, check_switch, finite_number, folder_path, whole_number
from ..support.chips import HOST, Chip
from ..support.conventions.location import Location, Locations, PhaseSchedule
from ..support.errors import OptionError
from ..support.files.text import decode
from ..support.limits import MAX_ELEMENTS
from ..support.messages import reason, suggestion
from ..support.sizes import parse_size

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
        check_choice("target", self.target, TargetName)
        check_choice("precision", self.precision, Precision)
        if self.precision != "f32" and self.target != HOST:
            raise OptionError(f"the target {self.target} has no bf16; leave precision at f32")
        if self.memory is not None:
            object.__setattr__(self, "memory", size_in_bytes("memory", self.memory))
        if self.micro_batches is not None:
            count = whole_number("micro_batches", self.micro_batches, MAX_MICRO_BATCHES)
            object.__setattr__(self, "micro_batches", count)
        if self.batch_method is not None:
            check_choice("batch_method", self.batch_method, BatchMethod)
        if self.batch_context is not None:
            check_choice("batch_context", self.batch_context, BatchContext)
        check_choice("batch_schedule", self.batch_schedule, BatchSchedule)
        if self.batch_method == "loop" and self.batch_schedule.startswith("overlap"):
            raise OptionError(
                f"the schedule {self.batch_schedule} reorders micro-batches, which a loop cannot; "
                "unroll them, or use the isomorphic schedule"
            )
        self._check_phasing()
        if self.threads is not None:
            object.__setattr__(self, "threads", whole_number("threads", self.threads, MAX_THREADS))
        steps = whole_number("accumulation_steps", self.accumulation_steps, _MAX_ACCUMULATION_STEPS)
        object.__setattr__(self, "accumulation_steps", steps)
        if self.spill_dir is not None:
            object.__setattr__(self, "spill_dir", folder_path("spill_dir", self.spill_dir))
        for item in fields(self):
            if item.type is bool:
                check_switch(item.name, getattr(self, item.name))
        if self.recompute is not None:
            check_switch("recompute", self.recompute)
        threshold = finite_number("outline_threshold", self.outline_threshold)
        object.__setattr__(self, "outline_threshold", threshold)
        object.__setattr__(self, "extra_passes", _pipelines(self.extra_passes))
        object.__setattr__(self, "bounds", _ranges(self.bounds))

    def _check_phasing(self) -> None:
        for name, least in (("phases", 0), ("stages", 1), ("io_tiles", 0)):
            count = whole_number(name, getattr(self, name), _MAX_PHASES, least)
            object.__setattr__(self, name, count)
        if self.target != HOST:
            Chip.of(self.target, io_tiles=self.io_tiles)
        check_choice("phase_schedule", self.phase_schedule, PhaseSchedule)
        for name in ("weights", "activations", "optimizer_state", "accumulators"):
            object.__setattr__(self, name, _location(name, getattr(self, name)))
        object.__setattr__(self, "locations", _named_locations(self.locations))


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


def _named_locations(value: object) -> dict[str, Location]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in table):
        raise OptionError(f"locations must map tensors' names to locations, got {table!r}")
    names = sorted(map(str, table))
    return {name: _location(f"the location of {name!r}", table[name]) for name in names}


def _pipelines(value: object) -> dict[str, str]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(
        isinstance(text, str) and text.strip() for pair in table.items() for text in pair
    ):
        raise OptionError(
            "extra_passes must map the names of passes to pipelines, as in "
            f"{{'graph-simplify': 'my-pass'}}, got {table!r}"
        )
    return {name: str(table[name]) for name in sorted(map(str, table))}


def _ranges(value: object) -> dict[str, tuple[int, int]]:
    table = cast(Mapping[object, object], value)
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in table):
        raise OptionError(
            "bounds must map the names of dimensions to sizes, as in "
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


def bounds_of(options: Options) -> Mapping[str, tuple[int, int]]:
    return cast("Mapping[str, tuple[int, int]]", options.bounds)


def budget_of(options: Options) -> int | None:
    return cast("int | None", options.memory)


def size_in_bytes(name: str, value: object) -> int:
    size = parse_size(value) if isinstance(value, str) else value
    if not isinstance(size, bool) and isinstance(size, Real) and 1 <= float(size) < 2.0**63:
        return int(cast(float, size))
    raise OptionError(f"{name} must be a size such as 512MiB or 1.5GB, got {value!r}")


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
