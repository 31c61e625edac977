"""Storing frozen weights in the layout that the micro-kernel reads."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.marks import BACKWARD
from ...dialects.types import dtype_of, encoding_of, rank_of, shape_of, size_of
from ...support.dims import upper
from ...support.dtypes import BFLOAT16, FLOAT16
from ..analysis.invariants import Invariants
from ..analysis.matching import origin_of, producer
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..quantization.pack import PackQuantizedMatmul, SharePackedRows, insert_unmarked, source_key
from ..utils.rewriting import apply_patterns

_MIN_COLUMNS = 8
"""The fewest columns that are packed. With fewer, most of a panel would be padding."""


class _Packable:
    """The set of products whose second operand gains from being packed."""

    def __init__(self, module: ModuleOp, invariants: Invariants, wide_only: bool):
        self._invariants, self._wide_only = invariants, wide_only
        products = (op for op in module.walk() if isinstance(op, graph.ContractionOp))
        factors = (x for op in products if BACKWARD in op.attributes for x in op.operands[:2])
        self._transposed = {*filter(None, map(_variable_of, factors))}
        """The variables that gradients read, for which one packed copy would not do."""

    def __contains__(self, op: graph.ContractionOp) -> bool:
        weight, invariants = op.operands[1], self._invariants
        if encoding_of(weight) or not size_of(weight):
            return False
        is_narrow = dtype_of(weight) in (FLOAT16, BFLOAT16)
        if is_narrow and (self._wide_only or _variable_of(weight) in self._transposed):
            return False
        # An op that is itself invariant runs only once.
        return invariants.is_worth_materializing(weight) and op.result not in invariants


def _variable_of(weight: SSAValue) -> str | None:
    read = origin_of(weight).owner
    return read.symbol if isinstance(read, graph.ReadOp) else None


def _pack(op: graph.MatmulOp | graph.ConvOp, rewriter: PatternRewriter) -> None:
    if packed := op.packed_operand():
        position, encoding = packed
        pack = graph.PackOp(op.operands[position], encoding.data)
        op.operands[position] = rewriter.insert(pack).result
        rewriter.notify_op_modified(op)


@dataclass
class PackMatmul(RewritePattern):
    """matmul(x, w) -> matmul(x, pack(w)), if w is one frozen matrix"""

    packable: _Packable

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        shape, weight = shape_of(op.result), shape_of(op.rhs)
        is_matrix = all(size == 1 for size in weight[:-2])
        if is_matrix and upper(shape[-1]) >= _MIN_COLUMNS and op in self.packable:
            emit, missing = graph.Emitter(rewriter), len(shape) - rank_of(op.lhs)
            op.operands[0] = emit.reshape(op.lhs, (1,) * missing + shape_of(op.lhs))
            op.operands[1] = emit.reshape(op.rhs, weight[-2:])
            _pack(op, rewriter)


@dataclass
class PackConv(RewritePattern):
    """conv(x, w) -> conv(x, pack(w)), if w is frozen and not depthwise"""

    packable: _Packable

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        if op in self.packable:
            _pack(op, rewriter)


@dataclass
class PutChannelsLast(RewritePattern):
    """conv(x, w) -> conv(x, transpose(concat(transpose(w)))), if w is frozen and depthwise

    A concatenation of one tensor is a dense copy, which here has the channels in the lanes.
    """

    packable: _Packable

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        view = producer(op.kernel, graph.TransposeOp)
        is_done = view is not None and producer(view.input, graph.ConcatOp) is not None
        if op.is_depthwise and not is_done and op in self.packable:
            moved = graph.TransposeOp(op.kernel, [*range(2, rank_of(op.kernel)), 1, 0])
            copy = graph.ConcatOp([moved.result], 0)
            back = graph.TransposeOp(copy.result, moved.inverse_perm)
            rewriter.insert([moved, copy, back])
            op.operands[1] = back.result
            rewriter.notify_op_modified(op)


class SharePackedColumns(RewritePattern):
    """w[i] -> gather_panels(pack(w), i), and likewise transpose(w)[i]

    It applies where a matmul packs the same matrix, so that a tied embedding and head are one copy.
    """

    def __init__(self, module: ModuleOp):
        packs = (op for op in module.walk() if isinstance(op, graph.PackOp))
        self._packed = {(source_key(op.input), op.panels) for op in packs}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.GatherOp, rewriter: PatternRewriter) -> None:
        if op.axis.value.data or len(op.indices) != 1 or rank_of(op.input) != 2:
            return
        transpose = producer(op.input, graph.TransposeOp)
        matrix, order = (transpose.input, (0, 1)) if transpose else (op.input, (1, 0))
        if (source_key(matrix), panels := graph.Panels(order)) in self._packed:
            packed = insert_unmarked(graph.PackOp(matrix, panels), rewriter)
            rewriter.replace(op, graph.GatherPanelsOp(packed, op.indices[0]))


@dataclass(frozen=True)
class PackWeightsPass(Pass):
    """Afterwards matmuls and convolutions read their frozen weights through `graph.pack`.

    Batches of matrices and matrices of under 8 columns stay as they are. So does a 16-bit weight
    that a gradient reads, whose one copy then serves both directions, and with `wide-only` any
    16-bit weight. A depthwise kernel is only copied, with its channels last. A quantised matrix
    goes through `graph.pack_blocks`. Lookups in a packed matrix read that copy too.
    """

    name = "graph-pack-weights"
    needs = (*VALUES, FROZEN_WEIGHTS)

    wide_only: bool = False

    def rewrite(self, module: ModuleOp) -> None:
        invariants = Invariants(module)
        packable = _Packable(module, invariants, self.wide_only)
        quantized = PackQuantizedMatmul(invariants), SharePackedRows(module, invariants)
        convolutions = PackConv(packable), PutChannelsLast(packable)
        apply_patterns(module, [PackMatmul(packable), *convolutions, *quantized])
        apply_patterns(module, [SharePackedColumns(module)])
