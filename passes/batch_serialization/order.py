"""Bringing each micro-batch's forward and backward work together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ...dialects.graph import micro_batch_of, placement_of
from ..analysis import AliasAnalysis
from ..analysis.batch.membership import rounds_of
from ..analysis.blocks import end_of, inputs_of, main_block, without_terminator
from ..base import Pass
from ..needs import MICRO_BATCHES, PROGRAM
from .segments import Segment

Schedule = Literal["isomorphic", "scheduler"]


@dataclass(frozen=True)
class OrderMicroBatchesPass(Pass):
    """Afterwards a micro-batch does all that it can in one phase and device before the next starts.

    So its backward work comes before the next one's forward work, and its activations die. With
    the `isomorphic` schedule no other op stands among the micro-batches. With `scheduler`, what
    waits for the last one, such as a weight's update, runs as soon as that has done its share.
    """

    name = "graph-order-micro-batches"
    needs = (*PROGRAM, MICRO_BATCHES)

    schedule: Schedule = "isomorphic"

    def rewrite(self, module: ModuleOp) -> None:
        block, aliases = main_block(module), AliasAnalysis(module)
        rounds = rounds_of(block.ops)
        starts, segments = {ops[0]: ops for ops in rounds}, [Segment(aliases)]
        for op in without_terminator(block):
            if micro_batch_of(op) is None or any(aliases.accesses(op)):
                segments[-1].add_outside(op)
                continue
            # A round moves as one, so that its micro-batches stay alike.
            here, last = placement_of(op), placement_of(next(reversed(segments[-1].inside), op))
            is_elsewhere = op in starts and (here.phase, here.device) != (last.phase, last.device)
            if is_elsewhere or _must_wait(starts.get(op, [op]), segments[-1]):
                segments.append(Segment(aliases))
            segments[-1].add_inside(op)
        for op in [op for segment in segments for op in self._ordered(segment)]:
            op.detach()
            Rewriter.insert_op(op, end_of(block))

    def _ordered(self, segment: Segment) -> list[Operation]:
        """The segment's ops, stably sorted by micro-batch."""
        early, rest = segment.divided()
        turns = {op: micro_batch_of(op) or 0 for op in segment.inside}
        end = max(turns.values(), default=0) + (self.schedule == "isomorphic")
        return early + sorted(rest, key=lambda op: turns.get(op, end))


def _must_wait(ops: Sequence[Operation], segment: Segment) -> bool:
    """Whether any of the ops needs what comes after the segment, or from a later micro-batch."""
    for op in ops:
        inputs, turn = list(inputs_of(op)), micro_batch_of(op) or 0
        makers = (x.owner for x in inputs if segment.makes(x) and isinstance(x.owner, Operation))
        if segment.delays(inputs) or any((micro_batch_of(other) or 0) > turn for other in makers):
            return True
    return False
