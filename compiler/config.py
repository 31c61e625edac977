"""What decides which passes run: a request and a plan, and the conditions on the two."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Literal

from ..dialects.graph import LOCATION, RandomOp
from ..dialects.graph.marks import RECOMPUTE
from ..dialects.names import to_words
from ..frontend.load_adapter import LoadAdapterPass
from ..passes.batch_serialization.order import Schedule
from ..passes.decompose import DECOMPOSITIONS
from ..protocol.options import BatchMethod, locations_of
from ..protocol.request import CompileRequest, TrainingSpec
from ..runtime.native import offers_bf16
from ..support.chips import HOST
from ..support.conventions.training import LOSS
from ..support.plan import Plan

OVERLAPS: dict[str, Literal["io", "compute"]] = {"overlap-io": "io", "overlap-compute": "compute"}

MAX_UNROLLED = 16
"""More micro-batches than this form a loop, unless the options say otherwise."""


class PipelineConfig:
    """A request with its plan folded in, as the options that a user could have given instead."""

    def __init__(
        self,
        request: CompileRequest,
        plan: Plan | None,
        has_chip: bool,
        own_phases: int = 0,
        marks: Container[str] = (),
        has_fixed_batch: bool = False,
        adapter: LoadAdapterPass | None = None,
    ):
        """Derives the settings, for IR that may have an IPU, phases, or ops with `marks`."""
        options = request.options
        if request.training and options.phases < 2 <= own_phases:
            # The backward work needs phases that mirror the stated ones.
            options = replace(options, phases=own_phases)
        self.has_plan, self.plan = plan is not None, plan or Plan()
        self.has_loss = request.training is not None
        self.training = request.training or TrainingSpec(LOSS, None)
        self.evaluates = self.has_loss and self.training.optimizer is None
        self.marks, self.has_fixed_batch = marks, has_fixed_batch
        self.decoding, self.shapes = request.decoding, request.shapes
        self.adapter = adapter
        self.label_shape = request.label_shape
        self.has_chip = has_chip or options.target != HOST
        self.recomputes_cheaply = self.plan.recompute == "cheap" and options.recompute is None
        may_loop = options.batch_context != "forward" and options.batch_schedule not in OVERLAPS
        if plan is not None:
            recompute = plan.recompute != "none" if options.recompute is None else options.recompute
            options = replace(
                options,
                micro_batches=options.micro_batches or plan.micro_batches,
                recompute=recompute,
                winograd=options.winograd and plan.winograd,
                outline=options.outline and plan.outline,
            )
        self.options, self.locations = options, locations_of(options)
        self.pinned = to_words(name for name, at in self.locations.own.items() if not at.remote)
        """The tensors that the user keeps in memory, whatever the budget."""
        self.smallest_shard = replace(
            self.locations, sharded_state=self.training.shard_limit
        ).smallest_shard

        is_streamed = options.phases > 1 or not self.locations.are_default
        self.defers_updates = not is_streamed and (plan is None or plan.deferred)
        """Whether all gradients are held until the step is known to be good."""

        # A decoder's tokens are no batch to cut: its session chooses how many a run takes.
        self.micro_batches = 1 if self.decoding else options.micro_batches or 1
        loops = may_loop and (self.plan.loops or self.micro_batches > MAX_UNROLLED)
        method: BatchMethod = options.batch_method or ("loop" if loops else "unroll-dynamic")
        # An overlap schedule starts from the isomorphic one, and moves only transfers.
        self.batch_order: Schedule = (
            "scheduler" if options.batch_schedule == "scheduler" else "isomorphic"
        )
        joins = options.concat_on_device_change, options.concat_on_phase_change
        self.serialization = self.micro_batches, method, self.batch_order, *joins
        """The options of either pass that serializes the batch."""
        # The gradient of a loop would be a second loop, with every activation kept in between.
        self.serializes_late = method == "loop" or options.batch_context == "backward"


@dataclass(frozen=True)
class Condition:
    """When a pass runs: as words for the reference, and as a test."""

    text: str
    holds: Callable[[PipelineConfig], bool]

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"{self.text}, {other.text}", lambda c: self.holds(c) and other.holds(c))

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(f"{self.text} or {other.text}", lambda c: self.holds(c) or other.holds(c))


ALWAYS = Condition("always", lambda c: True)
CHECKS_AMBIGUITY = Condition("with `check_ambiguity`", lambda c: c.options.check_ambiguity)
FUSES = Condition("with `fuse`", lambda c: c.options.fuse)
INPLACES = Condition("with `inplace`", lambda c: c.options.inplace)
MERGES_EXCHANGES = Condition("with `merge_exchange`", lambda c: c.options.merge_exchange)
OUTLINES = Condition("with `outline` unless a plan drops it", lambda c: c.options.outline)
USES_WINOGRAD = Condition("with `winograd` unless a plan drops it", lambda c: c.options.winograd)
IN_BF16 = Condition(
    "with `precision` bf16 on a CPU that has it",
    lambda c: c.options.precision == "bf16" and offers_bf16(),
)
DECOMPOSES = Condition("if a plugin has decompositions", lambda c: bool(DECOMPOSITIONS))
HAS_ADAPTER = Condition("with an adapter", lambda c: c.adapter is not None)
ON_HOST = Condition("for the host", lambda c: c.options.target == HOST)
ON_CHIP = Condition("for an IPU target", lambda c: c.options.target != HOST)
HAS_CHIP = Condition("for an IPU target or IR that names a chip", lambda c: c.has_chip)

HAS_LOSS = Condition("in training and evaluation", lambda c: c.has_loss)
ADDS_LORA = Condition("with `lora`", lambda c: c.training.lora is not None)
TRAINS = Condition("in training", lambda c: c.training.optimizer is not None)
INFERS = Condition("outside training", lambda c: c.training.optimizer is None)
DECODES = Condition("in generation", lambda c: c.decoding is not None)
DRAWS = Condition("for a model with random ops", lambda c: RandomOp.name in c.marks)
ACCUMULATES = Condition("with `accumulation_steps`", lambda c: c.options.accumulation_steps > 1)
RECOMPUTES = Condition(
    "if `recompute`, a plan or an op asks", lambda c: c.options.recompute or RECOMPUTE in c.marks
)
REPLICATED = Condition("on several replicas", lambda c: c.training.replicas > 1)
SHARDS = Condition("if a location or the budget shards", lambda c: c.smallest_shard is not None)

SERIALIZES_EARLY = Condition(
    "with micro-batches that are unrolled in the forward context",
    lambda c: c.micro_batches > 1 and not c.serializes_late,
)
SERIALIZES_LATE = Condition(
    "with micro-batches that loop or are in the backward context",
    lambda c: c.micro_batches > 1 and c.serializes_late,
)
PHASED = Condition("with 2 or more `phases`", lambda c: c.options.phases > 1)
HAS_IO_TILES = Condition("with `io_tiles`", lambda c: c.options.io_tiles > 0)
OVERLAPPED = Condition("with an overlap schedule", lambda c: c.options.batch_schedule in OVERLAPS)
LOCATED = Condition(
    "with a `Location` other than the default, or one on an op",
    lambda c: not c.locations.are_default or LOCATION in c.marks,
)
PLANNED = Condition("under a plan for a budget", lambda c: c.has_plan)
UNPLANNED = Condition("without a plan", lambda c: not c.has_plan)
