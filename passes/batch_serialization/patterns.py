"""The rewrites of batch serialization.

In the equations `x0` and `x1` are the micro-batches of `x`. Unrolling leaves `join(x0, x1)`, an
`unrealized_conversion_cast`, where a whole value is needed, and a last pattern spells that out.
"""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, UnrealizedConversionCastOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ...dialects.graph import Combiner, place
from ...dialects.graph.expr import Expr, concat
from ...dialects.types import shape_of
from ..analysis.blocks import inputs_of
from ..utils.rewriting import pass_name_on
from ..utils.tiling import PartBuilder
from .analysis import BatchAnalysis
from .cloning import MicroBatchCloner, ValueMap, initial_carried

Joins = dict[Operation, SSAValue]
"""The tiled value that each `join` stands for."""


class UnrollSegment(RewritePattern):
    """y = g(f(x)) -> y0 = g(f(x0)); y1 = g(f(x1)); y = join(y0, y1)

    Ops that run once follow the last micro-batch or, if not `is_isomorphic`, stand among its ops.
    """

    def __init__(self, analysis: BatchAnalysis, is_isomorphic: bool, joins: Joins):
        self._analysis, self._is_isomorphic, self._joins = analysis, is_isomorphic, joins
        self._parts = [ValueMap() for _ in analysis.micro_batches]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        analysis = self._analysis
        if op not in analysis.segment_ending_at:
            return
        segment, schedule = analysis.segment_ending_at[op]
        rewriter.insertion_point = InsertPoint.after(op)
        pending = dict.fromkeys(analysis.needed_whole(segment))
        carried = initial_carried(analysis, PartBuilder(rewriter), pending)
        for micro_batch, parts in zip(analysis.micro_batches, self._parts, strict=True):
            builder = PartBuilder(rewriter, partial(place, micro_batch=micro_batch.number))
            cloner = MicroBatchCloner(analysis, micro_batch, builder, parts, carried)
            interleaves = not self._is_isomorphic and micro_batch is analysis.micro_batches[-1]
            for member in schedule if interleaves else segment.inside:
                if member in segment.inside:
                    cloner.clone(member)
                    continue
                # An op that runs once stands here, just after the last parts of its operands.
                for value in [x for x in dict.fromkeys(inputs_of(member)) if x in pending]:
                    cloner.hand_over(value)
                    self._complete(value, carried, rewriter)
                    del pending[value]
                _move([member], rewriter)
            for value in pending:
                cloner.hand_over(value)
        for value in pending:
            self._complete(value, carried, rewriter)
        if self._is_isomorphic:
            _move([member for member in schedule if member not in segment.inside], rewriter)

    def _complete(self, value: SSAValue, carried: ValueMap, rewriter: PatternRewriter) -> None:
        """Gives a value's users the tensor that was carried, or else a join of its parts."""
        builder = PartBuilder(rewriter).on_behalf_of(value)
        if value in carried:
            whole = _standing_for(value, builder.expr(carried[value]))
        else:
            join = UnrealizedConversionCastOp.get([x[value] for x in self._parts], [value.type])
            self._joins[join], whole = value, rewriter.insert(join).results[0]
        rewriter.replace_uses_with_if(value, whole, self._analysis.needs_whole)


@dataclass
class LoopSegment(RewritePattern):
    """y = g(f(x)) -> y = for i carrying y { yield dynamic_update(y, g(f(dynamic_slice(x, i))), i) }

    A split reduction carries its accumulator instead. Each size of micro-batch has its own loop.
    """

    analysis: BatchAnalysis

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        analysis = self.analysis
        if op not in analysis.segment_ending_at:
            return
        segment, schedule = analysis.segment_ending_at[op]
        rewriter.insertion_point = InsertPoint.after(op)
        builder, first = PartBuilder(rewriter), next(iter(segment.inside))
        carried = initial_carried(analysis, builder, analysis.needed_whole(segment))
        phase, device = analysis.policy.segment_key(first)
        for _, (micro_batch, *others) in groupby(analysis.micro_batches, lambda x: x.size):
            body = Block(arg_types=[IndexType(), *(x.type for x in carried.values())])
            index, *arguments = body.args
            index.name_hint, builder.insertion_point = "micro_batch", InsertPoint.at_end(body)
            inner = ValueMap(zip(carried, arguments, strict=True))
            cloner = MicroBatchCloner(analysis, micro_batch, builder, {}, inner, index)
            for member in segment.inside:
                cloner.clone(member)
            for value in carried:
                cloner.hand_over(value)
            body.add_op(scf.YieldOp(*inner.values()))
            numbers = (micro_batch.number, micro_batch.number + 1 + len(others), 1)
            start, stop, step = (arith.ConstantOp(IntegerAttr(n, IndexType())) for n in numbers)
            loop = scf.ForOp(start, stop, step, list(carried.values()), body)
            loop.location = first.location
            for new in rewriter.insert([start, stop, step, loop]):
                place(new, phase=phase, device=device)
            carried = ValueMap(zip(carried, loop.results, strict=True))
        for value, result in carried.items():
            whole = _standing_for(value, PartBuilder(rewriter).on_behalf_of(value).expr(result))
            rewriter.replace_uses_with_if(value, whole, analysis.needs_whole)
        _move([member for member in schedule if member not in segment.inside], rewriter)


@dataclass
class JoinMicroBatches(RewritePattern):
    """join(y0, y1) -> concat(y0, y1), or reduce(concat(y0, y1)) if they are partial results"""

    analysis: BatchAnalysis
    joins: Joins

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (value := self.joins.get(op)) is None:
            return
        analysis, builder = self.analysis, PartBuilder(rewriter).on_behalf_of(value)
        at, shape = analysis.tiling_of(value).result, shape_of(value)
        parts = [*map(builder.expr, op.operands)]
        if isinstance(at, Combiner):
            is_weighted = at == Combiner.MEAN and not analysis.is_even
            stacked = concat(parts, 0).reshape(len(parts), *shape[shape[0] == 1 :])
            whole = stacked.reduce(Combiner.SUM if is_weighted else at, [0])
        else:
            pairs = zip(parts, analysis.micro_batches, strict=True)
            parts = [x.reshape(*at.unmerged(x.shape, batch.size)[0]) for x, batch in pairs]
            whole = concat(parts, at.unmerged(shape, analysis.batch)[1])
        rewriter.replace(op, [], [_standing_for(value, whole)])


def _standing_for(value: SSAValue, whole: Expr) -> SSAValue:
    """The joined elements of a tiled value, with its shape and its names."""
    new = whole.reshape(*shape_of(value)).value
    if isinstance(value, OpResult) and value.index == 0:
        pass_name_on(value.op, new)
    new.name_hint = value.name_hint
    return new


def _move(ops: list[Operation], rewriter: PatternRewriter) -> None:
    for op in ops:
        op.detach()
    rewriter.insert(ops)
