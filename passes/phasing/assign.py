"""Cutting the forward ops into phases."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.exchange import HostStoreOp
from ...dialects.graph import place, placement_of
from ...dialects.graph.marks import BACKWARD
from ...dialects.names import label_of
from ...dialects.types import bytes_of
from ...support.errors import ModelError, OptionError
from ..analysis.blocks import entry_block, inputs_of
from ..analysis.dependences import Dependences, body_of, is_source
from ..base import Pass
from .order import settle_phases


@dataclass(frozen=True)
class AssignPhasesPass(Pass):
    """Afterwards each op has one of the `phases`, and a device. Below 2, no op has a phase.

    An op without a phase gets one by a walk that gives each phase an equal share of the bytes of
    weights. No op is earlier than what it depends on. Phase and device agree modulo `stages`, and
    the device is by default the phase modulo `stages`.
    """

    name = "graph-assign-phases"

    phases: int = 0
    stages: int = 1

    def __post_init__(self) -> None:
        if self.stages < 1:
            raise OptionError(f"stages must be at least 1, got {self.stages}")

    def rewrite(self, module: ModuleOp) -> None:
        block = entry_block(module)
        if block is None or any(BACKWARD in op.attributes for op in block.ops):
            return
        if self.phases < 2:
            if self.phases == 1:
                warnings.warn(
                    "one phase is the same as none; set phases to 2 or more", stacklevel=2
                )
            for op in module.walk():
                if placement_of(op).phase is not None:
                    place(op, phase=None)
            return
        ops = body_of(block)
        costs = _costs(ops)
        for op in ops:
            self._check(op)
        self._share_out(costs)
        dependences = Dependences(module, block)
        self._meet_devices(dependences, [op for op in costs if op.results])
        settle_phases(dependences)
        for op in costs:
            if (at := placement_of(op)).device is None and at.phase is not None:
                place(op, device=at.phase % self.stages)

    def _check(self, op: Operation) -> None:
        phase, device = placement_of(op).phase, placement_of(op).device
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

    def _share_out(self, costs: dict[Operation, int]) -> None:
        target, counter, filled = sum(costs.values()) / self.phases, 0, 0
        for op, cost in costs.items():
            if filled and filled + cost > target and counter < self.phases - 1:
                counter, filled = counter + 1, 0
            filled += cost
            if placement_of(op).phase is None:
                place(op, phase=counter)

    def _meet_devices(self, dependences: Dependences, work: Sequence[Operation]) -> None:
        """Delays each op until what it needs is done, and then until its device has its turn."""
        earliest: dict[Operation, int] = {}
        chosen = set(work)
        for op in dependences.ops:
            at = placement_of(op)
            phase = max((earliest[other] for other in dependences.before[op]), default=0)
            if not is_source(op):
                phase = max(phase, at.phase or 0)
            if op in chosen and at.device is not None:
                phase += (at.device - phase) % self.stages
                if phase >= self.phases:
                    raise ModelError(
                        f"{label_of(op)} runs on device {at.device}, whose next turn is phase "
                        f"{phase}, but there are {self.phases} phases; set phases higher"
                    )
                place(op, phase=phase)
            earliest[op] = phase


def _costs(ops: Sequence[Operation]) -> dict[Operation, int]:
    """The bytes of weights that each op reads. Those left out go where their neighbours are."""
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
