"""Lowering of attention."""

from ....dialects import graph, tile
from ..buffers import merge_leading
from ..function import FunctionLowering, lowers


@lowers(graph.AttentionOp)
def attention(lowering: FunctionLowering, op: graph.AttentionOp) -> None:
    dest, scores = lowering.destination(op.result), op.scores_shape
    if dest.layout.size == 0:
        return
    factors = [lowering[factor] for factor in op.operands[:3]]
    factors = [factor.broadcast((*scores[:-2], *factor.shape[-2:])) for factor in factors]
    extras = [lowering[extra].broadcast(scores) for extra in op.extras]
    dest, *inputs = merge_leading([dest, *factors, *extras], len(scores) - 2)
    body = op.scores and op.scores.clone()
    lowering.steps.compute(tile.AttentionOp, inputs, [dest], {"safe": op.safe}, body)
