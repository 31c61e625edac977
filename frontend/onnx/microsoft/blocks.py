"""Ops on weights that are quantised in blocks, which stay as narrow as the file has them."""

from ....dialects.graph import Quantization
from ....dialects.graph.expr import Expr
from ....dialects.graph.formulas.quantization import Quantized
from ....support.dims import decide
from ....support.dtypes import DTYPES, INT64, is_float, is_integer
from ....support.errors import UnsupportedError
from ....support.sizes import ceil_div
from ..building.sub_byte import FLOAT4, SubByte, narrowest, refuse_sub_bytes
from ..node import Node, expect
from .table import INT, contrib

INT8_ACTIVATIONS = 4
"""The `accuracy_level` that allows int8 activations. The others are computed in f32."""


def _unsigned_blocks(node: Node, stored: Expr, zeros: Expr | None, axis: int) -> Quantization:
    """The form of ui8 bytes that hold integers of `bits`. Without zero points, the middle is 0."""
    bits, block = node.integer("bits"), node.integer("block_size")
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"the attribute 'bits' is supported as 2, 4 or 8, and not as {bits}")
    expect(block > 0, f"block_size must be positive, got {block}")
    expect(stored.dtype == DTYPES["ui8"], f"it unpacks unsigned bytes, got {stored.dtype}")
    is_packed = zeros is not None and is_integer(zeros.dtype) and bits < 8
    return Quantization(bits % 8, False, block, axis, 0 if zeros else 2 ** (bits - 1), is_packed)


@contrib(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias? -> Y",
    "g_idx weight_prepacked",
    K=INT,
    N=INT,
    accuracy_level=(0,),
    bits=(4,),
    block_size=INT,
    weight_prepacked=(0,),
)
def block_product(node: Node, a: Expr, b: Expr, scales: Expr, *optional: Expr | None) -> Expr:
    zeros, _, bias = (*optional, *[None] * 3)[:3]
    depth, columns, q = node.integer("K"), node.integer("N"), _unsigned_blocks(node, b, zeros, 1)
    expect(min(depth, columns) > 0, "K and N must be positive")
    expect(is_float(a.dtype) and a.rank, f"A must hold floats along an axis, got {a.value.type}")
    expect(decide(a.shape[-1], depth), f"A must end in K = {depth} elements, got {[*a.shape]}")
    expect(q.block % q.per_element == 0, f"a block must fill whole bytes, got {q.block}")
    blocks = ceil_div(depth, q.block)

    def matrix(name: str, tensor: Expr, length: int) -> Expr:
        wanted = f"{columns} x {length} elements for N, K and block_size"
        expect(tensor.size == columns * length, f"{name} needs {wanted}, got {[*tensor.shape]}")
        return tensor.reshape(columns, length)

    if b.size == 0:
        # This is how a file leaves a projection out.
        y = a.like(0, (*a.shape[:-1], columns))
    else:
        weights = Quantized(
            matrix("B", b, blocks * q.block // q.per_element),
            matrix("scales", scales, blocks),
            zeros
            and matrix(
                "zero_points", zeros, ceil_div(blocks, q.per_element if q.packed_zero else 1)
            ),
            (columns, depth),
            q,
        )
        rows, rounds = a.unsqueeze(0) if a.rank == 1 else a, node.integer("accuracy_level")
        y = weights.multiplied(rows, True, rounds == INT8_ACTIVATIONS)
        y = y or rows.matmul(weights.dequantize(a.dtype), transpose_rhs=True)
        y = y.reshape(*a.shape[:-1], columns)
    return y + bias if bias else y


@contrib(
    "GatherBlockQuantized",
    "data indices scales zero_points? -> output",
    bits=(4,),
    block_size=(128,),
    gather_axis=(0,),
    quantize_axis=(1,),
)
def block_lookup(
    node: Node, data: Expr, indices: Expr, scales: Expr, zeros: Expr | None = None
) -> Expr:
    """The dequantised entries. Unlike `Gather`, it gives zeros for an index out of range."""
    axis, blocked = (data.axis(node.integer(name)) for name in ("gather_axis", "quantize_axis"))
    if isinstance(data, SubByte):
        refuse_sub_bytes([data] * (data.element == FLOAT4), "as its data")
        expect((block := node.integer("block_size")) > 0, "block_size must be positive")
        (integers, q), shape = narrowest(data, Quantization(block=block, axis=blocked)), data.shape
    else:
        integers, q = data, _unsigned_blocks(node, data, zeros, blocked)
        shape = q.unpacked_shape(data.shape)
    table = Quantized(integers, scales, zeros, shape, q).dequantize()
    size, indices = table.shape[axis], indices.cast(INT64)
    is_inside = (indices >= -size) & (indices < size)
    entries = table.gather([indices.where(is_inside)], axis)
    return entries.where(is_inside.reshape(*indices.shape, *[1] * (table.rank - 1 - axis)))
