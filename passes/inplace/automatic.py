"""Choosing the ops that write their results over operands which are no longer needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.ops.storage import IN_SEQUENCE, is_pure
from ...dialects.syntax import integer
from ..analysis import AliasAnalysis
from ..analysis.blocks import outside_bodies
from ..base import Pass
from ..utils.rewriting import apply_patterns
from .legality import Overwrites


class _Candidates:
    """The operands that each op may overwrite."""

    def __init__(self, aliases: AliasAnalysis):
        self.allowed: dict[Operation, list[int]] = {}
        for function in aliases.functions:
            overwrites = Overwrites(function, aliases)
            for op in outside_bodies(function):
                if isinstance(op, graph.OverwritingOp):
                    positions = range(len(op.operands))
                    self.allowed[op] = [n for n in positions if overwrites.allows(op, n)]
        loops = (
            op for f in aliases.functions for op in outside_bodies(f) if isinstance(op, scf.ForOp)
        )
        self.carrying = dict(step for loop in loops for step in self._carrying_steps(loop))
        """The ops that lead from a loop's argument to its next value, and by which operand."""

        for op, positions in self.allowed.items():
            # Any other value that lay in a loop's argument would be in the way of the next one.
            positions[:] = [
                n
                for n in positions
                if self.carrying.get(op) == n
                or not isinstance(aliases.place(op.operands[n]).root, BlockArgument)
            ]

    def _carrying_steps(self, loop: scf.ForOp) -> Iterator[tuple[Operation, int]]:
        """The chains of overwrites that lead from a loop's arguments to their next values."""
        body = loop.body.block
        assert body.last_op is not None
        takers = {op.operands[n]: (op, n) for op in body.ops for n in self.allowed.get(op, ())}
        for argument, update in zip(body.args[1:], body.last_op.operands, strict=True):
            steps: list[tuple[Operation, int]] = []
            value: SSAValue = argument
            while value in takers:
                steps.append(takers[value])
                value = takers[value][0].results[0]
            yield from steps if value is update else ()


@dataclass
class _Overwrite(RewritePattern, ABC):
    """Makes an op overwrite the first operand that it may and that the pattern prefers."""

    priority: ClassVar[int]
    allowed: Mapping[Operation, list[int]]
    carrying: Mapping[Operation, int]

    @abstractmethod
    def prefers(self, op: Operation, position: int) -> bool: ...

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.OverwritingOp, rewriter: PatternRewriter) -> None:
        position = next((n for n in self.allowed.get(op, ()) if self.prefers(op, n)), None)
        if op.inplace is None and position is not None:
            op.inplace = integer(position)
            rewriter.notify_op_modified(op)


class OverwriteCarried(_Overwrite):
    """yield f(x, y) -> yield f(x, y) inplace x, if the loop carries x, which saves a copy"""

    priority: ClassVar[int] = 30

    def prefers(self, op: Operation, position: int) -> bool:
        return self.carrying.get(op) == position


class OverwriteUnviewed(_Overwrite):
    """f(view(x), y) -> f(view(x), y) inplace y, since y is likelier to lie as the result should"""

    priority: ClassVar[int] = 20

    def prefers(self, op: Operation, position: int) -> bool:
        return not isinstance(op.operands[position].owner, graph.ViewOp)


class OverwriteAny(_Overwrite):
    """f(x) -> f(x) inplace x"""

    priority: ClassVar[int] = 10

    def prefers(self, op: Operation, position: int) -> bool:
        return True


_PATTERNS = (OverwriteCarried, OverwriteUnviewed, OverwriteAny)


@dataclass(frozen=True)
class InplacePass(Pass):
    """Afterwards an op that is the last to use an operand of its result's type overwrites it.

    Inputs, outputs, variables, constants, a function's arguments, slices and broadcasts are never
    written. A function in which an op now works in place is marked `in_sequence`.
    """

    name = "graph-inplace"

    def rewrite(self, module: ModuleOp) -> None:
        aliases = AliasAnalysis(module)
        candidates = _Candidates(aliases)
        kinds = sorted(_PATTERNS, key=lambda kind: -kind.priority)
        apply_patterns(module, [kind(candidates.allowed, candidates.carrying) for kind in kinds])
        for function in aliases.functions:
            if not is_pure(function):
                function.attributes[IN_SEQUENCE] = UnitAttr()
