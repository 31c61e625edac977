"""Multi-head attention, as two matmuls around a softmax, which `graph-fuse-attention` fuses."""

from collections.abc import Sequence

import numpy as np

from ....dialects import graph
from ....dialects.graph.expr import Expr, concat, stack
from ....support.dims import Size, Span
from ....support.dtypes import FLOAT32, INT64, widened
from ..node import Node, expect
from ..ops.layers.heads import joined_heads, split_heads
from ..ops.linear import product
from .quantized import scaled_product
from .table import FLOAT, INT, INTS, Declaration, contrib

_ATTRIBUTES: dict[str, Declaration] = {
    "mask_filter_value": FLOAT,
    "num_heads": INT,
    "scale": FLOAT,
    "unidirectional": (0,),
}
_LOWEST = float(np.finfo(FLOAT32).min)
_REFUSED = "do_rotary past_present_share_buffer past_sequence_length cache_indirection"


def _visible(mask: Expr, scores: Expr) -> Expr | None:
    """Whether each query may see each key, from a mask in any of its forms."""
    batch, _, queries, keys = scores.shape
    if mask.shape == (batch, keys):
        return (mask > 0).reshape(batch, 1, 1, keys)
    if mask.shape == (batch, queries, keys):
        return (mask > 0).unsqueeze(1)
    if mask.shape in ((batch, 1), (1, 1)):
        # One number for a whole row changes no softmax.
        return None
    if mask.rank == 4 and mask.shape[:2] == (batch, 1):
        # The mask has room for the longest sequence, of which the queries are the last so far.
        return mask.slice({2: Span(keys - queries, queries), 3: Span(0, keys)}) > 0
    forms = (batch,), (2 * batch,), (3 * batch + 2,)
    expect(mask.shape in forms, f"its mask {list(mask.shape)} fits no form for {keys} keys")
    places, bounds = scores.iota(keys), mask.cast(INT64).along(0, 4)
    visible = places < bounds.slice({0: Span(0, batch)})
    has_starts = mask.shape == (2 * batch,)
    return visible & (places >= bounds.slice({0: Span(batch, batch)})) if has_starts else visible


def scaled_scores(node: Node, query: Expr, keys: Expr) -> Expr:
    """`query @ keys.T`, widened, times the node's scale or else `1 / sqrt(width)`."""
    wide = widened(query.dtype)
    scores = query.wrap(graph.MatmulOp(query.value, keys.value, transpose_rhs=True, dtype=wide))
    return scores.scaled(node.real("scale", 0) or int(query.shape[3]) ** -0.5)


def _attend(
    node: Node,
    heads: tuple[Expr, Expr, Expr],
    past: tuple[Expr, Expr] | None,
    mask: Expr | None,
    bias: Expr | None,
) -> list[Expr]:
    """The result with its heads joined, all the keys and values so far, and the scores."""
    query, key, value = heads
    places = query.iota(key.shape[2])
    if past:
        key, value = concat([past[0], key], 2), concat([past[1], value], 2)
        places = places.pad(0, (past[0].shape[2], 0))
    scores = scaled_scores(node, query, key)
    if bias:
        scores += bias.cast(scores.dtype)
        fits = scores.rank == 4 and scores.shape[1] == query.shape[1]
        expect(fits, f"its bias {list(bias.shape)} does not fit {query.shape[1]} heads")
    fill = node.real("mask_filter_value", -10000)
    if mask and (visible := _visible(mask, scores)):
        scores += scores.like(0).where(visible, fill)
    if node.flag("unidirectional"):
        scores = scores.where(places <= scores.positions(2), _LOWEST)
    shares = scores.wrap(graph.SoftmaxOp(scores.value, 3))
    y = shares.wrap(graph.MatmulOp(shares.value, value.value, dtype=query.dtype))
    return [joined_heads(y), key, value, scores.cast(query.dtype)]


