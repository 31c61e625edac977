"""Products and convolutions with their activations, and the GELU family."""

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ....support.errors import UnsupportedError
from ..node import Node, expect
from ..ops.elementwise import softplus
from ..ops.layers.windows import conv
from ..ops.linear import gemm, matmul, product
from .table import FLOAT, FLOATS, INTS, STRING, Declaration, contrib, standard

WINDOW: dict[str, Declaration] = {
    "auto_pad": ("NOTSET",),
    **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), INTS),
}
"""The attributes that convolutions and pools share."""

TRANSPOSED: dict[str, Declaration] = {"alpha": (1.0,), "transA": (0,), "transB": (0,)}
"""The attributes that matrix products share."""

_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
"""The parameters of each activation that can be fused."""


def channels_first(x: Expr) -> Expr:
    expect(x.rank > 2, f"its input needs a batch, a field and channels, got {list(x.shape)}")
    return x.move_axis(x.rank - 1, 1)


def channels_last(x: Expr) -> Expr:
    return x.move_axis(1, x.rank - 1)


def _activate(node: Node, x: Expr) -> Expr:
    if not (name := node.text("activation", "")):
        return x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    keys = _ACTIVATIONS[name]
    values = node.reals("activation_params") or [node.real(f"activation_{key}") for key in keys]
    expect(len(values) >= len(keys), f"{name} needs {len(keys)} activation_params")
    match name:
        case "ThresholdedRelu":
            return x.where(x > values[0], 0)
        case "ScaledTanh":
            return (x * values[1]).apply(graph.TanhOp) * values[0]
        case "ParametricSoftplus":
            return softplus(x * values[1]) * values[0]
        case _:
            # Clip's bounds are attributes only in its early versions.
            opset = 7 if name == "Clip" else 21
            return standard(
                node, name, x, opset=opset, stated=dict(zip(keys, values, strict=False))
            )


@contrib("TransposeMatMul", "A B -> Y", **TRANSPOSED)
@contrib("FusedMatMul", "A B -> Y", **TRANSPOSED, transBatchA=(0,), transBatchB=(0,))
def fused_matmul(node: Node, a: Expr, b: Expr) -> Expr:
    if node.flag("transBatchA") or node.flag("transBatchB"):
        expect(a.rank == b.rank > 2, "with transBatchA or transBatchB, it needs a batch in both")
    a = a.move_axis(0, a.rank - 2) if node.flag("transBatchA") else a
    b = b.move_axis(0, b.rank - 2) if node.flag("transBatchB") else b
    flips = node.flag("transA") and a.rank > 1, node.flag("transB") and b.rank > 1
    return (product(a, b, *flips) if any(flips) else matmul(node, a, b)).scaled(node.real("alpha"))


@contrib(
    "FusedGemm",
    "A B C? -> Y",
    **TRANSPOSED,
    beta=(1.0,),
    activation=STRING,
    activation_alpha=FLOAT,
    activation_beta=FLOAT,
    activation_gamma=FLOAT,
)
def fused_gemm(node: Node, a: Expr, b: Expr, c: Expr | None = None) -> Expr:
    return _activate(node, gemm(node, a, b, c))


@contrib(
    "FusedConv",
    "X W B? Z? -> Y",
    **WINDOW,
    group=(1,),
    activation=STRING,
    activation_params=FLOATS,
)
def fused_conv(
    node: Node, x: Expr, kernel: Expr, bias: Expr | None = None, residual: Expr | None = None
) -> Expr:
    y = conv(node, x, kernel, bias)
    return _activate(node, y + residual if residual else y)


@contrib("NhwcConv", "X W B? -> Y", **WINDOW, group=(1,))
def channels_last_conv(node: Node, x: Expr, kernel: Expr, bias: Expr | None = None) -> Expr:
    return channels_last(conv(node, channels_first(x), channels_first(kernel), bias))


@contrib("NhwcMaxPool", "x -> y", **WINDOW, ceil_mode=(0,))
def channels_last_max_pool(node: Node, x: Expr) -> Expr:
    return channels_last(standard(node, "MaxPool", channels_first(x)))


@contrib("Gelu", "X -> Y")
@contrib("BiasGelu", "A B -> C")
def gelu(_node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return (x + bias if bias else x).apply(graph.GeluOp)


@contrib("FastGelu", "X bias? -> Y")
def fast_gelu(_node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return (x + bias if bias else x).apply(graph.GeluTanhOp)


@contrib("GemmFastGelu", "X W bias? -> Y")
def gemm_fast_gelu(node: Node, x: Expr, weights: Expr, bias: Expr | None = None) -> Expr:
    return fast_gelu(node, product(x, weights), bias)


@contrib("QuickGelu", "X -> Y", alpha=(1.702,))
def quick_gelu(node: Node, x: Expr) -> Expr:
    return x * x.scaled(node.real("alpha")).apply(graph.SigmoidOp)


@contrib("BiasSplitGelu", "X bias -> Y")
def bias_split_gelu(_node: Node, x: Expr, bias: Expr) -> Expr:
    halves = (x + bias).reshape(*x.shape[:-1], 2, x.shape[-1] // 2)
    return halves.at(x.rank - 1, 0) * halves.at(x.rank - 1, 1).apply(graph.GeluOp)


@contrib("BiasAdd", "X bias skip -> Y")
def bias_add(_node: Node, x: Expr, bias: Expr, skip: Expr) -> Expr:
    return x + bias + skip
