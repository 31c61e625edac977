"""Fusing attention's two matmuls and its softmax into one op."""

from dataclasses import dataclass
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph import Emitter
from ...dialects.graph.ops.attention import WIDEST_HEAD
from ...dialects.types import dtype_of, encoding_of, rank_of, shape_of
from ...support.dims import upper
from ...support.dtypes import FLOAT32, Shape, widened
from ..analysis.matching import are_placed_together, producer
from ..base import Pass
from ..utils.rewriting import apply_patterns


def _private_source(value: SSAValue, chain: list[Operation]) -> Operation | None:
    """The producer of a value that has one user, seen through reshapes of the leading axes.

    Those reshapes and then the producer are appended to `chain`.
    """
    op = value.owner
    if not (isinstance(op, Operation) and value.has_one_use()):
        return None
    chain.append(op)
    if isinstance(op, graph.ReshapeOp) and shape_of(op.input)[-2:] == shape_of(value)[-2:]:
        return _private_source(op.input, chain)
    return op


def _is_small_product(op: graph.MatmulOp) -> bool:
    """Whether the matmul works in f32 on unpacked operands. A packed one is a layer's weight."""
    is_single = op.working_dtype == FLOAT32 == widened(dtype_of(op.result))
    return is_single and encoding_of(op.rhs) is None and 0 not in shape_of(op.result)


def _factor(emit: Emitter, matrices: SSAValue, is_transposed: object) -> SSAValue:
    *batch, rows, columns = range(rank_of(matrices))
    return emit(graph.TransposeOp(matrices, [*batch, columns, rows])) if is_transposed else matrices


class FuseAttention(RewritePattern):
    """matmul(softmax(matmul(q, k) with m epilogue { f }), v) -> attention(q, k, v) with m { f }"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        chain: list[Operation] = []
        softmax = None if op.transpose_lhs or op.epilogue else _private_source(op.lhs, chain)
        if not isinstance(softmax, graph.SoftmaxOp) or softmax.log:
            return
        scores = _private_source(softmax.input, chain)
        if not isinstance(scores, graph.MatmulOp) or softmax.row_axis != rank_of(softmax.input) - 1:
            return
        batch, result = shape_of(scores.result)[:-2], shape_of(op.result)
        is_regrouped = batch != result[:-2]
        depth = shape_of(scores.lhs)[-2 if scores.transpose_lhs else -1]
        if (
            not all(map(_is_small_product, (scores, op)))
            or not all(are_placed_together(op, other) for other in chain)
            or shape_of(op.lhs)[:-2] != result[:-2]
            or (is_regrouped and shape_of(op.rhs)[:-2] != result[:-2])
            or max(upper(depth), upper(result[-1])) > WIDEST_HEAD
        ):
            return
        emit = Emitter(rewriter)
        query = _factor(emit, scores.lhs, scores.transpose_lhs)
        keys = _factor(emit, scores.rhs, scores.transpose_rhs)
        values = _factor(emit, op.rhs, op.transpose_rhs)
        if is_regrouped:
            values = emit(graph.ReshapeOp(values, (*batch, *shape_of(values)[-2:])))
        body, is_safe = scores.epilogue and scores.epilogue.clone(), bool(softmax.safe)
        dtype = dtype_of(op.result)
        fused = emit(graph.AttentionOp([query, keys, values], scores.extras, body, is_safe, dtype))
        rewriter.replace(op, [], [emit(graph.ReshapeOp(fused, result)) if is_regrouped else fused])
        for link in chain:
            rewriter.erase(link)


def _grouped(emit: Emitter, x: SSAValue, groups: Shape) -> SSAValue:
    """The matrices with their axis of heads, if they have one, split into the two of `groups`."""
    if (rank := rank_of(x)) < 3:
        return x
    transpose = producer(x, graph.TransposeOp)
    if transpose and transpose.perm.get_values() == (*range(rank - 2), rank - 1, rank - 2):
        return _factor(emit, _grouped(emit, transpose.input, groups), is_transposed=True)
    *batch, heads, rows, columns = shape_of(x)
    reshape = producer(x, graph.ReshapeOp)
    shape = (*batch, *((1, 1) if heads == 1 else groups), rows, columns)
    return emit.reshape(reshape.input if reshape else x, shape)


class GroupQueries(RewritePattern):
    """attention(q, merge(broadcast(k)), merge(broadcast(v))) -> merge(attention(split(q), k, v))

    Merging the axes that repeat a head would copy the keys and values. Splitting one is a view.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AttentionOp, rewriter: PatternRewriter) -> None:
        merge = producer(op.values, graph.ReshapeOp)
        if merge is None or producer(merge.input, graph.BroadcastOp) is None:
            return
        split = shape_of(merge.input)
        if len(groups := split[-4:-2]) < 2 or 1 in groups:
            return
        if shape_of(op.values) != (*split[:-4], prod(groups), *split[-2:]):
            return
        emit = Emitter(rewriter)
        operands = [_grouped(emit, operand, groups) for operand in op.operands]
        body, dtype = op.scores and op.scores.clone(), dtype_of(op.result)
        grouped = emit(graph.AttentionOp(operands[:3], operands[3:], body, bool(op.safe), dtype))
        rewriter.replace(op, graph.ReshapeOp(grouped, shape_of(op.result)))


@dataclass(frozen=True)
class FuseAttentionPass(Pass):
    """Afterwards a softmax between two matmuls is a `graph.attention`, if nothing else needs it.

    A training step's gradients read the softmax, so there only frozen layers are fused.
    Heads that share keys and values read them in one place, with no repeated copy.
    """

    name = "graph-fuse-attention"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [FuseAttention(), GroupQueries()])
