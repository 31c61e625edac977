"""Giving the backward ops phases of their own."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.graph import GradientOp, ReadOp, place, placement_of
from ...dialects.graph.marks import BACKWARD, RECOMPUTED
from ..analysis.blocks import main_block
from ..analysis.dependences import is_source, producers_of
from ..base import Pass
from ..needs import BEFORE_UPDATES, GRADIENTS, PHASES, PROGRAM
from ..utils.rewriting import apply_once


@dataclass
class MirrorPhase(RewritePattern):
    """op {backward, phase = p} -> op {backward, phase = 2 * last - p}, or its operands' if later"""

    backward: Collection[Operation]
    last: int

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op in self.backward and (phase := placement_of(op).phase) is not None:
            needed = (placement_of(p).phase or 0 for p in producers_of(op) if not is_source(p))
            place(op, phase=max(phase, 2 * self.last - phase, *needed))
            rewriter.notify_op_modified(op)


@dataclass
class MoveUpdateToWeight(RewritePattern):
    """gradient @w {phase = p, device = d} -> gradient @w {phase = p + 1, device = that of @w}"""

    destinations: Mapping[Operation, int]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op in self.destinations and (phase := placement_of(op).phase) is not None:
            place(op, phase=phase + 1, device=self.destinations[op])
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class MirrorPhasesPass(Pass):
    """Afterwards the gradients and recomputation of phase p are in phase `2 * phases - 2 - p`.

    A sum of gradients, and so a weight's whole gradient, is in the latest phase that adds to it.
    If that is on another device than the weight, the update moves to the weight's device, one
    phase later. Without `phases`, the last forward phase is the last that the IR states.
    """

    name = "graph-mirror-phases"
    needs = (*PROGRAM, PHASES, GRADIENTS, BEFORE_UPDATES)

    phases: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        backward = {op for op in block.ops if op.attributes.keys() & {BACKWARD, RECOMPUTED}}
        stated = (placement_of(op).phase or 0 for op in block.ops if op not in backward)
        apply_once(module, MirrorPhase(backward, self.phases - 1 if self.phases else max(stated)))
        devices = {op.symbol: placement_of(op).device for op in block.ops if isinstance(op, ReadOp)}
        destinations: dict[Operation, int] = {
            op: device
            for op in backward
            if isinstance(op, GradientOp) and (device := devices.get(op.symbol)) is not None
            if device != placement_of(op).device
        }
        if destinations:
            apply_once(module, MoveUpdateToWeight(destinations))
