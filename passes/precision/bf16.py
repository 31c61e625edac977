"""Automatic mixed precision: bf16 operands for matmuls and convolutions, with sums in f32."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.exchange import HostLoadOp
from ...dialects.graph import place, placement_of
from ...dialects.graph.marks import BACKWARD, UPDATE
from ...dialects.types import dtype_of, most_elements_of, shape_of, tensor_type
from ...support.dtypes import BFLOAT16, FLOAT32
from ..analysis.matching import are_placed_together, origin_of, splat_of
from ..base import Pass
from ..utils.rewriting import (
    apply_once,
    apply_patterns,
    emitter_for,
    inherit,
    pass_name_on,
    with_operands,
)
from .eligibility import Eligibility, is_tiny_attention

_MIN_SHARE = 4
"""A slice of less than one part in so many is rounded by itself, and not with all its source."""

_MAX_JOINS = 2
"""The most concatenations, one within another, whose inputs are rounded in their place."""

_TOLERANT = graph.AddOp | graph.MulOp | graph.NegOp | graph.ReluOp | graph.SelectOp


class RoundedCopies:
    """The bf16 copies of values, each made once: as its producer ends, and below any views."""

    def __init__(self) -> None:
        self._copies: dict[tuple[SSAValue, Hashable], SSAValue] = {}
        self.sources: set[SSAValue] = set()
        """The tensors that are rounded for a product."""

    def source_of(self, value: SSAValue) -> SSAValue:
        """The tensor that is rounded on behalf of a view of it."""
        chain = [value]
        while isinstance(op := chain[-1].owner, graph.ViewOp):
            chain.append(op.input)
        most = _MIN_SHARE * most_elements_of(value)
        return next(x for x in chain[::-1] if x in self.sources or most_elements_of(x) <= most)

    def of(self, value: SSAValue, user: Operation, joins: int = _MAX_JOINS) -> SSAValue:
        if dtype_of(value) == BFLOAT16:
            return value
        op, at = value.owner, placement_of(user)
        # A weight is not kept from one phase to the next, so each phase rounds its own.
        is_local = at.phase is not None and isinstance(origin_of(value).owner, graph.ReadOp)
        scope = (user.parent, at.phase, at.device, BACKWARD in user.attributes) if is_local else ()
        if (copy := self._copies.get((value, scope))) is not None:
            return copy
        if isinstance(op, graph.CastOp) and dtype_of(op.input) == BFLOAT16:
            return op.input
        if isinstance(op, graph.ViewOp) and self.source_of(value) is not value:
            new = with_operands(op, [self.of(op.input, user, joins)])
        elif isinstance(op, graph.ConcatOp) and joins:
            inputs = [self.of(x, user, joins - 1) for x in op.inputs]
            new = graph.ConcatOp(inputs, op.axis.value.data)
        else:
            new = graph.CastOp(value, BFLOAT16)
        if is_local:
            Rewriter.insert_op(new, InsertPoint.before(user))
            inherit(new, user)
            new.attributes.pop(graph.LOCATION, None)
            place(new, micro_batch=None)
        elif isinstance(op, Block):
            Rewriter.insert_op(new, InsertPoint.at_start(op))
            inherit(new, new.next_op or user)
        else:
            Rewriter.insert_op(new, InsertPoint.after(op))
            inherit(new, op)
        self._copies[value, scope] = new.result
        return new.result


@dataclass
class RoundFactors(RewritePattern):
    """matmul(x, w) -> matmul(bf16(x), bf16(w)), and likewise conv"""

    eligibility: Eligibility
    copies: RoundedCopies

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.MatmulOp | graph.ConvOp, rewriter: PatternRewriter
    ) -> None:
        factors = list(op.operands[:2])
        sources = [self.copies.source_of(x) for x in factors if dtype_of(x) != BFLOAT16]
        has_rounded = len(sources) < 2 or not self.copies.sources.isdisjoint(sources)
        if sources and self.eligibility.allows(op, has_rounded):
            self.copies.sources.update(sources)
            for position, factor in enumerate(factors):
                op.operands[position] = self.copies.of(factor, op)


@dataclass
class RoundAttention(RewritePattern):
    """attention(q, k, v) -> attention(bf16(q), bf16(k), bf16(v)), and likewise its gradient"""

    copies: RoundedCopies

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ScoringOp, rewriter: PatternRewriter) -> None:
        factors = list(op.operands[:3])
        if set(map(dtype_of, factors)) == {FLOAT32} and not is_tiny_attention(op):
            for position, factor in enumerate(factors):
                self.copies.sources.add(self.copies.source_of(factor))
                op.operands[position] = self.copies.of(factor, op)


@dataclass
class ShareRoundedCopy(RewritePattern):
    """x + y -> f32(bf16(x)) + y, if a product reads bf16(x), and likewise other tolerant users"""

    copies: RoundedCopies

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.ElementwiseOp | graph.ReduceOp, rewriter: PatternRewriter
    ) -> None:
        if UPDATE in op.attributes or not _is_tolerant(op):
            return
        emit = emitter_for(op)
        for x in dict.fromkeys(op.operands):
            is_stored = isinstance(origin_of(x).owner, graph.ReadOp | HostLoadOp | graph.ConstantOp)
            is_rounded = self.copies.source_of(x) in self.copies.sources
            if dtype_of(x) == FLOAT32 and is_rounded and not is_stored:
                copy = self.copies.of(x, op)
                copy = copy if isinstance(op, graph.ReduceOp) else emit.cast(copy, FLOAT32)
                op.operands = [copy if other is x else other for other in op.operands]


def _is_tolerant(op: graph.ElementwiseOp | graph.ReduceOp) -> bool:
    """Whether the op neither cancels its operands' leading bits nor compares them."""
    if isinstance(op, graph.ReduceOp):
        return op.combiner.data == graph.Combiner.SUM
    if isinstance(op, graph.CompareOp):
        return op.lhs is op.rhs or 0 in map(splat_of, op.operands)
    if isinstance(op, graph.SubOp):
        return splat_of(op.lhs) is not None
    return isinstance(op, _TOLERANT)


