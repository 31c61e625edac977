"""The rewrite that records a decision on phases and devices in the IR."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.graph import place


@dataclass
class AssignPhase(RewritePattern):
    """op -> op {phase = p, device = d}"""

    choices: Mapping[Operation, tuple[int | None, int | None]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op in self.choices:
            phase, device = self.choices[op]
            place(op, phase=phase, device=device)
            rewriter.notify_op_modified(op)
