"""Normalisations, as `graph.normalize` or statistics, and then a scale and a bias."""

from math import prod

from .....dialects import graph
from .....dialects.graph import Combiner, Window
from .....dialects.graph.expr import Expr
from .....support.dims import Size, decide
from .....support.dtypes import Shape
from ...files.weights import element_type
from ...node import Node, expect
from ...rules import rule
from ..elementwise import root
from ..reduction import mean


def _normalize(node: Node, x: Expr, leading: Shape, centered: bool = True) -> Expr:
    """Normalises each of the rows that remain when `x` is given these leading axes."""
    rows = x.reshape(*leading, x.size // (prod(leading) or 1))
    op = graph.NormalizeOp(rows.value, len(leading), node.real("epsilon"), centered)
    return x.wrap(op).reshape(*x.shape)


def moments(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    """The mean and the biased variance along some axes."""
    average = mean(x, axes)
    deviation = x - average
    return average, mean(deviation * deviation, axes)


@rule("LayerNormalization")
def layer_normalization(node: Node, x: Expr, scale: Expr, bias: Expr | None = None) -> list[Expr]:
    axis = x.axis(node.integer("axis"))
    y = _normalize(node, x, x.shape[:axis]) * scale
    y = y + bias if bias else y
    if not node.wants(1):
        return [y]
    stashed = x.cast(element_type(node.integer("stash_type")))
    average, variance = moments(stashed, list(range(axis, x.rank)))
    return [y, average, 1 / (variance + node.real("epsilon")).sqrt()]


@rule("RMSNormalization")
def rms_normalization(node: Node, x: Expr, scale: Expr) -> Expr:
    leading = x.shape[: x.axis(node.integer("axis"))]
    return _normalize(node, x, leading, centered=False).cast(scale.dtype) * scale


def _channels(x: Expr) -> Size:
    expect(x.rank >= 2, f"its input needs a batch and channels, got {list(x.shape)}")
    return x.shape[1]


@rule("InstanceNormalization", "GroupNormalization")
def group_normalization(node: Node, x: Expr, scale: Expr, bias: Expr) -> Expr:
    groups = node.integer("num_groups") if node.has("num_groups") else _channels(x)
    fits = groups > 0 and decide(_channels(x) % groups, 0)
    expect(fits, f"{groups} groups must divide the channels")
    y = _normalize(node, x, (x.shape[0], groups))
    if node.proto.op_type == "GroupNormalization" and node.version < 21:
        # The first version scales each group, and not each channel.
        y = y.reshape(x.shape[0], groups, prod(x.shape[1:]) // groups)
    return (y * scale.along(1, y.rank) + bias.along(1, y.rank)).reshape(*x.shape)


@rule("LpNormalization")
def lp_normalization(node: Node, x: Expr) -> Expr:
    axes, wide, p = [x.axis(node.integer("axis"))], x.widen(), node.integer("p")
    expect(p in (1, 2), f"p must be 1 or 2, got {p}")
    norm = abs(wide).sum(axes) if p == 1 else root((wide * wide).sum(axes), 2)
    return (wide / norm.where(norm.ne(0), 1)).cast(x.dtype)


@rule("LRN")
def local_response_normalization(node: Node, x: Expr) -> Expr:
    size, wide = node.integer("size"), x.widen()
    squares = (wide * wide).reshape(x.shape[0], 1, _channels(x), prod(x.shape[2:]))
    windows = [Window(pad=((size - 1) // 2, size // 2)), Window()]
    sums = x.wrap(graph.PoolOp(Combiner.SUM, squares.value, [size, 1], windows)).reshape(*x.shape)
    divisor = (node.real("bias") + sums * (node.real("alpha") / size)) ** node.real("beta")
    return (wide / divisor).cast(x.dtype)
