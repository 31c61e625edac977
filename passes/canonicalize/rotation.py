"""Recognising rotary position embedding (RoPE), whose spellings copy each half of its input."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.expr import Expr
from ...dialects.graph.formulas.rotation import rotated, rotated_pairs
from ...dialects.types import dtype_of, rank_of, shape_of
from ...support.dims import Size, Span
from ...support.dtypes import is_float
from ..analysis.matching import operand_orders, producer, unreshaped
from ..utils.rewriting import with_operands


def _is_interleaved(run: Size, pairs: Size) -> bool | None:
    """Whether two tensors that take turns in runs of this length make interleaved pairs.

    Otherwise they are the halves of rows of so many `pairs`. None says that they are neither.
    """
    return False if run == pairs else True if run == 1 else None


@dataclass(frozen=True)
class _Pairs:
    """A slice of `source` whose elements are the first and second members of pairs."""

    source: SSAValue
    spans: list[Span]
    interleaved: bool

    @staticmethod
    def of(first: SSAValue, second: SSAValue, pairs: Size) -> "_Pairs | None":
        a, b = (producer(unreshaped(x), graph.SliceOp) for x in (first, second))
        if a is None or b is None or a.input is not b.input or not is_float(dtype_of(first)):
            return None
        spans = a.spans
        axes = [axis for axis, span in enumerate(b.spans) if span != spans[axis]]
        if len(axes) != 1:
            return None
        span, run = spans[axis := axes[0]], prod(shape_of(a.result)[axis + 1 :])
        if span.step == 1 and b.spans[axis] == span.shifted(span.size):
            run *= span.size
        elif span.step != 2 or b.spans[axis] != span.shifted(1):
            return None
        spans[axis], interleaved = Span(span.start, 2 * span.size), _is_interleaved(run, pairs)
        return None if interleaved is None else _Pairs(a.input, spans, interleaved)

    def are(self, value: SSAValue) -> bool:
        """Whether the value has exactly these elements, in their order."""
        if self.spans == [Span(0, size) for size in shape_of(self.source)]:
            return unreshaped(value) is unreshaped(self.source)
        op = producer(unreshaped(value), graph.SliceOp)
        return op is not None and op.input is self.source and op.spans == self.spans


def _joined(op: graph.ConcatOp, pairs: Size) -> tuple[SSAValue, SSAValue, bool | None] | None:
    """The two tensors that the op joins, and whether it interleaves them."""
    if len(op.inputs) != 2 or op.inputs[0].type != op.inputs[1].type:
        return None
    run = prod(shape_of(op.inputs[0])[op.axis.value.data :])
    return unreshaped(op.inputs[0]), unreshaped(op.inputs[1]), _is_interleaved(run, pairs)


def _products(value: SSAValue) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each way to read the value as `x * table`, where `x` has the value's shape."""
    if op := producer(value, graph.MulOp):
        for x, table in operand_orders(op):
            if x.type == value.type and shape_of(table)[-1:] == shape_of(x)[-1:] != ():
                yield x, table


def _repeated_half(emit: graph.Emitter, table: SSAValue) -> SSAValue | None:
    """Emits `f(x)` for a table that is `f(concat(x, x))`, where `f` treats all columns alike."""
    op, (*leading, width) = table.owner, shape_of(table)
    if isinstance(op, graph.ConcatOp) and op.axis.value.data == len(leading):
        return op.inputs[0] if list(op.inputs) == [op.inputs[0]] * 2 else None
    if not isinstance(op, graph.ElementwiseOp | graph.ReshapeOp | graph.BroadcastOp):
        return None
    wide = {x for x in op.operands if shape_of(x)[-1:] not in ((), (1,))}
    if len(wide) != 1 or shape_of(source := wide.pop())[-1] != width:
        return None
    if (half := _repeated_half(emit, source)) is None:
        return None
    operands = [half if x is source else x for x in op.operands]
    return emit(with_operands(op, operands, (*leading, width // 2)))


def _paired(emit: graph.Emitter, table: SSAValue, interleaved: bool) -> Expr:
    """A table with an element for each member of a pair, shaped for `rotated_pairs`."""
    *leading, width = shape_of(table)
    if not interleaved and (half := _repeated_half(emit, table)):
        return Expr(half, emit).unsqueeze(len(leading))
    return Expr(table, emit).reshape(
        *leading, *((width // 2, 2) if interleaved else (2, width // 2))
    )


class RecognizeSwappedRotation(RewritePattern):
    """x * cos + join(-b, a) * sin -> rotated(x, cos, sin), where x is join(a, b)

    The join is a concatenation or an interleaving.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AddOp, rewriter: PatternRewriter) -> None:
        for direct, crossed in operand_orders(op):
            for swapped, sin in _products(crossed):
                pairs = self._swapped_pairs(swapped) if swapped.type == op.result.type else None
                for x, cos in _products(direct):
                    if pairs and x.type == swapped.type and pairs.are(x):
                        emit, interleaved = graph.Emitter(rewriter), pairs.interleaved
                        tables = (_paired(emit, table, interleaved) for table in (cos, sin))
                        y = rotated_pairs(Expr(x, emit), *tables, interleaved=interleaved)
                        rewriter.replace(op, [], [y.value])
                        return

    @staticmethod
    def _swapped_pairs(value: SSAValue) -> _Pairs | None:
        concat, width = producer(unreshaped(value), graph.ConcatOp), shape_of(value)[-1]
        if concat is None or width % 2 != 0 or not (joined := _joined(concat, width // 2)):
            return None
        negated = producer(joined[0], graph.NegOp)
        pairs = negated and _Pairs.of(joined[1], negated.input, width // 2)
        return pairs if pairs and pairs.interleaved == joined[2] else None


class RecognizeSplitRotation(RewritePattern):
    """join(a * cos - b * sin, b * cos + a * sin) -> rotated(join(a, b), cos, sin)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConcatOp, rewriter: PatternRewriter) -> None:
        real = producer(unreshaped(op.inputs[0]), graph.SubOp)
        if real is None or not rank_of(real.result):
            return
        *leading, count = shape_of(real.result)
        joined = _joined(op, count)
        if not joined or not (imaginary := producer(joined[1], graph.AddOp)):
            return
        terms = [{*_products(x)} for x in imaginary.operands]
        for a, cos in _products(real.lhs):
            for b, sin in _products(real.rhs):
                is_turn = any((b, cos) in p and (a, sin) in q for p, q in (terms, terms[::-1]))
                if not is_turn or not a.type == b.type == real.result.type:
                    continue
                if (pairs := _Pairs.of(a, b, count)) and pairs.interleaved == joined[2]:
                    emit = graph.Emitter(rewriter)
                    x = Expr(pairs.source, emit).slice(dict(enumerate(pairs.spans)))
                    tables = Expr(cos, emit), Expr(sin, emit)
                    y = rotated(x.reshape(*leading, 2 * count), *tables, pairs.interleaved)
                    rewriter.replace(op, [], [y.reshape(*shape_of(op.result)).value])
                    return


PATTERNS = (RecognizeSwappedRotation(), RecognizeSplitRotation())
