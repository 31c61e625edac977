"""Writing out the dequantisations that no other op has absorbed."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.quantization import Quantized
from ...dialects.types import dtype_of
from ..base import Pass
from ..utils.rewriting import apply_patterns


class ExpandDequantize(RewritePattern):
    """dequantize(q, scale, zero) -> (cast(q) - zero) * scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DequantizeOp, rewriter: PatternRewriter) -> None:
        real = Quantized.of(op, graph.Emitter(rewriter)).written_out()
        rewriter.replace(op, [], [real.cast(dtype_of(op.result)).value])


@dataclass(frozen=True)
class ExpandDequantizePass(Pass):
    """Afterwards each `graph.dequantize` is elementwise work, which fuses with its neighbours."""

    name = "graph-expand-dequantize"

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(op, graph.DequantizeOp) for op in module.walk()):
            apply_patterns(module, [ExpandDequantize()])
