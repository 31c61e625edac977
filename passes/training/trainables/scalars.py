"""Tests that tell the constants of well-known formulas from scalars that may be learned."""

from math import isclose, pi, sqrt

from xdsl.ir import Use

from ....dialects import graph
from ....dialects.types import dtype_of, rank_of, size_of
from ....support.dtypes import is_float
from ...analysis.matching import origin_of
from ...utils.scalar_forms import GELU_CUBIC
from .constants import MASKED
from .uses import Uses, backwards, elements_at, final_uses, onwards, other_operand

_MAX_EPSILON = 1.001e-3
_IN_GELU = (sqrt(2), sqrt(0.5), sqrt(2 / pi), GELU_CUBIC, 1.702)


def _value_of(variable: graph.VariableOp) -> float | None:
    runs = elements_at(variable, [range(1)], {}) if size_of(variable.type) == 1 else None
    return None if runs is None else float(runs[0][0])


def _scales_attention(use: Use) -> bool:
    """Whether the use scales queries, keys or scores, whose softmax then weighs values."""
    passed = graph.MulOp | graph.DivOp | graph.AddOp | graph.SelectOp | graph.MatmulOp
    later = onwards([use], lambda use: isinstance(use.operation, passed))
    softmaxes = [op.result for use in later if isinstance(op := use.operation, graph.SoftmaxOp)]
    dropped = graph.MulOp | graph.SelectOp
    weighing = onwards(final_uses(softmaxes), lambda use: isinstance(use.operation, dropped))
    return any(isinstance(use.operation, graph.MatmulOp) for use in weighing)


def _is_in_gelu(use: Use) -> bool:
    """Whether the use is a term or a factor of a product with `1 + erf(x)` or `1 + tanh(x)`."""
    products = onwards([use], lambda use: isinstance(use.operation, graph.MulOp))
    results = (u.operation.result for u in products if isinstance(u.operation, graph.MulOp))
    ops = {op for x in results for op in backwards(x, lambda op: isinstance(op, graph.MulOp))}
    return any(
        isinstance(origin_of(term).owner, graph.ErfOp | graph.TanhOp)
        for op in (use.operation, *ops)
        if isinstance(op, graph.AddOp)
        for term in op.operands
    )


def is_formula_constant(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a bound, a fill, an exponent, an epsilon or a well-known factor."""
    if (value := _value_of(variable)) is None:
        return False
    if not abs(value) < -MASKED or any(isclose(value, x, rel_tol=1e-3) for x in _IN_GELU):
        return True
    # Attention divides by the root of a head's width, or both queries and keys by the root of that.
    width = max(abs(value), 1 / abs(value)) if abs(value) > 1e-2 else 0
    is_root = 1 < width < 64 and any(
        isclose(width**n, round(width**n), rel_tol=2e-3) for n in (2, 4)
    )

    def is_fixed(use: Use) -> bool:
        op = use.operation
        if not isinstance(op, graph.BinaryOp):
            return isinstance(op, graph.SelectOp | graph.CompareOp)
        if isinstance(op, graph.PowOp):
            return use.index == 1 and (rank_of(variable.type) == 0 or value == 2)
        if isinstance(op, graph.AddOp) and 0 < value < _MAX_EPSILON:
            return True
        return (
            isinstance(op, graph.MinOp | graph.MaxOp)
            or not is_float(dtype_of(origin_of(other_operand(use))))
            or (value in (0.5, 1) and _is_in_gelu(use))
            or (is_root and _scales_attention(use))
        )

    return all(map(is_fixed, uses.of_variable(variable)))


def is_learned_scalar(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable would be pointless as a constant: a logarithm, or a shut gate."""
    if (value := _value_of(variable)) is None:
        return False
    own = [use.operation for use in uses.of_variable(variable)]
    if all(isinstance(op, graph.ExpOp | graph.SigmoidOp | graph.TanhOp) for op in own):
        return True
    return value == 0 and all(
        isinstance(op, graph.MulOp) and op.result in uses.of_layers for op in own
    )
