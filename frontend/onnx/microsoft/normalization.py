"""Normalisations, with the sums and the embeddings that come before them."""

from collections.abc import Callable

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ....support.dtypes import INT32
from ..files.weights import element_type
from ..node import Node, expect
from ..ops.layers.normalization import layer_normalization, moments
from ..ops.layers.quantized import dequantize
from ..ops.reduction import mean
from .fused import channels_first, channels_last
from .table import INT, Declaration, contrib, standard

_LAYER: dict[str, Declaration] = {"axis": (-1,), "epsilon": (1e-5,), "stash_type": (1,)}
_GROUPS: dict[str, Declaration] = {
    "activation": INT,
    "channels_last": (1,),
    "epsilon": (1e-5,),
    "groups": INT,
}

# onnxruntime has this op in ONNX's own domain, in the opsets before ONNX took it up.
contrib("LayerNormalization", "X Scale B? -> Y Mean? InvStdDev?", "", "", **_LAYER)(
    layer_normalization
)


@contrib("SimplifiedLayerNormalization", "X scale -> Y inv_std_var?", "", "", **_LAYER)
def simplified_layer_normalization(node: Node, x: Expr, scale: Expr) -> list[Expr]:
    y = standard(node, "RMSNormalization", x, scale, opset=23)
    if not node.wants(1):
        return [y]
    stashed = x.cast(element_type(node.integer("stash_type")))
    squares = mean(stashed * stashed, range(x.axis(node.integer("axis")), x.rank))
    return [y, 1 / (squares + node.real("epsilon")).sqrt()]


def _normalized(node: Node, x: Expr, gamma: Expr, beta: Expr | None, centered: bool = True) -> Expr:
    """The normalisation of the last axis of `x`, in the element type of `gamma`."""
    rows = x.wrap(graph.NormalizeOp(x.value, x.axis(-1), node.real("epsilon"), centered))
    y = rows * gamma.cast(x.dtype)
    return (y + beta.cast(x.dtype) if beta else y).cast(gamma.dtype)


_SKIP_OUTPUTS = "output mean? inv_std_var? input_skip_bias_sum?"


@contrib(
    "SkipLayerNormalization", f"input skip gamma beta? bias? -> {_SKIP_OUTPUTS}", epsilon=(1e-12,)
)
def skip_layer_normalization(
    node: Node,
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    centered: bool = True,
) -> list[Expr]:
    total = (x.widen() + bias.widen() if bias else x.widen()) + skip.widen()
    y = _normalized(node, total, gamma, beta, centered).cast(x.dtype)
    if not node.wants(1):
        return [y]
    average, variance = moments(total, [x.rank - 1])
    if not centered:
        average, variance = average.like(0, average.shape), mean(total * total, [x.rank - 1])
    return [y, average, 1 / (variance + node.real("epsilon")).sqrt(), total.cast(x.dtype)]


@contrib(
    "SkipSimplifiedLayerNormalization",
    f"input skip gamma bias? -> {_SKIP_OUTPUTS}",
    epsilon=(1e-12,),
)
def skip_simplified_layer_normalization(
    node: Node, x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None
) -> list[Expr]:
    return skip_layer_normalization(node, x, skip, gamma, None, bias, centered=False)


def _embed(
    node: Node,
    indices: tuple[Expr, Expr | None, Expr | None],
    rows_of: Callable[[int, Expr], Expr],
    gamma: Expr,
    beta: Expr,
    mask: Expr | None,
) -> list[Expr]:
    """The results of an embedding op. `rows_of` reads table 0, 1 or 2 at some of the `indices`.

    Those are the words, their positions and their segments.
    """
    words, positions, segments = indices
    expect(words.rank == 2, f"input_ids must have two axes, got {list(words.shape)}")
    total = rows_of(0, words) + rows_of(1, positions or words.iota(words.shape[1]))
    total = total + rows_of(2, segments) if segments else total
    if mask:
        lengths = mask.eq(1).cast(INT32).sum([1]).squeeze([1])
    else:
        lengths = node.constant(0, INT32, words.shape[:1])
    return [_normalized(node, total, gamma, beta), lengths, total.cast(gamma.dtype)]


def _required(table: Expr | None) -> Expr:
    expect(table, "with segment_ids it needs a segment embedding")
    assert table is not None
    return table


@contrib(
    "EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
    "position_ids? -> output mask_index? embedding_sum?",
    epsilon=(1e-12,),
    mask_index_type=INT,
)
def embed_layer_normalization(
    node: Node,
    words: Expr,
    segments: Expr | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    positions: Expr | None = None,
) -> list[Expr]:
    def rows_of(which: int, indices: Expr) -> Expr:
        table = _required((word_table, position_table, segment_table)[which])
        return table.gather([indices], 0).widen()

    if segment_table and not segments:
        # As in onnxruntime, every token is then of the first segment.
        segments = words.like(0)
    return _embed(node, (words, positions, segments), rows_of, gamma, beta, mask)


@contrib(
    "QEmbedLayerNormalization",
    "input_ids segment_ids? word_embedding_quant position_embedding_quant segment_embedding? "
    "gamma_quant beta_quant mask? word_embedding_scale position_embedding_scale "
    "segment_embedding_scale? gamma_scale beta_scale word_embedding_zero_point "
    "position_embedding_zero_point segment_embedding_zero_point? gamma_zero_point beta_zero_point "
    "-> layernorm_out mask_index_out?",
    epsilon=(1e-12,),
)
def quantized_embed_layer_normalization(
    node: Node, words: Expr, segments: Expr | None, *others: Expr | None
) -> list[Expr]:
    tensors, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]

    def rows_of(which: int, indices: Expr | None = None) -> Expr:
        # The tables stay bytes, and only the rows that are read become floats.
        table = _required(tensors[which])
        rows = table.gather([indices], 0) if indices else table
        return dequantize(node, rows, _required(scales[which]), zeros[which])

    return _embed(node, (words, None, segments), rows_of, rows_of(3), rows_of(4), mask)


@contrib("GroupNorm", "X gamma beta -> Y", **_GROUPS)
def group_norm(node: Node, x: Expr, gamma: Expr, beta: Expr) -> Expr:
    is_last = node.flag("channels_last")
    wide = (channels_first(x) if is_last else x).widen()
    affine = gamma.cast(wide.dtype), beta.cast(wide.dtype)
    groups = {"num_groups": node.integer("groups")}
    y = standard(node, "GroupNormalization", wide, *affine, stated=groups)
    y = (y * y.apply(graph.SigmoidOp) if node.flag("activation") else y).cast(x.dtype)
    return channels_last(y) if is_last else y


@contrib("SkipGroupNorm", "X gamma beta skip bias? -> Y S?", **_GROUPS)
def skip_group_norm(
    node: Node, x: Expr, gamma: Expr, beta: Expr, skip: Expr, bias: Expr | None = None
) -> list[Expr]:
    def spread(values: Expr) -> Expr:
        """A value for each channel, or for each image and channel, shaped to broadcast."""
        *batch, channels = values.shape
        field = [1] * (x.rank - 2)
        inner = (*field, channels) if node.flag("channels_last") else (channels, *field)
        return values.reshape(*batch, *inner)

    total = (x + spread(bias) if bias else x) + (spread(skip) if skip.rank == 2 else skip)
    return [group_norm(node, total, gamma, beta), total]
