"""Lowering of the ops on a key-value cache, which stays where it lies."""

from ....dialects import graph, tile
from ....dialects.graph.ops.cache import lies_by_places
from ....dialects.syntax import integer
from ....dialects.tile.cache import partials_shape
from ....support.dims import surely
from ....support.dtypes import FLOAT32, INT64
from ....support.sizes import ceil_div
from ..function import FunctionLowering, lowers

_WANTED_VERTICES = 32
"""The vertices for a lone token, which keep up to 16 threads evenly busy."""


@lowers(graph.AppendOp)
def append(lowering: FunctionLowering, op: graph.AppendOp) -> None:
    steps, cache = lowering.steps, lowering.steps.state(op.symbol)
    inputs = [lowering[op.new], lowering[op.places]]
    if inputs[0].layout.size != 0:
        steps.compute(tile.AppendOp, inputs, [cache], {"keys": op.keys})


@lowers(graph.CachedAttentionOp)
def cached_attention(lowering: FunctionLowering, op: graph.CachedAttentionOp) -> None:
    """A lone token with few heads is split along its places, as in flash-decoding."""
    steps, dest = lowering.steps, lowering.destination(op.result)
    if dest.layout.size == 0:
        return
    query, keys, values, places, positions, *extras = (lowering[x] for x in op.operands)
    if not lies_by_places(keys.shape):
        keys, values = steps.row_major(keys), steps.row_major(values)
    inputs = [query, keys, values, places, positions]
    inputs += (extra.broadcast(query.shape[:-1]) for extra in extras)
    body, (tokens, heads, *_) = op.scores and op.scores.clone(), query.shape
    shape = partials_shape(query.shape, values.shape, op.window)
    parts = min(ceil_div(_WANTED_VERTICES, int(heads)), int(shape[3])) if surely(tokens, 1) else 1
    if parts == 1:
        steps.compute(tile.CachedAttentionOp, inputs, [dest], {"window": op.window}, body)
        return
    partials = [steps.alloc(shape, FLOAT32), steps.alloc((tokens, heads), INT64)]
    properties = {"window": op.window, "parts": integer(parts)}
    steps.compute(tile.CachedAttentionOp, inputs, partials, properties, body)
    steps.compute(tile.MergeAttentionOp, partials, [dest])
