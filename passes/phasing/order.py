"""Putting a block in the order of its phases."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation

from ...dialects.exchange import DeviceCopyOp
from ...dialects.exchange.collectives import CollectiveOp
from ...dialects.exchange.transfers import IoCopyOp, MultiOp, RowAccessOp
from ...dialects.graph import Slot, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.names import label_of
from ...dialects.types import rank_of
from ...support.errors import ModelError
from ..analysis.blocks import main_block
from ..analysis.dependences import Dependences, is_source, producers_of
from ..base import Pass
from ..needs import PHASES, PROGRAM


@dataclass(frozen=True)
class OrderPhasesPass(Pass):
    """Afterwards, if any op has a phase, all have a phase and a slot, and stand in phase order.

    An op is delayed until what it depends on is done. Constants, inputs, reads and the optimizer's
    scalars go where they are first needed. Updates are in the slot `optimizer`, device copies that
    lead to another of the `stages` in `copy`, and other work in `compute`. The update from
    accumulated gradients comes last, and has no phase.
    """

    name = "graph-order-phases"
    needs = (*PROGRAM, PHASES)

    stages: int = 1

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        updates = [op for op in block.ops if isinstance(op, scf.IfOp) and UPDATE in op.attributes]
        for op in (op for update in updates for op in update.walk()):
            if (phase := placement_of(op).phase) is not None:
                raise ModelError(
                    f"{label_of(op)} is in phase {phase}, but the update from accumulated "
                    "gradients follows all phases; remove its phase"
                )
        wanted = {op: phase for op in block.ops if (phase := placement_of(op).phase) is not None}
        wanted.update(dict.fromkeys(updates, max(0, *wanted.values())))
        for op, phase in sort_by_phase(Dependences(module, block), wanted).items():
            place(op, phase=None if op in updates else phase, slot=self._slot(op))

    def _slot(self, op: Operation) -> Slot:
        if isinstance(op, RowAccessOp | MultiOp | IoCopyOp | CollectiveOp):
            return placement_of(op).slot or Slot.COMPUTE
        if isinstance(op, DeviceCopyOp):
            destination = op.destination.value.data
            sources = (placement_of(producer).device or 0 for producer in producers_of(op))
            crosses = any((source - destination) % max(self.stages, 1) for source in sources)
            return Slot.COPY if crosses else Slot.COMPUTE
        return Slot.OPTIMIZER if UPDATE in op.attributes else Slot.COMPUTE


def sort_by_phase(
    dependences: Dependences, wanted: Mapping[Operation, int]
) -> dict[Operation, int]:
    """Sorts the block by the earliest legal phase of each op, and returns those phases.

    An op that is tied to no phase runs as late as possible: in the first phase that needs it.
    """
    earliest = dependences.earliest_legal(
        {op: (n,) for op, n in wanted.items() if _keeps_own_phase(op)}
    )
    needed: dict[Operation, tuple[int]] = {}
    phases: dict[Operation, tuple[int]] = {}
    for op in reversed(dependences.ops):
        waits = is_source(op) or op not in earliest
        phase = phases[op] = (needed.get(op) if waits else None) or earliest.get(op, (0,))
        for other in dependences.predecessors[op]:
            needed[other] = min(phase, needed.get(other, phase))
    dependences.sort(phases)
    return {op: phase for op, (phase,) in phases.items()}


def _keeps_own_phase(op: Operation) -> bool:
    """Whether the op's own phase counts.

    It does not for a source, nor for the optimizer's scalars, which all updates share.
    """
    tensors = (x for x in (*op.operands, *op.results) if isinstance(x.type, TensorType))
    is_setting = UPDATE in op.attributes and all(rank_of(tensor) == 0 for tensor in tensors)
    return not (is_source(op) or (is_setting and not op.regions))
