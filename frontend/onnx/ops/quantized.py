"""Linear quantisation to 2, 4, 8 and 16 bits, and products of quantised tensors."""

from ....dialects import graph
from ....dialects.graph import Combiner, Quantization
from ....dialects.graph.expr import Expr, normal_axis
from ....dialects.graph.quantization import Quantized
from ....dialects.graph.semantics import identity_of
from ....support.dtypes import DTYPES, FLOAT32, INT32, SUB_BYTE_BITS, DType, is_integer
from .. import sub_byte
from ..node import Node, expect
from ..rules import rule
from ..weights import element_type, model_type
from .linear import product
from .windows import biased, convolve

_UINT8 = DTYPES["ui8"]


def _stated_type(node: Node, name: str, default: DType) -> DType:
    return element_type(node.integer(name)) if node.integer(name, 0) else default


def _along(parameter: Expr, axis: int, rank: int) -> Expr:
    """A scale or a zero point, shaped to broadcast. It is a scalar, a vector, or already shaped."""
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(normal_axis(axis, rank), rank) if parameter.rank == 1 else parameter


def _spread(node: Node, parameter: Expr, x: Expr) -> Expr:
    """A scale or a zero point for each element of `x`, whether per tensor, axis or block."""
    axis, block = node.integer("axis", 1), node.integer("block_size", 0)
    if block and parameter.size > 1:
        return parameter.gather([x.iota(x.shape[x.axis(axis)]) / block], x.axis(axis))
    return _along(parameter, axis, x.rank)


def _saturate(steps: Expr, zero: Expr | None, dtype: DType) -> Expr:
    """Rounds, adds the zero point, and clamps to the range of `dtype`."""
    if dtype == sub_byte.FLOAT4:
        return sub_byte.cast(
            steps.widen() + zero.cast(steps.widen().dtype) if zero else steps, dtype
        )
    expect(is_integer(dtype) or dtype in SUB_BYTE_BITS, f"it cannot quantise to {dtype}")
    steps = steps.widen().apply(graph.RoundOp)
    steps = steps + zero.cast(steps.dtype) if zero else steps
    if bits := SUB_BYTE_BITS.get(dtype):
        low = -(2 ** (bits - 1)) * sub_byte.is_signed(dtype)
        return sub_byte.cast(steps.clip(low, low + 2**bits - 1).cast(INT32), dtype)
    return steps.clip(identity_of(Combiner.MAX, dtype), identity_of(Combiner.MIN, dtype)).cast(
        dtype
    )


def _centered(x: Expr, zero: Expr | None, axis: int, dtype: DType = INT32) -> Expr:
    expect(is_integer(x.dtype) and x.dtype.itemsize == 1, f"it takes bytes, got {x.dtype}")
    return x.cast(dtype) - _along(zero, axis, x.rank).cast(dtype) if zero else x.cast(dtype)


@rule("QuantizeLinear")
def quantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    precision = _stated_type(node, "precision", FLOAT32 if is_integer(scale.dtype) else scale.dtype)
    steps = x.cast(precision) / _spread(node, scale, x).cast(precision)
    stated = node.integer("output_dtype", 0)
    dtype = sub_byte.element_of(zero) if zero else model_type(stated) if stated else _UINT8
    return _saturate(steps, zero and _spread(node, zero, x), dtype)


@rule("DequantizeLinear")
def dequantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    axis, block = node.integer("axis", 1), node.integer("block_size", 0)
    is_blocked = block > 1 and scale.size != 1
    quantization = Quantization(block=block, axis=x.axis(axis)) if is_blocked else Quantization()

    def shaped(parameter: Expr) -> Expr:
        parameter = _along(parameter, axis, x.rank)
        missing = x.rank - parameter.rank if parameter.rank else 0
        return parameter.reshape(*[1] * missing, *parameter.shape)

    zero = None if zero is None or node.is_zero(zero) else zero
    factor = scale.cast(FLOAT32) if is_integer(scale.dtype) else scale
    dtype = _stated_type(node, "output_dtype", factor.dtype)
    if sub_byte.element_of(x) == sub_byte.FLOAT4:
        steps = x - _spread(node, zero, x) if zero else x
        return (steps * _spread(node, factor, x).cast(FLOAT32)).cast(dtype)
    integers, quantization = sub_byte.narrowest(x, quantization)
    tensor = Quantized(integers, shaped(factor), zero and shaped(zero), x.shape, quantization)
    return tensor.dequantize(dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(_node: Node, x: Expr) -> list[Expr]:
    low = x.reduce(Combiner.MIN, range(x.rank)).reshape().minimum(0)
    high = x.reduce(Combiner.MAX, range(x.rank)).reshape().maximum(0)
    scale = ((high - low) / 255).where(high > low, 1)
    zero = _saturate(-low / scale, None, _UINT8)
    return [_saturate(x / scale, zero, _UINT8), scale, zero]


@rule("MatMulInteger")
def matmul_integer(
    node: Node, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    if min(a.rank, b.rank) < 2:
        return product(_centered(a, a_zero, -2), _centered(b, b_zero, -1))
    rows = _centered(a, a_zero, -2, DTYPES["i16"])
    # The weights stay bytes, so their zero point is taken out of the sums instead.
    sums = rows.wrap(graph.MatmulOp(rows.value, b.value, dtype=INT32))
    if b_zero is None or node.is_zero(b_zero):
        return sums
    return sums - rows.cast(INT32).sum([a.rank - 1]) * _along(b_zero, -1, b.rank).cast(INT32)


@rule("ConvInteger")
def conv_integer(
    node: Node, x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None
) -> Expr:
    return convolve(node, _centered(x, x_zero, 1), _centered(w, w_zero, 0))


def _requantize(sums: Expr, a: Expr, b: Expr, scale: Expr, zero: Expr) -> Expr:
    """Quantises sums whose scale is `a * b` to another scale and zero point."""
    factor = a.widen() * b.widen() / _along(scale, -2, sums.rank).widen()
    return _saturate(sums.cast(FLOAT32) * factor, _along(zero, -2, sums.rank), zero.dtype)


@rule("QLinearMatMul")
def quantized_matmul(node: Node, *inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    return _requantize(sums, _along(a_scale, -2, a.rank), _along(b_scale, -1, b.rank), scale, zero)


@rule("QLinearConv")
def quantized_conv(node: Node, *inputs: Expr) -> Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = biased(conv_integer(node, x, w, x_zero, w_zero), bias[0] if bias else None)
    return _requantize(sums, x_scale.reshape(), _along(w_scale, 1, sums.rank), scale, zero)
