"""The order of the slots inside each phase."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects.exchange.collectives import AllGatherOp
from ...dialects.exchange.transfers import IoCopyOp, LoadOp
from ...dialects.graph import Slot, place, placement_of
from ...support.conventions.location import PhaseSchedule
from ..analysis.blocks import main_block
from ..analysis.dependences import Dependences
from ..base import Pass
from ..needs import PHASES, PROGRAM

_ORDERS: dict[PhaseSchedule, str] = {
    "interleaving": "compute allocate load copy collective+optimizer+store",
    "batch": "compute allocate load copy collective optimizer store",
    "batch-clustered-io": "allocate load compute copy collective optimizer store",
}
"""The order of the slots under each schedule.

Slots joined by a plus have one priority, so one weight is finished before the next is begun.
"""


@dataclass(frozen=True)
class SchedulePhasesPass(Pass):
    """Afterwards each op stands in its phase and its slot, unless it depends on a later one.

    `interleaving` computes, preloads, copies, and then loads, updates and stores weight by weight.
    `batch` does all loads before all updates, and those before all stores. `batch-clustered-io`
    also starts the loads before it computes. Ops of one slot keep their order.
    """

    name = "graph-schedule-phases"
    needs = (*PROGRAM, PHASES)

    order: PhaseSchedule = "interleaving"

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        parts = enumerate(_ORDERS[self.order].split())
        ranks = {Slot(slot): rank for rank, part in parts for slot in part.split("+")}
        dependences, phase = Dependences(module, block), 0
        priorities: dict[Operation, tuple[int, int]] = {}
        for op in dependences.ops:
            if self.order != "interleaving":
                _batch_transfer(op)
            at = placement_of(op)
            phase = phase if at.phase is None else at.phase
            priorities[op] = phase, ranks[at.slot or Slot.COMPUTE]
        dependences.sort(priorities)


def _batch_transfer(op: Operation) -> None:
    """Takes a transfer out of the slot of the op that it serves, to go with others of its kind."""
    slot = placement_of(op).slot
    if isinstance(op, LoadOp) and slot is Slot.OPTIMIZER:
        place(op, slot=Slot.LOAD)
    elif isinstance(op, AllGatherOp) and slot is Slot.LOAD:
        place(op, slot=Slot.COLLECTIVE)
    elif isinstance(op, IoCopyOp) and slot not in (None, Slot.COMPUTE):
        place(op, slot=Slot.COPY)
