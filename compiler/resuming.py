"""Where IR stands in the pipeline: the passes that it is past, and the options that it ignores."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from xdsl.passes import ModulePass

from ..dialects.graph import VariableLike, marks
from ..dialects.module import states_format
from ..lowering.to_tile import LowerToTilePass
from ..passes import needs
from ..passes.base import Pass
from ..passes.needs import Lack, ModuleFacts
from ..passes.tile.allocate import AllocatePass
from ..protocol.options import Options
from ..support.conventions.training import RATE

_TOWARDS_GRADIENTS = "graph-select-loss", "graph-choose-trainables", "graph-differentiate"
_SCHEDULING = "graph-assign-phases", "graph-order-phases", "graph-schedule-phases"
_PURIFYING = "graph-check-ambiguity", "graph-functionalize"

_SERIALIZING = (
    "micro_batches",
    "batch_method",
    "concat_on_device_change",
    "concat_on_phase_change",
)
_STEERED_BY = {
    "graph-assign-phases": ("phases", "stages"),
    "graph-serialize-batch": _SERIALIZING,
    "graph-serialize-step": (*_SERIALIZING, "batch_context", "batch_schedule"),
    "graph-round-to-bf16": ("precision",),
    "graph-recompute": ("recompute",),
    "graph-add-optimizer": ("accumulation_steps",),
    "graph-locate": ("weights", "activations", "optimizer_state", "accumulators", "locations"),
    "graph-copy-through-io-tiles": ("io_tiles",),
    "graph-schedule-phases": ("phase_schedule",),
    "graph-sink-weights": ("memory",),
    "graph-winograd": ("winograd",),
    "graph-fuse-elementwise": ("fuse",),
    "graph-merge-exchanges": ("merge_exchange",),
    "graph-outline": ("outline", "outline_threshold"),
    "graph-inplace": ("inplace",),
}
"""The options that have no say in IR that is past a pass."""


class Progress:
    """How far IR has come: by the passes that it lists, and by what it holds."""

    def __init__(
        self, order: Sequence[type[ModulePass]], listed: Sequence[str], ir: ModuleFacts | None
    ):
        """`order` has the pipeline's passes before lowering. `ir` is None for an ONNX model."""
        self._ir, names = ir, [kind.name for kind in order]
        self.done = {*listed, *(_implied_passes(ir) if ir else ())}
        lowering = LowerToTilePass, *LowerToTilePass.stages, AllocatePass
        if any(kind.name in self.done for kind in lowering):
            start = len(names)
        else:
            start = max((names.index(name) + 1 for name in listed if name in names), default=0)
        self.past = set(names[:start])
        """The graph passes that can no longer run, whether they have run or not."""

        self.own_phases = 0
        """The number of forward phases of hand-written IR, which keeps them."""

        if ir is None or start == len(names):
            return
        self.past |= {kind.name for kind in order if _is_too_late(kind, ir)}
        if any(need.offender(ir) for need in needs.VALUES):
            # The passes that are left take tensors for values.
            self.past -= {*_PURIFYING}
        if ir.placed("slot") and ir.placed("phase") and "graph-assign-phases" not in self.past:
            self.past |= {*_SCHEDULING}
        elif not states_format(ir.module) and "graph-assign-phases" not in self.past:
            self.own_phases = self._count("phase")

    def lacks(self, need: needs.Need) -> bool:
        return self._ir is None or need.offender(self._ir) is not None

    def ignored_options(self, options: Options, serializes_late: bool) -> list[str]:
        """The options that differ from their defaults to no effect, unless the IR agrees."""
        past = self.past - ({"graph-serialize-batch"} if serializes_late else set[str]())
        defaults = Options()
        ignored = {
            name
            for steered in past & _STEERED_BY.keys()
            for name in _STEERED_BY[steered]
            if (value := getattr(options, name)) != getattr(defaults, name)
            if not self._agrees(name, value, steered)
        }
        return [option.name for option in fields(options) if option.name in ignored]

    def _agrees(self, option: str, value: object, steered: str) -> bool:
        """Whether the IR is known to be as the option asks."""
        if option == "phases":
            return value == self._count("phase")
        if option == "micro_batches" and (count := self._count("micro_batch")):
            return value == count
        if self._ir is not None and not states_format(self._ir.module):
            return False
        if option == "micro_batches":
            return value == 1 and self.done.isdisjoint(("graph-serialize-batch", steered))
        is_flag = isinstance(value, bool) and option not in _SERIALIZING
        is_switch = is_flag or option in ("memory", "precision")
        return is_switch and bool(value) == (steered in self.done)

    def _count(self, part: str) -> int:
        """The number of phases or of micro-batches that the forward work states."""
        later = marks.BACKWARD, marks.RECOMPUTED, marks.UPDATE
        placed = self._ir.placements.items() if self._ir else ()
        numbers = (getattr(at, part) for op, at in placed if op.attributes.keys().isdisjoint(later))
        return max((number + 1 for number in numbers if number is not None), default=0)


def _is_too_late(kind: type[ModulePass], ir: ModuleFacts) -> bool:
    stated = kind.needs if issubclass(kind, Pass) else ()
    return any(need.offender(ir) for need in stated if need.lack in (Lack.TOO_LATE, Lack.DONE))


def _implied_passes(ir: ModuleFacts) -> Iterator[str]:
    """The passes whose work is in the IR, whether it lists them or not."""
    symbols = (op.variable_name for op in ir.module.ops if isinstance(op, VariableLike))
    has_updates = RATE in symbols if ir.is_tile_ir else needs.NOT_UPDATED.offender(ir)
    if ir.is_tile_ir:
        yield LowerToTilePass.name
    if has_updates or needs.NOT_DIFFERENTIATED.offender(ir):
        yield from _TOWARDS_GRADIENTS
    if has_updates:
        yield "graph-add-optimizer"
    if needs.BEFORE_REDUCTION.offender(ir):
        yield from ("graph-share-loss", "graph-reduce")
