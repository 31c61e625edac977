"""Linear quantisation to 2, 4, 8 and 16 bits, and products of quantised tensors."""

from collections.abc import Iterable

from .....dialects import graph
from .....dialects.graph import Combiner, Quantization
from .....dialects.graph.expr import Expr, normal_axis
from .....dialects.graph.formulas import integer_products
from .....dialects.graph.formulas.integer_products import Bytes
from .....dialects.graph.formulas.quantization import Quantized
from .....dialects.reference.semantics import identity_of
from .....support.dims import is_static
from .....support.dtypes import FLOAT32, INT32, SUB_BYTE_BITS, UINT8, DType, is_integer, widened
from .....support.sizes import ceil_div
from ...building import sub_byte
from ...files.weights import element_type, model_type
from ...node import Node, expect
from ...rules import rule
from .windows import biased, convolution_windows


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


def _check_parameters(node: Node, x: Expr, scale: Expr, zero: Expr | None) -> None:
    """Refuses the scales and zero points that fit no block, and that broadcasting would let by."""
    block = node.integer("block_size", 0)
    expect(block >= 0, f"block_size must not be negative, got {block}")
    expect(not zero or zero.size != 0 or scale.size == 0, "its zero point has no elements")
    for parameter in (scale, zero):
        if block > 1 and parameter and parameter.size != 1:
            axis = x.axis(node.integer("axis", 1))
            blocks = ceil_div(x.shape[axis], block)
            counts = (parameter.shape[axis], blocks) if parameter.rank == x.rank else ()
            expect(
                counts and (counts[0] == blocks or not is_static(counts)),
                f"{list(x.shape)} has {blocks} blocks of {block} on axis {axis}, which scales or "
                f"zero points of {list(parameter.shape)} do not fit",
            )


def _saturate(steps: Expr, zero: Expr | None, dtype: DType) -> Expr:
    """Rounds, adds the zero point, and clamps to the range of `dtype`."""
    if dtype == sub_byte.FLOAT4:
        steps = steps.widen() + zero.cast(widened(steps.dtype)) if zero else steps
        return sub_byte.cast(steps, dtype)
    expect(is_integer(dtype) or dtype in SUB_BYTE_BITS, f"it cannot quantise to {dtype}")
    steps = steps.widen()
    if steps.dtype == FLOAT32 and is_integer(dtype) and dtype.itemsize <= 2:
        zero = zero or steps.wrap(steps.emit.constant(0, dtype))
        return steps.wrap(graph.QuantizeOp(steps.value, zero.value))
    steps = steps.apply(graph.RoundOp)
    steps = steps + zero.cast(steps.dtype) if zero else steps
    if bits := SUB_BYTE_BITS.get(dtype):
        low = -(2 ** (bits - 1)) * sub_byte.is_signed(dtype)
        return sub_byte.cast(steps.clip(low, low + 2**bits - 1).cast(INT32), dtype)
    ends = identity_of(Combiner.MAX, dtype), identity_of(Combiner.MIN, dtype)
    return steps.clip(*ends).cast(dtype)


def _bytes(node: Node, x: Expr, zero: Expr | None, axis: int, summed: Iterable[int]) -> Bytes:
    """A factor of a product. A vector of zero points runs along `axis`."""
    expect(is_integer(x.dtype) and x.dtype.itemsize == 1, f"it takes bytes, got {x.dtype}")
    if zero is None or node.is_zero(zero):
        return Bytes(x, None)
    expect(zero.dtype == x.dtype, f"a zero point must hold {x.dtype} too, got {zero.dtype}")
    zero = _along(zero, axis, x.rank)
    sizes = (*[1] * (x.rank - zero.rank), *zero.shape)
    fits = len(sizes) == x.rank and all(sizes[n] == 1 for n in summed)
    expect(fits, f"the terms of a sum must share their zero point, got {list(zero.shape)}")
    return Bytes(x, zero)


@rule("QuantizeLinear")
def quantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    _check_parameters(node, x, scale, zero)
    precision = _stated_type(node, "precision", FLOAT32 if is_integer(scale.dtype) else scale.dtype)
    steps = x.cast(precision) / _spread(node, scale, x).cast(precision)
    stated = node.integer("output_dtype", 0)
    dtype = sub_byte.element_of(zero) if zero else model_type(stated) if stated else UINT8
    return _saturate(steps, zero and _spread(node, zero, x), dtype)


@rule("DequantizeLinear")
def dequantize(node: Node, x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    _check_parameters(node, x, scale, zero)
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
    # Side by side, the two reductions are lowered to one pass.
    low, high = (x.reduce(end, range(x.rank)).reshape() for end in (Combiner.MIN, Combiner.MAX))
    low, high = low.minimum(0), high.maximum(0)
    scale = ((high - low) / 255).where(high > low, 1)
    zero = _saturate(-low / scale, None, UINT8)
    return [_saturate(x / scale, zero, UINT8), scale, zero]


@rule("MatMulInteger")
def matmul_integer(
    node: Node, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    expect(a.rank and b.rank, "its operands must not be scalars")
    rows, columns = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    factors = _bytes(node, rows, a_zero, -2, [-1]), _bytes(node, columns, b_zero, -1, [-2])
    y = integer_products.matmul(*factors)
    return y.squeeze([axis for axis, x in ((y.rank - 2, a), (y.rank - 1, b)) if x.rank == 1])


@rule("ConvInteger")
def conv_integer(
    node: Node, x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None
) -> Expr:
    image = _bytes(node, x, x_zero, 1, range(x.rank))
    kernel = _bytes(node, w, w_zero, 0, range(1, w.rank))
    windows = convolution_windows(node, x, w)
    return integer_products.conv(image, kernel, windows, node.integer("group"))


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
