"""Recognising GELU, exact and approximated, where it is spelled out."""

from math import pi, sqrt

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ..utils.scalar_forms import GELU_CUBIC
from .polynomial import Polynomial, computes, subexpressions

_GELUS: dict[type[Operation], tuple[Polynomial, type[graph.UnaryOp]]] = {
    graph.ErfOp: ({(0,): sqrt(0.5)}, graph.GeluOp),
    graph.TanhOp: ({(0,): sqrt(2 / pi), (0, 0, 0): sqrt(2 / pi) * GELU_CUBIC}, graph.GeluTanhOp),
}
"""The argument of each gate function in terms of x, and the GELU op that it belongs to."""

_HALF_X_TIMES_ONE_PLUS_GATE: Polynomial = {(0,): 0.5, (0, 1): 0.5}


def spelled_gelu(result: SSAValue) -> tuple[type[graph.UnaryOp], SSAValue] | None:
    """The GELU op and its operand, if that is what the value's arithmetic computes."""
    values = [x for x in subexpressions(result) if x.type == result.type]
    for gate in (value.owner for value in values):
        if not isinstance(gate, graph.UnaryOp) or type(gate) not in _GELUS:
            continue
        argument, gelu = _GELUS[type(gate)]
        for x in values:
            is_gated = computes(result, [x, gate.result], _HALF_X_TIMES_ONE_PLUS_GATE)
            if is_gated and computes(gate.input, [x], argument):
                return gelu, x
    return None


class RecognizeGelu(RewritePattern):
    """x / 2 * (1 + erf(x / sqrt(2))) -> gelu(x), and likewise gelu_tanh, in any order"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.MulOp | graph.DivOp | graph.AddOp, rewriter: PatternRewriter
    ) -> None:
        if spelled := spelled_gelu(op.result):
            gelu, x = spelled
            rewriter.replace(op, gelu(x))
