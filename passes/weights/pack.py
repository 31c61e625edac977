"""Storing frozen weights in the layout that the micro-kernel reads."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.types import encoding_of, rank_of, shape_of, size_of
from ...support.dims import upper
from ..analysis.invariants import Invariants
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..quantization.pack import PackQuantizedMatmul, SharePackedRows
from ..utils.rewriting import apply_patterns

_MIN_COLUMNS = 8
"""The fewest columns that are packed. With fewer, most of a panel would be padding."""


def _gains_from_packing(op: graph.ContractionOp, invariants: Invariants) -> bool:
    weight = op.operands[1]
    if encoding_of(weight) or not size_of(weight):
        return False
    # An op that is itself invariant runs only once.
    return invariants.is_worth_materializing(weight) and op.result not in invariants


def _pack(op: graph.MatmulOp | graph.ConvOp, rewriter: PatternRewriter) -> None:
    if packed := op.packed_operand():
        position, encoding = packed
        pack = graph.PackOp(op.operands[position], encoding.data)
        op.operands[position] = rewriter.insert(pack).result
        rewriter.notify_op_modified(op)


@dataclass
class PackMatmul(RewritePattern):
    """matmul(x, w) -> matmul(x, pack(w)), if w is one frozen matrix"""

    invariants: Invariants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        shape, weight = shape_of(op.result), shape_of(op.rhs)
        is_matrix = all(size == 1 for size in weight[:-2])
        if (
            is_matrix
            and upper(shape[-1]) >= _MIN_COLUMNS
            and _gains_from_packing(op, self.invariants)
        ):
            emit, missing = graph.Emitter(rewriter), len(shape) - rank_of(op.lhs)
            op.operands[0] = emit.reshape(op.lhs, (1,) * missing + shape_of(op.lhs))
            op.operands[1] = emit.reshape(op.rhs, weight[-2:])
            _pack(op, rewriter)


@dataclass
class PackConv(RewritePattern):
    """conv(x, w) -> conv(x, pack(w)), if w is frozen and not depthwise"""

    invariants: Invariants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        if _gains_from_packing(op, self.invariants):
            _pack(op, rewriter)


@dataclass(frozen=True)
class PackWeightsPass(Pass):
    """Afterwards matmuls and convolutions read their frozen weights through `graph.pack`.

    Depthwise kernels, batches of matrices and matrices of under 8 columns stay as they are. A
    quantised matrix goes through `graph.pack_blocks`, and lookups in it then read that copy too.
    """

    name = "graph-pack-weights"
    needs = (*VALUES, FROZEN_WEIGHTS)

    def rewrite(self, module: ModuleOp) -> None:
        invariants = Invariants(module)
        quantized = PackQuantizedMatmul(invariants), SharePackedRows(module, invariants)
        apply_patterns(module, [PackMatmul(invariants), PackConv(invariants), *quantized])
