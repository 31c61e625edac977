"""The patterns by which `graph-pack-weights` packs quantised matrices."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.placement import PLACEMENT
from ...dialects.types import dtype_of, rank_of, shape_of
from ...support.dtypes import FLOAT32, Shape, widened
from ..analysis.invariants import Invariants
from ..canonicalize.algebra import is_widening


def _is_packable(op: graph.QuantizedMatmulOp, invariants: Invariants) -> bool:
    is_frozen = all(operand in invariants for operand in (op.rhs, *op.parameters))
    return bool(op.parameters) and is_frozen and not op.epilogue and op.result not in invariants


def source_key(x: SSAValue) -> Hashable:
    """What is equal for two uses of one weight, though each may read the variable for itself."""
    if isinstance(x.owner, graph.CastOp):
        return source_key(x.owner.input), dtype_of(x)
    return x.owner.symbol if isinstance(x.owner, graph.ReadOp) else x


def _key(operands: Sequence[SSAValue], quantization: graph.Quantization, shape: Shape) -> Hashable:
    return *map(source_key, operands), quantization, shape


def insert_unmarked(op: graph.TensorOp, rewriter: PatternRewriter) -> SSAValue:
    """Inserts the op without its user's marks, which would make a gradient's copy another one."""
    rewriter.insert(op)
    op.attributes = {name: x for name, x in op.attributes.items() if name == PLACEMENT}
    return op.result


@dataclass
class PackQuantizedMatmul(RewritePattern):
    """quantized_matmul(x, q, s, z) -> quantized_matmul(x, pack_blocks(q, s, z)), if frozen"""

    invariants: Invariants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.QuantizedMatmulOp, rewriter: PatternRewriter) -> None:
        if _is_packable(op, self.invariants):
            shape, flags = op.matrix_shape, (bool(op.transpose_rhs), bool(op.rounds))
            packed = insert_unmarked(
                graph.PackBlocksOp(op.operands[1:], op.quantization, shape), rewriter
            )
            operands = op.lhs, [packed], graph.Quantization(), shape
            rewriter.replace(op, graph.QuantizedMatmulOp(*operands, *flags, dtype_of(op.result)))


class SharePackedRows(RewritePattern):
    """dequantize(q[i], s[i], z[i]) -> gather_blocks(pack_blocks(q, s, z), i)

    It applies where a matmul packs the same matrix, so that a tied embedding and head are one copy.
    """

    def __init__(self, module: ModuleOp, invariants: Invariants):
        self._packed = {
            _key(op.operands[1:], op.quantization, op.matrix_shape)
            for op in module.walk()
            if isinstance(op, graph.QuantizedMatmulOp) and _is_packable(op, invariants)
        }

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DequantizeOp, rewriter: PatternRewriter) -> None:
        rows, q, dtype = op.input.owner, op.quantization, dtype_of(op.result)
        if not isinstance(rows, graph.GatherOp) or rank_of(rows.input) != 2:
            return

        def table(x: SSAValue) -> SSAValue:
            # Scales may be stored narrower than the file has them, and widened after the gather.
            if isinstance(gather := x.owner, graph.CastOp) and is_widening(gather):
                gather = gather.input.owner
            if not isinstance(gather, graph.GatherOp) or gather.axis.value.data != 0:
                return x
            return gather.input if gather.indices == rows.indices else x

        operands, quantization = [*map(table, op.operands)], replace(q, axis=1)
        shape = shape_of(rows.input)[0], shape_of(op.result)[-1]
        runs_along_rows = q.block == 1 or q.axis == rank_of(op.result) - 1
        fits = runs_along_rows and len(rows.indices) == 1 and widened(dtype) == FLOAT32
        if fits and _key(operands, quantization, shape) in self._packed:
            packed = insert_unmarked(graph.PackBlocksOp(operands, quantization, shape), rewriter)
            rewriter.replace(op, graph.GatherBlocksOp(packed, rows.indices[0], dtype))
