"""The emission of a tiled op's parts, which batch serialization and splitting share."""

from collections.abc import Callable

from xdsl.builder import Builder, InsertOpInvT
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...dialects.graph import Combiner, Emitter
from ...dialects.graph.expr import Expr
from .rewriting import inherit

COMBINE: dict[Combiner, Callable[[Expr, Expr], Expr]] = {
    Combiner.SUM: Expr.__add__,
    Combiner.MEAN: Expr.__add__,
    Combiner.PROD: Expr.__mul__,
    Combiner.MAX: Expr.maximum,
    Combiner.MIN: Expr.minimum,
}
"""How a split reduction adds a partial result to its accumulator. Means are weighted beforehand."""


class PartBuilder(Builder):
    """A builder that inserts through a rewriter, on behalf of the op that is being tiled.

    New ops inherit from that op, the `origin`, and `mark` notes on them which part they compute.
    """

    origin: Operation

    def __init__(self, rewriter: PatternRewriter, mark: Callable[[Operation], None] | None = None):
        super().__init__(rewriter.insertion_point)
        self._rewriter, self.mark, self.emit = rewriter, mark, Emitter(self)

    def insert(self, op: InsertOpInvT, insertion_point: InsertPoint | None = None) -> InsertOpInvT:
        self._rewriter.insert(op, insertion_point or self.insertion_point)
        for new in [op] if isinstance(op, Operation) else op:
            inherit(new, self.origin)
            if self.mark:
                self.mark(new)
        return op

    def on_behalf_of(self, value: SSAValue) -> "PartBuilder":
        """Makes the value's producer the origin."""
        assert isinstance(value.owner, Operation)
        self.origin = value.owner
        return self

    def expr(self, value: SSAValue) -> Expr:
        return Expr(value, self.emit)
