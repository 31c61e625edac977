"""Decomposition: writing a plugin's op out in graph ops, where a table has no entry for it."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ..dialects.graph import Emitter
from ..dialects.graph.expr import Expr
from ..support.errors import Error
from .base import Pass
from .utils.rewriting import apply_patterns
from .utils.scalar_forms import SCALAR_FORMS

_MAX_DEPTH = 16

Decomposition = Callable[..., Expr]
"""A function from an op and its operands to its result, which it computes by other ops."""

DECOMPOSITIONS: dict[type[Operation], Decomposition] = {}
"""The decomposition of each op that has one. Only plugins' ops do."""


@dataclass
class Decompose(RewritePattern):
    """f(x, y) -> the decomposition of f on x and y, unless f is kept"""

    kept: Container[type[Operation]]
    _depths: dict[Operation, int] = field(default_factory=dict[Operation, int])

    def applies_to(self, op: Operation) -> bool:
        return type(op) in DECOMPOSITIONS and type(op) not in self.kept

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not self.applies_to(op):
            return
        if (depth := self._depths.pop(op, 0)) == _MAX_DEPTH:
            raise Error(f"the decomposition of {op.name} leads back to it; use other ops in it")
        earlier, emit = op.prev_op, Emitter(rewriter)
        result = DECOMPOSITIONS[type(op)](op, *(Expr(x, emit) for x in op.operands))
        new = op
        while (new := new.prev_op) is not None and new is not earlier:
            self._depths[new] = depth + 1
        rewriter.replace(op, [], [result.value])


def decompose(module: ModuleOp, kept: Container[type[Operation]] = SCALAR_FORMS) -> None:
    """Writes out each op that has a decomposition, unless it is in the table `kept`."""
    pattern = Decompose(kept)
    if DECOMPOSITIONS and any(map(pattern.applies_to, module.walk())):
        apply_patterns(module, [pattern])


@dataclass(frozen=True)
class DecomposePass(Pass):
    """Afterwards each op of a plugin that has a decomposition, and no kernel, is written out.

    The new ops keep its name and placement. An earlier pass that needs a gradient or a batch rule
    decomposes the ops that lack one by itself.
    """

    name = "graph-decompose"

    def rewrite(self, module: ModuleOp) -> None:
        decompose(module)
