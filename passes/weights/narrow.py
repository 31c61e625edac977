"""Storing f32 weights as bf16, where that loses no bit."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.marks import FITS_BF16
from ...dialects.types import dtype_of, encoding_of, shape_of, tensor_type
from ...support.dtypes import BFLOAT16, FLOAT32
from ..analysis.invariants import Invariants
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..utils.rewriting import apply_once, inherit, pass_name_on


def narrowable_weights(module: ModuleOp) -> dict[graph.VariableOp, list[graph.ReadOp]]:
    """The frozen f32 variables whose users would all widen them in registers, with their reads."""
    invariants, reads = Invariants(module), defaultdict[str, list[graph.ReadOp]](list)
    for op in module.walk():
        if isinstance(op, graph.ReadOp) and op.symbol in invariants.frozen:
            reads[op.symbol].append(op)
    return {
        invariants.frozen[symbol]: ops
        for symbol, ops in reads.items()
        if dtype_of(ops[0].result) == FLOAT32 and encoding_of(ops[0].result) is None
        if all(all(_takes_bf16(op.result, invariants)) for op in ops)
    }


def _takes_bf16(value: SSAValue, invariants: Invariants) -> Iterator[bool]:
    """Whether each user of a weight, beyond its views, gives the same bits from a bf16 copy."""
    for use in value.uses:
        op = use.operation
        if isinstance(op, graph.ViewOp):
            yield from _takes_bf16(op.result, invariants)
        elif isinstance(op, graph.MatmulOp | graph.ConvOp):
            # Winograd's method stores transformed kernels, which take more bits.
            is_direct = isinstance(op, graph.MatmulOp) or not op.winograd.value.data
            is_mixed = dtype_of(op.operands[0]) == FLOAT32 and op.result not in invariants
            yield use.index == 1 and is_direct and is_mixed
        elif isinstance(op, graph.QuantizedMatmulOp):
            yield use.index == 2 and bool(op.parameters)
        else:
            is_rounding = isinstance(op, graph.CastOp) and dtype_of(op.result) == BFLOAT16
            yield is_rounding or (isinstance(op, graph.GatherOp) and use.index == 0)


@dataclass
class NarrowWeight(RewritePattern):
    """matmul(x, w) -> matmul(x, bf16(w)), likewise conv and scales, and w[i] -> f32(bf16(w)[i])"""

    reads: Collection[graph.ReadOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReadOp, rewriter: PatternRewriter) -> None:
        if op in self.reads:
            cast = graph.CastOp(op.result, BFLOAT16)
            op.result.replace_uses_with_if(cast.result, lambda use: use.operation is not cast)
            inherit(rewriter.insert(cast, InsertPoint.after(op)), op)
            _retype_users(cast.result, rewriter)


def _retype_users(narrow: SSAValue, rewriter: PatternRewriter) -> None:
    """Makes the users of a value that has become bf16 fit it."""
    for op in dict.fromkeys(use.operation for use in narrow.uses):
        if isinstance(op, graph.CastOp):
            rewriter.replace(op, [], [narrow])
        elif isinstance(op, graph.ViewOp):
            type = tensor_type(shape_of(op.result), BFLOAT16)
            _retype_users(Rewriter.replace_value_with_new_type(op.result, type), rewriter)
        elif isinstance(op, graph.GatherOp):
            rows = graph.GatherOp(narrow, op.indices, op.axis.value.data)
            widened = graph.CastOp(rows.result, FLOAT32)
            for new in (rows, widened):
                inherit(new, op)
            pass_name_on(op, widened.result)
            rewriter.replace(op, [rows, widened])


@dataclass(frozen=True)
class NarrowWeightsPass(Pass):
    """Afterwards a resident weight that is marked `fits_bf16` is read through a cast to bf16.

    Hoisting then stores that in its place, and results keep all their bits. A weight stays as it is
    unless each user is a gather, or a product that takes it as its second operand or as the scales
    of that.
    """

    name = "graph-narrow-weights"
    needs = (*VALUES, FROZEN_WEIGHTS)

    def rewrite(self, module: ModuleOp) -> None:
        if any(FITS_BF16 in op.attributes for op in module.ops):
            weights = narrowable_weights(module).items()
            reads = {read for op, ops in weights if FITS_BF16 in op.attributes for read in ops}
            apply_once(module, NarrowWeight(reads))
