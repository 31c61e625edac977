"""Giving the backward ops phases of their own."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...dialects.graph import GradientOp, ReadOp, place, placement_of
from ...dialects.graph.marks import BACKWARD, RECOMPUTED
from ..analysis.dependences import body_of, is_source, phased_block, producers_of
from ..base import Pass


@dataclass(frozen=True)
class MirrorPhasesPass(Pass):
    """Afterwards the gradients and recomputation of phase p are in phase `2 * phases - 2 - p`.

    A sum of gradients, and so a weight's whole gradient, is in the latest phase that adds to it.
    If that is on another device than the weight, its update moves home, and one phase on.
    """

    name = "graph-mirror-phases"

    phases: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        block, last = phased_block(module), self.phases - 1
        ops = body_of(block) if block else []
        homes = {op.symbol: placement_of(op).device for op in ops if isinstance(op, ReadOp)}
        for op in ops:
            is_backward = BACKWARD in op.attributes or RECOMPUTED in op.attributes
            if is_backward and (phase := placement_of(op).phase) is not None:
                needed = (placement_of(p).phase or 0 for p in producers_of(op) if not is_source(p))
                place(op, phase=max(phase, 2 * last - phase, *needed))
                if isinstance(op, GradientOp):
                    _move_home(op, homes.get(op.symbol))


def _move_home(op: GradientOp, home: int | None) -> None:
    at = placement_of(op)
    if at.phase is not None and home not in (None, at.device):
        place(op, phase=at.phase + 1, device=home)
