"""Writing out the dequantisations that no other op has absorbed."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.formulas.quantization import Quantized
from ...dialects.types import dtype_of, encoding_of
from ..base import Pass
from ..canonicalize.folding import FoldConstants
from ..utils.rewriting import apply_patterns


class ExpandDequantize(RewritePattern):
    """dequantize(q, scale, zero) -> (cast(q) - zero) * scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DequantizeOp, rewriter: PatternRewriter) -> None:
        real = Quantized.of(op, graph.Emitter(rewriter)).written_out()
        rewriter.replace(op, [], [real.cast(dtype_of(op.result)).value])


class WidenKernel(RewritePattern):
    """conv(x, q) -> conv(x, cast(q)), for floats x and bytes q that are not packed"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        if _needs_floats(op):
            op.operands[1] = graph.Emitter(rewriter).cast(op.kernel, op.working_dtype)
            rewriter.notify_op_modified(op)


def _needs_floats(op: Operation) -> bool:
    return isinstance(op, graph.ConvOp) and op.takes_bytes and not encoding_of(op.kernel)


EXPANDING_PATTERNS = (ExpandDequantize(), WidenKernel())


@dataclass(frozen=True)
class ExpandDequantizePass(Pass):
    """Afterwards each `graph.dequantize` is elementwise work, which fuses with its neighbours.

    A convolution of floats whose kernel of bytes is not packed reads it through a cast.
    """

    name = "graph-expand-dequantize"

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(op, graph.DequantizeOp) or _needs_floats(op) for op in module.walk()):
            # Folding makes a constant of each zero point's cast, which would be a step of its own.
            apply_patterns(module, [*EXPANDING_PATTERNS, FoldConstants()])
