"""Constant folding: patterns for the results that are known before the run."""

from math import nan

from numpy.typing import ArrayLike
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.reference.semantics import SEMANTICS, evaluate, identity_of
from ...dialects.specialization import is_closed
from ...dialects.types import bytes_of, dtype_of, encoding_of, rank_of, shape_of, size_of
from ...support.errors import InputError
from ..analysis.matching import producer, splat_source
from ..utils.rewriting import with_operands

_MAX_OPERAND_ELEMENTS = 1 << 16
"""The size of the largest operand that is folded. A splat can stand for any number of elements."""


def _constant_operands(op: Operation) -> list[graph.ConstantOp] | None:
    """The constants that are all of the op's operands, if the op can be evaluated on them."""
    constants = [owner for x in op.operands if (owner := producer(x, graph.ConstantOp))]
    return constants if len(constants) == len(op.operands) and type(op) in SEMANTICS else None


def _fill(op: graph.TensorOp, value: ArrayLike, rewriter: PatternRewriter) -> None:
    splat = graph.Emitter(rewriter).constant(value, dtype_of(op.result), shape_of(op.result))
    rewriter.replace(op, [], [splat])


def _is_splat(op: graph.TensorOp) -> bool:
    """Whether the op is a splat in its simplest form."""
    is_spread = isinstance(op, graph.BroadcastOp) and not rank_of(op.input)
    return (is_spread or isinstance(op, graph.ConstantOp)) and splat_source(op.result) is not None


class FoldConstants(RewritePattern):
    """f(constants) -> constant, if it is small"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.TensorOp, rewriter: PatternRewriter) -> None:
        # A window's padding can be of any size, however small its operands and its result are.
        if isinstance(op, graph.ConstantOp | graph.ConvOp | graph.PoolOp) or encoding_of(op.result):
            return
        # Micro-batches that took their own part of a constant would no longer look alike.
        is_part = isinstance(op, graph.SliceOp | graph.DynamicSliceOp)
        if is_part and graph.micro_batch_of(op) is not None:
            return
        constants = _constant_operands(op)
        if constants is None or not is_closed(op) or bytes_of(op.result) > graph.MAX_LITERAL_BYTES:
            return
        if any(size_of(operand) > _MAX_OPERAND_ELEMENTS for operand in op.operands):
            return
        try:
            (result,) = evaluate(op, [constant.array for constant in constants])
        except InputError:
            return  # The run reports it, if it gets this far.
        rewriter.replace(op, graph.ConstantOp(result))


class FoldSplats(RewritePattern):
    """f(splat(a), splat(b)) -> splat(f(a, b)), and view(splat(a)) -> splat(a), at any size"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.ElementwiseOp | graph.ViewOp | graph.ConcatOp, rewriter: PatternRewriter
    ) -> None:
        constants = [constant for x in op.operands if (constant := splat_source(x))]
        if len(constants) < len(op.operands) or type(op) not in SEMANTICS or _is_splat(op):
            return
        elements = [constant.value.array(()) for constant in constants]
        if isinstance(op, graph.ElementwiseOp):
            scalars = [graph.ConstantOp(element).result for element in elements]
            _fill(op, evaluate(with_operands(op, scalars, ()), elements)[0], rewriter)
        elif len({constant.value for constant in constants}) == 1:
            _fill(op, elements[0], rewriter)


class FoldEmptyResult(RewritePattern):
    """f(x) -> constant, if it has no elements and checks no index"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.TensorOp, rewriter: PatternRewriter) -> None:
        if size_of(op.result) or encoding_of(op.result):
            return
        checks = isinstance(op, graph.GatherOp | graph.ScatterOp) and any(map(size_of, op.indices))
        if not (checks or isinstance(op, graph.ConstantOp) or _is_splat(op)):
            _fill(op, 0, rewriter)


class FoldEmptyContraction(RewritePattern):
    """matmul(empty, y) -> splat(0), and likewise conv"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ContractionOp, rewriter: PatternRewriter) -> None:
        if op.epilogue is None and not all(map(size_of, op.operands)):
            _fill(op, 0, rewriter)


class FoldEmptyReduction(RewritePattern):
    """reduce(empty) -> splat(identity)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReduceOp, rewriter: PatternRewriter) -> None:
        if size_of(op.input) == 0:
            combiner, dtype = op.combiner.data, dtype_of(op.result)
            is_mean = combiner == graph.Combiner.MEAN
            _fill(op, nan if is_mean else identity_of(combiner, dtype), rewriter)


PATTERNS = (
    FoldEmptyResult(),
    FoldSplats(),
    FoldConstants(),
    FoldEmptyContraction(),
    FoldEmptyReduction(),
)
