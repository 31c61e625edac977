"""The gradients of ops on quantised tensors. The integers themselves have none."""

from dataclasses import replace
from math import prod

from ....dialects.graph import DequantizeOp, Quantization, QuantizedMatmulOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.formulas.quantization import Quantized
from ....support.dtypes import DTYPES
from ....support.sizes import ceil_div
from .site import Site


def _of_parameter(tensor: Quantized, g: Expr, is_scale: bool) -> Expr:
    """The gradient of each block's scale or zero point, given that of the real tensor."""
    block, axis = tensor.quantization.block, tensor.quantization.axis
    if is_scale:
        terms = g * replace(tensor, scale=g.like(1)).written_out()
    else:
        plain = Quantization(block=block, axis=axis)
        minus_one = g.emit.constant(-1, DTYPES["i8"], tensor.shape)
        terms = g * Quantized(g.wrap(minus_one), tensor.scale, None, g.shape, plain).written_out()
    if block == 1:
        return terms
    blocks = ceil_div(g.shape[axis], block)
    terms = terms.pad(axis, (0, blocks * block - g.shape[axis]))
    terms = terms.reshape(*g.shape[:axis], blocks, block, *g.shape[axis + 1 :])
    return terms.sum([axis + 1]).squeeze([axis + 1])


def dequantize(op: DequantizeOp, s: Site) -> Expr:
    return _of_parameter(Quantized.of(op, s.g.emit), s.g, is_scale=s.position == 1)


def matmul(op: QuantizedMatmulOp, s: Site) -> Expr:
    """The input's gradient is a product with the same stored matrix. Rounding passes it through."""
    g, shape, is_transposed = s.g, op.matrix_shape, bool(op.transpose_rhs)
    if s.position == 0:
        operands = g.value, op.operands[1:], op.quantization
        return g.wrap(QuantizedMatmulOp(*operands, shape, not is_transposed))
    x, g = (t.reshape(prod(t.shape[:-1]), t.shape[-1]) for t in (s.operand(0), g))
    of_matrix = g.matmul(x, True) if is_transposed else x.matmul(g, True)
    return _of_parameter(Quantized.of(op, g.emit), of_matrix, is_scale=s.position == 2)
