"""Lowering of the ops on matrices that are quantised in blocks."""

from math import prod

from xdsl.ir import Attribute

from ....dialects import graph, tile
from ....dialects.syntax import integer, integers
from ....dialects.types import rank_of, static_shape_of
from ....support.dtypes import Shape
from ..buffers import merge_leading
from ..function import FunctionLowering, lowers
from .linear import epilogue_of, outputs_of


def _matrix(shape: Shape, blocks: graph.Blocks) -> dict[str, Attribute]:
    return {"matrix": integers(map(int, shape)), "blocks": graph.BlocksAttr(blocks)}


@lowers(graph.PackBlocksOp)
def pack_blocks(lowering: FunctionLowering, op: graph.PackBlocksOp) -> None:
    dest = lowering.buffers[op.result] = lowering.packed_destination(op.result)
    properties = {**_matrix(static_shape_of(op.result), op.blocks), **op.properties}
    inputs = [lowering[operand] for operand in op.operands]
    lowering.steps.compute(tile.PackBlocksOp, inputs, [dest], properties)


@lowers(graph.GatherBlocksOp)
def gather_blocks(lowering: FunctionLowering, op: graph.GatherBlocksOp) -> None:
    dest = lowering.destination(op.result)
    if dest.layout.size:
        dest, indices = merge_leading([dest, lowering[op.indices]], rank_of(op.indices))
        properties = _matrix(static_shape_of(op.input), op.blocks)
        inputs = [lowering[op.input], indices]
        lowering.steps.compute(tile.GatherBlocksOp, inputs, [dest], properties)


@lowers(graph.QuantizedMatmulOp)
def quantized_matmul(lowering: FunctionLowering, op: graph.QuantizedMatmulOp) -> None:
    dest, *extras = outputs_of(lowering, op, range(rank_of(op.result)))
    if dest.layout.size == 0:
        return
    lhs = lowering[op.lhs]
    rows = lowering.steps.reshaped(lhs, (prod(lhs.shape[:-1]), lhs.shape[-1]))
    rhs = [lowering[operand] for operand in (op.rhs, *op.parameters)]
    properties = {
        **_matrix(op.matrix_shape, op.blocks),
        **op.quantization.properties,
        "factors": integer(len(rhs)),
        "transpose_rhs": op.transpose_rhs,
        "rounds": op.rounds,
    }
    inputs = [rows, *rhs, *extras]
    lowering.steps.compute(tile.QuantizedMatmulOp, inputs, [dest], properties, epilogue_of(op))
