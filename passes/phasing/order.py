"""Putting a block in the order of its phases."""

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation

from ...dialects.collectives import CollectiveOp
from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import Slot, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.names import label_of
from ...dialects.transfers import IoCopyOp, MultiOp, RowAccessOp
from ...dialects.types import rank_of
from ...support.errors import ModelError
from ..analysis.dependences import Dependences, is_source, phased_block, producers_of
from ..base import Pass


@dataclass(frozen=True)
class OrderPhasesPass(Pass):
    """Afterwards, if any op has a phase, all have a phase and a slot, and stand in phase order.

    An op is delayed until what it depends on is done. Constants, inputs, reads and the optimizer's
    scalars go where they are first needed. Updates are in the slot `optimizer`, device copies that
    lead to another of the `stages` in `copy`, and other work in `compute`. The update from
    accumulated gradients comes last, and has no phase.
    """

    name = "graph-order-phases"

    stages: int = 1

    def rewrite(self, module: ModuleOp) -> None:
        if (block := phased_block(module)) is None:
            return
        fragments = [op for op in block.ops if isinstance(op, scf.IfOp) and UPDATE in op.attributes]
        last = max(placement_of(op).phase or 0 for op in block.ops)
        for fragment in fragments:
            _check_has_no_phase(fragment)
            place(fragment, phase=last)
        settle_phases(dependences := Dependences(module, block))
        for fragment in fragments:
            place(fragment, phase=None)
        for op in dependences.ops:
            place(op, slot=self._slot(op))

    def _slot(self, op: Operation) -> Slot:
        if isinstance(op, RowAccessOp | MultiOp | IoCopyOp | CollectiveOp):
            return placement_of(op).slot or Slot.COMPUTE
        if isinstance(op, DeviceCopyOp):
            destination = op.destination.value.data
            sources = (placement_of(producer).device or 0 for producer in producers_of(op))
            crosses = any((source - destination) % max(self.stages, 1) for source in sources)
            return Slot.COPY if crosses else Slot.COMPUTE
        return Slot.OPTIMIZER if UPDATE in op.attributes else Slot.COMPUTE


def _check_has_no_phase(fragment: Operation) -> None:
    for op in fragment.walk():
        if (phase := placement_of(op).phase) is not None:
            raise ModelError(
                f"{label_of(op)} is in phase {phase}, but the update from accumulated gradients "
                "follows all phases; remove its phase"
            )


def settle_phases(dependences: Dependences) -> None:
    """Gives each op a phase that is no earlier than those it depends on, and sorts the block."""
    stated = {op: placement_of(op).phase for op in dependences.ops if not _floats(op)}
    earliest = dependences.delayed({op: (n,) for op, n in stated.items() if n is not None})
    needed: dict[Operation, tuple[int]] = {}
    phases: dict[Operation, tuple[int]] = {}
    for op in reversed(dependences.ops):
        waits = is_source(op) or op not in earliest
        phase = phases[op] = (needed.get(op) if waits else None) or earliest.get(op, (0,))
        place(op, phase=phase[0])
        for other in dependences.before[op]:
            needed[other] = min(phase, needed.get(other, phase))
    dependences.sort(phases)


def _floats(op: Operation) -> bool:
    """All updates share the optimizer's scalars, so the phase that one inherited says nothing."""
    tensors = (x for x in (*op.operands, *op.results) if isinstance(x.type, TensorType))
    is_setting = UPDATE in op.attributes and all(rank_of(tensor) == 0 for tensor in tensors)
    return is_source(op) or (is_setting and not op.regions)
