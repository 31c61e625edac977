"""The gradient of attention, which keeps two numbers for each query in place of its scores."""

from ....dialects.graph import AttentionGradientOp, AttentionOp
from ....dialects.graph.expr import Expr
from ....dialects.types import dtype_of, shape_of
from ....support.dims import Span
from ....support.dtypes import FLOAT32
from ...utils.body_builder import BodyBuilder
from ...utils.rewriting import emitter_for, pass_name_on
from ...utils.slopes import with_slope


def attention_gradients(op: AttentionOp, g: Expr) -> list[Expr]:
    """The gradients of the query, the keys and the values, for each matrix of scores.

    The forward op is replaced by one that keeps its `statistics`.
    """
    *batch, queries, length = op.scores_shape
    depth, width, last = shape_of(op.query)[-1], shape_of(op.values)[-1], len(batch)
    body = op.scores and op.scores.clone()
    kept = AttentionOp(op.operands[:3], op.extras, body, bool(op.safe), FLOAT32, statistics=True)
    forward = emitter_for(op)
    y = Expr(forward(kept), forward).slice({last + 1: Span(0, width)}).cast(dtype_of(op.result))
    op.result.replace_all_uses_with(y.value)
    pass_name_on(op, y.value)

    if body is None:
        plain = BodyBuilder()
        body = plain.finish([plain.argument(FLOAT32)])
    joined, start = g.wrap(AttentionGradientOp(kept, g.value, with_slope(body))), 0
    parts: list[Expr] = []
    for rows, columns in (queries, depth), (length, depth), (length, width):
        flat = joined.slice({last: Span(start, rows * columns)})
        parts.append(flat.reshape(*batch, rows, columns))
        start += rows * columns
    of_query, of_keys, of_values = parts
    return [of_query, of_keys.move_axis(last, last + 1), of_values]
