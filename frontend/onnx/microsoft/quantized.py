"""Ops on quantised tensors. Products sum bytes exactly, and the others work in floats."""

from dataclasses import replace

from onnx import NodeProto

from ....dialects.graph import FloorOp
from ....dialects.graph.expr import Expr, concat
from ....support.dtypes import FLOAT32
from ..node import Node, expect
from ..ops.layers.quantized import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    quantized_conv,
)
from ..ops.layers.recurrent import recurrent
from .fused import TRANSPOSED, WINDOW, channels_first, channels_last
from .table import FLOAT, FLOATS, INT, STRINGS, contrib, standard

contrib("QuantizeLinear", "x y_scale y_zero_point? -> y", axis=INT)(quantize)
contrib("DequantizeLinear", "x x_scale x_zero_point? -> y", axis=INT)(dequantize)

_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point? -> Y"
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point? -> C"


def _quantize_like(node: Node, y: Expr, like: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """Quantises `y`. Without a zero point, the element type is that of `like`."""
    return quantize(node, y, scale, zero or like.like(0))


@contrib("QLinearAdd", _BINARY)
@contrib("QLinearMul", _BINARY)
def binary(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
) -> Expr:
    operands = dequantize(node, a, a_scale, a_zero), dequantize(node, b, b_scale, b_zero)
    y = standard(node, node.proto.op_type.removeprefix("QLinear"), *operands)
    return _quantize_like(node, y, a, scale, zero)


@contrib("QLinearSigmoid", _UNARY)
@contrib("QLinearLeakyRelu", _UNARY, alpha=(0.01,))
@contrib("QLinearSoftmax", _UNARY, axis=(-1,), opset=INT)
@contrib("QLinearGlobalAveragePool", _UNARY, channels_last=(0,))
@contrib(
    "QLinearAveragePool",
    _UNARY,
    **WINDOW,
    ceil_mode=(0,),
    channels_last=(0,),
    count_include_pad=(0,),
)
def unary(
    node: Node, x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None
) -> Expr:
    is_last, op_type = node.flag("channels_last"), node.proto.op_type.removeprefix("QLinear")
    real = dequantize(node, channels_first(x) if is_last else x, x_scale, x_zero)
    y = standard(node, op_type, real, opset=11 if node.integer("opset", 13) < 13 else 21)
    if op_type == "Softmax":
        # onnxruntime multiplies by the scale's reciprocal, rounded down to a whole number.
        y, scale = y * (1 / scale).apply(FloorOp), scale.like(1)
    return _quantize_like(node, channels_last(y) if is_last else y, x, scale, zero)


@contrib("QLinearConcat", "Y_scale Y_zero_point inputs* -> Y", axis=INT)
def quantized_concat(node: Node, scale: Expr, zero: Expr, *inputs: Expr) -> Expr:
    expect(len(inputs) % 3 == 0, "each of its tensors needs a scale and a zero point")
    triples = (inputs[start : start + 3] for start in range(0, len(inputs), 3))
    parts = [quantize(node, dequantize(node, *triple), scale, zero) for triple in triples]
    return concat(parts, parts[0].axis(node.integer("axis")))


@contrib(
    "QLinearWhere",
    "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point -> Z",
)
def quantized_where(node: Node, condition: Expr, *inputs: Expr) -> Expr:
    chosen = dequantize(node, *inputs[:3]).where(condition, dequantize(node, *inputs[3:6]))
    return quantize(node, chosen, *inputs[6:])


@contrib(
    "QLinearConv",
    "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B? -> y",
    **WINDOW,
    channels_last=(0,),
    group=(1,),
)
def quantized_conv_of_either_layout(node: Node, x: Expr, *others: Expr) -> Expr:
    if node.flag("channels_last"):
        return channels_last(quantized_conv(node, channels_first(x), *others))
    return quantized_conv(node, x, *others)


@contrib(
    "QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point? -> Y",
    **TRANSPOSED,
)
def quantized_gemm(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    *optional: Expr | None,
) -> Expr:
    bias, scale, zero = (*optional, *[None] * 3)[:3]
    expect(a.rank == b.rank == 2, f"it multiplies matrices, got {[*a.shape]} and {[*b.shape]}")
    a = a.transpose(1, 0) if node.flag("transA") else a
    b = b.transpose(1, 0) if node.flag("transB") else b
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    sums = sums + bias if bias else sums
    y = sums.cast(FLOAT32) * (a_scale.scaled(node.real("alpha")) * b_scale)
    return _quantize_like(node, y, a, scale, zero) if scale else y


@contrib("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias? -> Y")
def scaled_product(
    node: Node, a: Expr, b: Expr, a_scale: Expr, b_scale: Expr, *optional: Expr | None
) -> Expr:
    a_zero, b_zero, bias = (*optional, *[None] * 3)[:3]
    sums = matmul_integer(node, a, b, a_zero, b_zero).cast(FLOAT32)
    y = sums * (a_scale.widen() * b_scale.widen())
    return (y + bias.widen() if bias else y).cast(a_scale.dtype)


@contrib("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias? -> Y")
def dynamic_product(node: Node, a: Expr, b: Expr, b_scale: Expr, *optional: Expr | None) -> Expr:
    steps, scale, zero = dynamic_quantize(node, a)
    return scaled_product(node, steps, b, scale, b_scale, zero, *optional)


@contrib(
    "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point "
    "-> Y? Y_h? Y_c?",
    activation_alpha=FLOATS,
    activation_beta=FLOATS,
    activations=STRINGS,
    clip=FLOAT,
    direction=("forward",),
    hidden_size=INT,
    input_forget=(0,),
)
def dynamic_lstm(node: Node, x: Expr, w: Expr, r: Expr, *others: Expr) -> list[Expr]:
    expect(w.rank == r.rank == 3, "its weights must have three axes")

    def weights(steps: Expr, *parameters: Expr) -> Expr:
        # There is a scale and a zero point for each direction, or for each of its columns.
        scale, zero = (p.reshape(p.shape[0], p.size // p.shape[0], 1) for p in parameters)
        return dequantize(node, steps.transpose(0, 2, 1), scale, zero)

    def rounded(x: Expr) -> Expr:
        return dequantize(node, *dynamic_quantize(node, x))

    layer = replace(node, proto=NodeProto(op_type="LSTM"))
    matrices = weights(w, *others[5:7]), weights(r, *others[7:])
    return recurrent(layer, x, *matrices, *others[:5], rounded=rounded)
