"""Computing attention's masks in its body, so that nothing as large as the scores is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects import graph
from ....dialects.graph import Emitter
from ....dialects.types import shape_of
from ....support.dims import upper
from ....support.dtypes import Shape
from ...analysis.matching import producer, unreshaped
from ...training.expand_random import uniform_numbers
from ...utils.scalar_forms import scalar_results
from .bodies import ScoresBuilder, reshaped_operand

_CHEAP = (
    *(graph.AddOp, graph.SubOp, graph.MulOp, graph.NegOp, graph.AbsOp, graph.MaxOp, graph.MinOp),
    *(graph.AndOp, graph.OrOp, graph.XorOp, graph.NotOp, graph.ShiftLeftOp, graph.ShiftRightOp),
    *(graph.CompareOp, graph.SelectOp, graph.CastOp, graph.BroadcastOp),
)
_DIVISIONS = arith.DivfOp, arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp, graph.RemfOp

_MAX_EXTRAS = 12
_MAX_OPS = 64


def _is_cheap(op: Operation) -> bool:
    """Whether the op costs so little that every head of every layer may repeat it."""
    if isinstance(op, graph.FusedOp):
        ops = op.body.block.ops
        return not any(x.name.startswith("math.") or isinstance(x, _DIVISIONS) for x in ops)
    return isinstance(op, _CHEAP)


def _is_quadratic(shape: Shape) -> bool:
    """Whether a tensor of this shape differs along both the queries and the keys."""
    return len(shape) >= 2 and all(upper(size) > 1 for size in shape[-2:])


@dataclass
class InlineMasks(RewritePattern):
    """attention(...) with f(a, b) { g } -> attention(...) with a, b { g after f }"""

    is_fixed: Callable[[SSAValue], bool]
    """Whether a tensor may be an extra, which gets no gradient."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AttentionOp, rewriter: PatternRewriter) -> None:
        makers = [self._maker_of(extra) for extra in op.extras]
        if op.scores is None or not any(makers):
            return
        if len(op.extras) > _MAX_EXTRAS or len(op.scores.block.ops) > _MAX_OPS:
            return
        builder = ScoresBuilder()
        elements = [self._element(builder, *pair) for pair in zip(op.extras, makers, strict=True)]
        body = builder.body(builder.emit.inline(op.scores, [builder.product, *elements]))
        rewriter.replace(
            op, op.with_scoring(op.operands[:3], builder.extras(Emitter(rewriter)), body)
        )

    def _maker_of(self, extra: SSAValue) -> Operation | None:
        """The op that computes a large extra, before any reshapes, if the body can do its work."""
        made = unreshaped(extra)
        op, shapes = producer(made, Operation), (shape_of(made), shape_of(extra))
        if op is None or not _is_cheap(op) or not _is_quadratic(shape_of(extra)):
            return None
        fits = all(reshaped_operand(shape_of(x), *shapes) is not None for x in op.operands)
        return op if fits and all(map(self.is_fixed, op.operands)) else None

    @staticmethod
    def _element(builder: ScoresBuilder, extra: SSAValue, maker: Operation | None) -> SSAValue:
        made, shape = unreshaped(extra), shape_of(extra)
        if maker is None:
            return builder.element(extra, shape, shape)
        elements: Sequence[SSAValue] = [
            builder.element(x, shape_of(made), shape) for x in maker.operands
        ]
        if not isinstance(maker, graph.BroadcastOp):
            elements = scalar_results(builder.emit, maker, elements)
        return elements[maker.results.index(made)]


class ExpandDropout(RewritePattern):
    """attention(...) with random() -> attention(...) with f(key of each row, key of each column)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AttentionOp, rewriter: PatternRewriter) -> None:
        for position, extra in enumerate(op.extras, 3):
            random = producer(unreshaped(extra), graph.RandomOp)
            if random and _is_quadratic(shape_of(extra)):
                emit = Emitter(rewriter)
                op.operands[position] = emit.reshape(uniform_numbers(emit, random), shape_of(extra))
                rewriter.notify_op_modified(op)