def parts_of(x: Expr, widths: Sequence[Size]) -> list[Expr]:
    """The consecutive parts of the last axis that have these widths."""
    expect(sum(widths) == x.shape[-1], f"it cannot split {list(x.shape)} into widths {widths}")
    return [x.slice({x.rank - 1: Span(sum(widths[:n]), width)}) for n, width in enumerate(widths)]


def _self_attention(
    node: Node, projected: Expr, mask: Expr | None, past: Expr | None, bias: Expr | None
) -> list[Expr]:
    """Attention over queries, keys and values that lie side by side, with a stacked past."""
    widths = node.integers("qkv_hidden_sizes", []) or [projected.shape[-1] // 3] * 3
    expect(len(widths) == 3, f"qkv_hidden_sizes must have 3 elements, got {widths}")
    heads = node.integer("num_heads")
    query, key, value = (split_heads(part, heads) for part in parts_of(projected, widths))
    earlier = past and (past.at(0, 0), past.at(0, 1))
    y, key, value, _ = _attend(node, (query, key, value), earlier, mask, bias)
    return [y, stack([key, value], 0)] if node.wants(1) else [y]


@contrib(
    "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length? "
    "-> output present?",
    _REFUSED,
    **_ATTRIBUTES,
    do_rotary=INT,
    past_present_share_buffer=INT,
    qkv_hidden_sizes=INTS,
    rotary_embedding_dim=INT,
)
def attention(node: Node, x: Expr, weights: Expr, *optional: Expr | None) -> list[Expr]:
    bias, mask, past, attention_bias = (*optional, *[None] * 4)[:4]
    projected = product(x, weights)
    projected = projected + bias if bias else projected
    return _self_attention(node, projected, mask, past, attention_bias)


@contrib(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
    "past? -> output present?",
    _REFUSED,
    **_ATTRIBUTES,
    do_rotary=INT,
    past_present_share_buffer=INT,
)
def quantized_attention(
    node: Node, x: Expr, w: Expr, bias: Expr, x_scale: Expr, w_scale: Expr, *optional: Expr | None
) -> list[Expr]:
    mask, x_zero, w_zero, past = (*optional, *[None] * 4)[:4]
    scales = x_scale.cast(FLOAT32), w_scale.cast(FLOAT32)
    projected = scaled_product(node, x, w, *scales, x_zero, w_zero, bias.cast(FLOAT32))
    return _self_attention(node, projected.cast(bias.dtype), mask, past, None)


def _unpacked(query: Expr, key: Expr | None, value: Expr | None) -> list[Expr]:
    """The query, key and value, of which the last two or all three may be packed in one."""

    def parts(packed: Expr, count: int) -> list[Expr]:
        fits = packed.rank == 5 and packed.shape[3] == count
        expect(fits, f"its inputs are too few, and {list(packed.shape)} does not pack {count}")
        batch, length, heads, _, width = packed.shape
        return [packed.at(3, n).reshape(batch, length, heads * width) for n in range(count)]

    if key and value:
        return [query, key, value]
    return [query, *parts(key, 2)] if key else parts(query, 3)


@contrib(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length? cache_indirection? -> output present_key? present_value? qk?",
    _REFUSED,
    **_ATTRIBUTES,
)
def multi_head_attention(node: Node, first: Expr, *optional: Expr | None) -> list[Expr]:
    second, third, bias, mask, attention_bias, past_key, past_value = (*optional, *[None] * 7)[:7]
    expect(bool(past_key) == bool(past_value), "it needs both past_key and past_value, or neither")
    inputs = _unpacked(first, second, third)
    if bias:
        widths = [x.shape[1] * x.shape[3] if x.rank == 4 else x.shape[-1] for x in inputs]
        # Keys and values that come as heads have had their bias.
        pairs = zip(inputs, parts_of(bias, widths), strict=True)
        inputs = [x if x.rank == 4 else x + part for x, part in pairs]
    heads = node.integer("num_heads")
    query = split_heads(inputs[0], heads)
    key, value = (x if x.rank == 4 else split_heads(x, heads) for x in inputs[1:])
    past = (past_key, past_value) if past_key and past_value else None
    return _attend(node, (query, key, value), past, mask, attention_bias)