class AbsorbRounding(RewritePattern):
    """bf16(softmax(x)) -> softmax(x) to bf16, and likewise a matmul by it, so attention fuses"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.CastOp, rewriter: PatternRewriter) -> None:
        source = op.input.owner
        if isinstance(source, graph.MatmulOp) and not source.epilogue:
            probabilities = origin_of(source.lhs).owner
        elif isinstance(source, graph.SoftmaxOp):
            probabilities = source
        else:
            return
        is_rounding = (dtype_of(op.input), dtype_of(op.result)) == (FLOAT32, BFLOAT16)
        is_private = op.input.has_one_use() and are_placed_together(source, op)
        if is_rounding and is_private and isinstance(probabilities, graph.SoftmaxOp):
            narrow = tensor_type(shape_of(op.result), BFLOAT16)
            result = Rewriter.replace_value_with_new_type(source.result, narrow)
            pass_name_on(op, result)
            rewriter.replace(op, [], [result])


@dataclass(frozen=True)
class RoundToBf16Pass(Pass):
    """Afterwards matmuls, convolutions and attention take bf16 operands, and still sum in f32.

    A value is rounded once, behind its producer, which fusion then makes store it so. Its sums,
    products and gradients read that copy too. Variables keep their types, and outputs their bits.

    These stay in f32: depthwise convolutions, and those of one channel; products of under 16 terms
    or 8 columns; those that count, give an angle, or read quantised weights or a decoder's cache;
    and their gradients. With `winograd`, so do convolutions that this method makes faster still.
    """

    name = "graph-round-to-bf16"

    winograd: bool = False

    def rewrite(self, module: ModuleOp) -> None:
        copies = RoundedCopies()
        eligibility = Eligibility(module, self.winograd)
        apply_once(module, RoundFactors(eligibility, copies), RoundAttention(copies))
        apply_once(module, ShareRoundedCopy(copies))
        # With no patterns, this only erases the f32 views that have lost their users.
        apply_patterns(module, [])
        apply_patterns(module, [AbsorbRounding()])
