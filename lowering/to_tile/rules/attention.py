"""Lowering of attention and its gradient."""

from ....dialects import graph, tile
from ..buffers import merge_leading
from ..function import FunctionLowering, codelet_properties, lowers


@lowers(graph.AttentionOp, graph.AttentionGradientOp)
def attention(lowering: FunctionLowering, op: graph.ScoringOp) -> None:
    dest, scores = lowering.destination(op.result), op.scores_shape
    if dest.layout.size == 0:
        return
    kind = tile.AttentionOp if isinstance(op, graph.AttentionOp) else tile.AttentionGradientOp
    operands = [lowering[operand] for operand in op.operands]
    matrices = [x.broadcast((*scores[:-2], *x.shape[-2:])) for x in operands[: kind.OWN_INPUTS]]
    extras = [extra.broadcast(scores) for extra in operands[kind.OWN_INPUTS :]]
    dest, *inputs = merge_leading([dest, *matrices, *extras], len(scores) - 2)
    body = op.scores and op.scores.clone()
    lowering.steps.compute(kind, inputs, [dest], codelet_properties(op), body)
