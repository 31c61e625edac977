"""The gradients of ops on quantised tensors. The integers themselves have none."""

from dataclasses import replace

from ....dialects.graph import DequantizeOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.quantization import Quantized
from ....support.dtypes import DTYPES
from ....support.sizes import ceil_div
from .site import Site


def _of_parameter(tensor: Quantized, g: Expr, is_scale: bool) -> Expr:
    """The gradient of each block's scale or zero point, given that of the real tensor."""
    one = g.like(1)
    if is_scale:
        terms = g * replace(tensor, scale=one).written_out()
    else:
        plain = replace(tensor.quantization, bits=0, signed=False)
        minus_one = g.emit.constant(-1, DTYPES["i8"], tensor.shape)
        terms = g * Quantized(g.wrap(minus_one), tensor.scale, None, g.shape, plain).written_out()
    block, axis = tensor.quantization.block, tensor.quantization.axis
    if block == 1:
        return terms
    blocks = ceil_div(g.shape[axis], block)
    terms = terms.pad(axis, (0, blocks * block - g.shape[axis]))
    terms = terms.reshape(*g.shape[:axis], blocks, block, *g.shape[axis + 1 :])
    return terms.sum([axis + 1]).squeeze([axis + 1])


def dequantize(op: DequantizeOp, s: Site) -> Expr:
    return _of_parameter(Quantized.of(op, s.g.emit), s.g, is_scale=s.position == 1)
