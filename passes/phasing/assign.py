"""Cutting the forward ops into phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.diagnostics import warn
from ...dialects.exchange import HostStoreOp
from ...dialects.graph import placement_of
from ...dialects.names import label_of
from ...dialects.types import bytes_of
from ...support.errors import ModelError, OptionError
from ..analysis.blocks import inputs_of, main_block
from ..analysis.dependences import Dependences, is_source
from ..base import Pass
from ..needs import BEFORE_GRADIENTS, PROGRAM
from ..utils.rewriting import apply_once
from .order import sort_by_phase
from .patterns import AssignPhase


@dataclass(frozen=True)
class AssignPhasesPass(Pass):
    """Afterwards each op has one of the `phases`, and a device. Below 2, no op has a phase.

    An op without a phase gets one by a walk that gives each phase an equal share of the bytes of
    weights. No op is earlier than what it depends on. Phase and device agree modulo `stages`, and
    the device is by default the phase modulo `stages`.
    """

    name = "graph-assign-phases"
    needs = (*PROGRAM, BEFORE_GRADIENTS)

    phases: int = 0
    stages: int = 1

    def __post_init__(self) -> None:
        if self.stages < 1:
            raise OptionError(f"stages must be at least 1, got {self.stages}")

    def rewrite(self, module: ModuleOp) -> None:
        if self.phases < 2:
            if self.phases == 1:
                warn("one phase is the same as none; set phases to 2 or more", module)
            placed = ((op, placement_of(op)) for op in module.walk())
            choices = {op: (None, at.device) for op, at in placed if at.phase is not None}
        else:
            choices = self._choose(Dependences(module, main_block(module)))
        if choices:
            apply_once(module, AssignPhase(choices))

    def _choose(self, dependences: Dependences) -> dict[Operation, tuple[int, int | None]]:
        """The phase and the device of each op. The block is left in the order of those phases."""
        costs = _weight_bytes(dependences.ops)
        wanted, earliest = self._equal_shares(costs), dict[Operation, int]()
        devices: dict[Operation, int] = {}
        for op in dependences.ops:
            at = placement_of(op)
            self._check(op, at.phase, at.device)
            if at.phase is not None:
                wanted[op] = at.phase
            if at.device is not None:
                devices[op] = at.device
        for op in dependences.ops:
            phase = max((earliest[other] for other in dependences.predecessors[op]), default=0)
            if not is_source(op):
                phase = max(phase, wanted.get(op, 0))
            if op in costs and op.results and op in devices:
                phase = wanted[op] = self._next_turn(op, phase, devices[op])
            earliest[op] = phase
        return {
            op: (phase, devices.get(op, phase % self.stages if op in costs else None))
            for op, phase in sort_by_phase(dependences, wanted).items()
        }

    def _check(self, op: Operation, phase: int | None, device: int | None) -> None:
        if phase is not None and not 0 <= phase < self.phases:
            raise ModelError(
                f"{label_of(op)} is in phase {phase}, but the phases are 0 to {self.phases - 1}; "
                "move it, or set phases higher"
            )
        if phase is not None and device is not None and (phase - device) % self.stages:
            raise ModelError(
                f"{label_of(op)} is in phase {phase} on device {device}, which differ modulo "
                f"{self.stages} stages; move it, or set stages to 1"
            )

    def _equal_shares(self, costs: Mapping[Operation, int]) -> dict[Operation, int]:
        """A greedy cut of the ops, in order, into phases of about equal cost."""
        target, phase, filled = sum(costs.values()) / self.phases, 0, 0
        phases: dict[Operation, int] = {}
        for op, cost in costs.items():
            if filled and filled + cost > target and phase < self.phases - 1:
                phase, filled = phase + 1, 0
            phases[op], filled = phase, filled + cost
        return phases

    def _next_turn(self, op: Operation, phase: int, device: int) -> int:
        """The first phase, from `phase` on, in which the device's stage computes."""
        phase += (device - phase) % self.stages
        if phase >= self.phases:
            raise ModelError(
                f"{label_of(op)} runs on device {device}, whose next turn is phase {phase}, but "
                f"there are {self.phases} phases; set phases higher"
            )
        return phase


def _weight_bytes(ops: Sequence[Operation]) -> dict[Operation, int]:
    """The bytes of weights that each op reads.

    Sources, views of weights, outputs and assignments are left out: they go with their neighbours.
    """
    weights: set[SSAValue] = set()
    costs: dict[Operation, int] = {}
    for op in ops:
        is_weight = isinstance(op, graph.ReadOp | graph.ConstantOp) or (
            isinstance(op, graph.ViewOp | graph.CastOp) and op.operands[0] in weights
        )
        if is_weight:
            weights.update(op.results)
        elif not (is_source(op) or isinstance(op, HostStoreOp | graph.AssignOp)):
            costs[op] = sum(bytes_of(value) for value in set(inputs_of(op)) & weights)
    return costs
