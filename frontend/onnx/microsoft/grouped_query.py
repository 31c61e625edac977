"""The ops of onnxruntime-genai's decoders: grouped-query attention on a cache, and rotation."""

from dataclasses import dataclass
from math import inf

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.expr import Expr, concat
from ....support.dims import Size, Span, decide, greatest
from ....support.dtypes import INT64
from ....support.errors import ModelError, UnsupportedError
from ..node import Node, expect
from ..ops.layers.heads import joined_heads, rotated_heads, split_heads
from .attention import parts_of, scaled_scores
from .table import FLOAT, INT, contrib, standard


def _from_start(positions: Expr, rows: Size) -> Expr:
    """The positions, with a negative one out of range: a gather would count it from the end."""
    return positions.where(positions >= 0, positions - rows)


@contrib(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache -> output",
    "is_packed_batching",
    interleaved=INT,
    is_packed_batching=INT,
    num_heads=INT,
    rotary_embedding_dim=INT,
    scale=FLOAT,
)
def rotary_embedding(node: Node, x: Expr, positions: Expr, cos: Expr, sin: Expr) -> Expr:
    if (scale := node.real("scale", 1)) != 1:
        raise UnsupportedError(f"the attribute 'scale' is not supported, but is {scale}")
    expect(x.rank in (3, 4), f"its input must have 3 or 4 axes, got {list(x.shape)}")
    expect(cos.rank == 2 and cos.size, f"its tables must be matrices, got {list(cos.shape)}")
    length = x.shape[-2]
    if positions.rank < 2 and positions.size == 1:
        positions = positions.reshape(1, 1) + x.iota(length)
    else:
        positions = positions.broadcast((x.shape[0], length))
    heads = node.integer("num_heads", 0) or int(x.shape[-1] // (2 * cos.shape[1]))
    inputs = x, cos, sin, _from_start(positions, cos.shape[0])
    return standard(node, "RotaryEmbedding", *inputs, opset=23, stated={"num_heads": heads})


@dataclass(frozen=True)
class _Rows:
    """The keys and values that a step attends to, and where in its sequence each one stands."""

    keys: Expr
    values: Expr
    positions: Expr
    """The position of each row, as `[batch or 1, 1, 1, rows]`."""


def _heads(node: Node, query: Expr, key: Expr | None, value: Expr | None) -> list[Expr]:
    """The queries, keys and values as heads. Without the last two, the first packs all three."""
    heads, groups = node.integer("num_heads"), node.integer("kv_num_heads")
    expect(groups > 0 and heads % groups == 0, f"{groups} groups must divide the {heads} heads")
    expect(bool(key) == bool(value), "it needs both key and value, or neither")
    counts = heads, groups, groups
    width = query.shape[-1] // sum(counts)
    parts = [query, key, value] if key and value else parts_of(query, [n * width for n in counts])
    return [split_heads(part, count) for part, count in zip(parts, counts, strict=True)]


def _normalized(node: Node, x: Expr, weight: Expr | None, own_epsilon: str) -> Expr:
    if weight is None:
        return x
    epsilon = node.real(own_epsilon, node.real("qk_norm_epsilon"))
    return x.wrap(graph.NormalizeOp(x.value, 3, epsilon, centered=False)) * weight


def _check(node: Node, values: Expr, what: str, low: int, high: Size) -> None:
    """Makes a run stop unless every element lies within these limits."""
    values = values.reshape(values.size).pad(0, (0, 1), values.like(low))
    for end in (Combiner.MIN, Combiner.MAX):
        node.importer.computed.check(values.reduce(end, [0]).reshape(), what, low, high)


def _starts(node: Node, ends: Expr, length: Size, total: Size) -> Expr:
    """The position of each sequence's first new token, of `length` with any padding."""
    _check(node, ends, "seqlens_k + 1", 1, total)
    if (counts := node.input("query_seqlens")) is None:
        return ends - ends.minimum(length)
    _check(node, counts := counts.cast(INT64).reshape(*ends.shape), "query_seqlens", 0, length)
    return ends - counts


def _rows_at(x: Expr, rows: Expr) -> Expr:
    """The `rows[batch, n]` of each head of `x[batch, heads, :, width]`."""
    batches, heads = (x.iota(x.shape[axis]).along(axis, 3) for axis in (0, 1))
    return x.gather([batches, heads, rows.unsqueeze(1)], 0)


def _appended(past: Expr, new: Expr, kept: Expr, length: Size) -> Expr:
    """Each sequence's first `kept` rows of `past`, then those of `new`, and zeros to `length`."""
    rows, room = past.iota(length), past.shape[2]
    later = (rows - kept).minimum(new.shape[2]) + room
    return _rows_at(concat([past, new], 2).pad(2, (0, 1)), rows.where(rows < kept, later))


def _evicted(tokens: Expr, room: Size, window: int) -> Expr:
    """How many of so many tokens have left a sliding cache, which drops them in equal runs."""
    run = greatest(room - window + 1, 1)
    return ((tokens - room).maximum(0) + (run - 1)) / run * run


def _cached(
    node: Node, past: list[Expr], new: list[Expr], starts: Expr, ends: Expr, total: Size
) -> tuple[_Rows, list[Expr]]:
    """What a step attends to and the cache after it, where sequences may not fill their past."""
    room, length, window = past[0].shape[2], new[0].shape[2], node.integer("local_window_size")
    is_sliding = node.flag("sliding_window_cache")
    if is_sliding:
        expect(window > 0, "sliding_window_cache needs a local_window_size")
        node.importer.computed.check(window, "local_window_size, in a sliding cache,", 1, room)
    first = _evicted(starts, room, window) if is_sliding else starts.like([[0]])
    _check(node, starts - first, "the number of tokens in each sequence's past", 0, room)
    count = room + length if is_sliding else greatest(room, total)
    present = [_appended(*pair, starts - first, count) for pair in zip(past, new, strict=True)]
    positions = (first + first.iota(count)).reshape(first.shape[0], 1, 1, count)
    attended = _Rows(present[0], present[1], positions)
    if is_sliding:
        rows = (_evicted(ends, room, window) - first + first.iota(room)).minimum(count - 1)
        present = [_rows_at(x, rows) for x in present]
    return attended, present


def _repeated(x: Expr, heads: Size) -> Expr:
    """The keys or the values of each group, once for each of its heads."""
    batch, groups, *matrix = x.shape
    spread = x.unsqueeze(2).broadcast((batch, groups, heads // groups, *matrix))
    return spread.reshape(batch, heads, *matrix)


def _scores(node: Node, query: Expr, keys: Expr) -> Expr:
    scores = scaled_scores(node, query, _repeated(keys, query.shape[1]))
    if (cap := node.real("softcap", 0)) > 0:
        scores = (scores / cap).apply(graph.TanhOp) * cap
    if bias := node.input("attention_bias"):
        expect(bias.rank == 4, f"attention_bias must have 4 axes, got {list(bias.shape)}")
        if bias.shape[3] != keys.shape[2]:
            bias = bias.gather([bias.iota(keys.shape[2]).minimum(bias.shape[3] - 1)], 3)
        scores += bias.cast(scores.dtype)
    return scores


def _shares(node: Node, scores: Expr, positions: Expr, own: Expr, ends: Expr | None) -> Expr:
    """The softmax over the keys that each query sees. A head's sink takes a share too.

    Keys have these `positions`, and queries their `own`. Sequences stop at `ends`, if early.
    """
    (batch, length), window = own.shape, node.integer("local_window_size")
    own = own.reshape(batch, 1, length, 1)
    if ends:
        scores = scores.where(positions < ends.reshape(batch, 1, 1, 1), -inf)
    if node.flag("causal") and length != 1:
        scores = scores.where(positions <= own, -inf)
    if window >= 0:
        scores = scores.where(positions > own - window, -inf)
    # A query in the padding may have no key left in its window.
    safe = window == 0 or (window > 0 and ends is not None)
    sink = node.input("head_sink")
    if sink is None and node.integer("smooth_softmax") != 1:
        return scores.wrap(graph.SoftmaxOp(scores.value, 3, safe=safe))
    column = sink.cast(scores.dtype).along(1, 4) if sink else scores.like(0)
    joined = concat([scores, column.broadcast((*scores.shape[:3], 1))], 3)
    return joined.wrap(graph.SoftmaxOp(joined.value, 3)).slice({3: Span(0, scores.shape[3])})


def _rotated(node: Node, tensors: list[Expr], own: Expr, total: Size) -> list[Expr]:
    """The new heads, turned by `position_ids` or else by their `own` positions."""
    cos, sin, positions = map(node.input, ("cos_cache", "sin_cache", "position_ids"))
    if cos is None or sin is None or not cos.rank:
        raise ModelError("do_rotary needs the matrices cos_cache and sin_cache")
    if positions:
        expect(positions.rank == 2, f"position_ids must have 2 axes, got {list(positions.shape)}")
        if (length := own.shape[1]) != 1:
            # In a first prompt, the first position serves every sequence as an offset.
            counted = positions.slice({0: Span(0, 1), 1: Span(0, 1)}) + own.iota(length)
            positions = counted.where(own.like(total).eq(length), positions)
        positions = _from_start(positions, cos.shape[0])
    interleaved = node.flag("rotary_interleaved")
    return [rotated_heads(x, cos, sin, positions or own, interleaved) for x in tensors]


@contrib(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
    "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
    "k_norm_weight? query_seqlens? -> output present_key? present_value? output_qk?",
    "k_scale v_scale kv_cache_bit_width qk_output",
    causal=(1,),
    do_rotary=INT,
    k_norm_epsilon=FLOAT,
    k_quant_type=("NONE",),
    kv_cache_bit_width=INT,
    kv_num_heads=INT,
    local_window_size=(-1,),
    num_heads=INT,
    q_norm_epsilon=FLOAT,
    qk_norm_epsilon=(1e-6,),
    qk_output=(0,),
    rotary_interleaved=INT,
    scale=FLOAT,
    sliding_window_cache=(0,),
    smooth_softmax=(-1,),
    softcap=FLOAT,
    v_quant_type=("NONE",),
)
def group_query_attention(node: Node, first: Expr, *others: Expr | None) -> list[Expr]:
    """Attention on a cache, in which sequence `b` has `seqlens_k[b] + 1` tokens after the step.

    In an import for decoding every sequence fills its past, so the cache is a concatenation.
    """
    key, value, past_key, past_value, last = others[:5]
    assert last is not None
    if node.flag("sliding_window_cache") and node.input("attention_bias"):
        raise UnsupportedError("attention_bias is not supported with sliding_window_cache")
    for name in ("k_quant_type", "v_quant_type"):
        node.keyword(name, "NONE")
    query, key, value = _heads(node, first, key, value)
    query = _normalized(node, query, node.input("q_norm_weight"), "q_norm_epsilon")
    key = _normalized(node, key, node.input("k_norm_weight"), "k_norm_epsilon")
    batch, heads, length, _ = query.shape
    expect(decide(key.shape[2], length), f"it needs as many keys as queries, got {key.shape[2]}")
    expect(bool(past_key) == bool(past_value), "it needs both past_key and past_value, or neither")
    past = [x or key.slice({2: Span(0, 0)}) for x in (past_key, past_value)]
    room, total = past[0].shape[2], node.size("total_sequence_length")

    ends = last.cast(INT64).reshape(batch, 1) + 1
    is_full = node.importer.decodes and not node.input("query_seqlens") and total == room + length
    starts = ends.like(room, (batch, 1)) if is_full else _starts(node, ends, length, total)
    own = starts + starts.iota(length)
    if node.flag("do_rotary"):
        query, key = _rotated(node, [query, key], own, total)
    if is_full:
        present = [concat(pair, 2) for pair in zip(past, (key, value), strict=True)]
        rows = _Rows(present[0], present[1], ends.iota(total))
    else:
        rows, present = _cached(node, past, [key, value], starts, ends, total)
    shares = _shares(
        node, _scores(node, query, rows.keys), rows.positions, own, None if is_full else ends
    )
    values = _repeated(rows.values, heads)
    y = shares.wrap(graph.MatmulOp(shares.value, values.value, dtype=query.dtype))
    return [joined_heads(y), *present]
