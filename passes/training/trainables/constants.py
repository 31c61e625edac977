"""Heuristics for the floats that an export stores as it stores weights, but that must not train.

Exporters lose names, so each test goes by how a variable is used, or by its first elements.
"""

from collections.abc import Callable, Iterable

import numpy as np
from xdsl.ir import Operation, SSAValue, Use

from ....dialects import graph
from ....dialects.types import dtype_of, rank_of, shape_of, size_of
from ....support.dtypes import FLOAT64, Array, is_float
from ...analysis.matching import origin_of
from .uses import Uses, elements_at, final_uses, other_operand

_LOOKAHEAD = 6
"""The most ops through which a test follows a variable."""

_MASKED = -1e4
"""The mildest fill that masks are known to use."""

_POSITIONS_SAMPLED = 6


def _results(uses: Iterable[Use], *kinds: type[Operation]) -> list[SSAValue]:
    return [use.operation.results[0] for use in uses if isinstance(use.operation, kinds)]


def _onwards(uses: Iterable[Use], passes: Callable[[Use], bool]) -> list[Use]:
    """The given uses, and those that follow through the ops for which `passes` holds."""
    found = front = list(uses)
    for _ in range(_LOOKAHEAD):
        front = list(final_uses({use.operation.results[0] for use in front if passes(use)}))
        found = found + front
    return found


def _is_scalar(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable has one element, and is no one-output layer's bias or PReLU's slope."""

    def is_parameter(use: Use) -> bool:
        op = use.operation
        if isinstance(op, graph.AddOp):
            layer = origin_of(other_operand(use)).owner
            if isinstance(layer, graph.ContractionOp):
                return shape_of(layer.result)[1 if isinstance(layer, graph.ConvOp) else -1] == 1
        if isinstance(op, graph.MulOp) and (select := op.result.get_user_of_unique_use()):
            return isinstance(select, graph.SelectOp) and other_operand(use) in select.operands
        return isinstance(op, graph.ContractionOp)

    if size_of(variable.type) != 1:
        return False
    return rank_of(variable.type) == 0 or not all(map(is_parameter, uses.of_variable(variable)))


def _is_deviation(value: SSAValue, uses: Uses) -> bool:
    """Whether the value is `sqrt(variance + epsilon)` of a stored variance."""
    root = origin_of(value).owner
    if not isinstance(root, graph.SqrtOp) or root.result in uses.of_data:
        return False
    total = origin_of(root.input).owner
    return isinstance(total, graph.AddOp) and 1 in map(size_of, total.operands)


def _divides_by_deviation(value: SSAValue, uses: Uses, depth: int = 2) -> bool:
    op = origin_of(value).owner
    if isinstance(op, graph.MulOp) and depth > 0:
        return any(_divides_by_deviation(factor, uses, depth - 1) for factor in op.operands)
    return isinstance(op, graph.DivOp) and _is_deviation(op.rhs, uses)


def _is_statistic(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is `mean` or `var` in any form of `(x - mean) / sqrt(var + epsilon)`."""

    def scaled(found: Iterable[Use]) -> list[SSAValue]:
        products = _results(found, graph.MulOp, graph.DivOp)
        return [product for product in products if _divides_by_deviation(product, uses)]

    def subtracted(found: Iterable[Use]) -> list[SSAValue]:
        return _results((use for use in found if use.index == 1), graph.SubOp)

    own = uses.of_variable(variable)
    roots = _results(final_uses(_results(own, graph.AddOp)), graph.SqrtOp)
    if scaled(final_uses(root for root in roots if _is_deviation(root, uses))):
        return True
    by_factor = [
        use
        for use in own
        if isinstance(use.operation, graph.MulOp)
        and _divides_by_deviation(other_operand(use), uses)
    ]
    return bool(scaled(final_uses(subtracted(own))) or subtracted(final_uses(scaled(by_factor))))


def _is_attention(value: SSAValue, uses: Uses) -> bool:
    """Whether the value is a product of two activations, give or take scales and masks."""
    front = {value}
    for _ in range(_LOOKAHEAD):
        ops = {origin_of(value).owner for value in front}
        if any(isinstance(op, graph.MatmulOp) and uses.of_data >= {op.lhs, op.rhs} for op in ops):
            return True
        front = {x for op in ops if isinstance(op, graph.ElementwiseOp) for x in op.operands}
    return False


def _is_mask(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a table by query and key that joins the scores of attention."""
    joins = (graph.AddOp, graph.SelectOp, graph.MinOp, graph.MaxOp)
    found = _onwards(uses.of_variable(variable), lambda use: isinstance(use.operation, joins))
    softmaxes = [use.operation for use in found if isinstance(use.operation, graph.SoftmaxOp)]
    return rank_of(variable.type) > 1 and any(_is_attention(op.input, uses) for op in softmaxes)


def _is_rotary(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a rotary embedding's table, or the frequencies behind one."""

    def scales_positions(use: Use) -> bool:
        op = use.operation
        if not isinstance(op, graph.MulOp) or other_operand(use) not in uses.of_data:
            return False
        if isinstance(origin_of(other_operand(use)).owner, graph.NormalizeOp | graph.DivOp):
            return False
        factor = op.operands[use.index]
        varies = sum(size > 1 for size in shape_of(factor)) > 1
        return varies and rank_of(op.result) > 3 and size_of(factor) < size_of(op.result)

    def keeps_table(use: Use) -> bool:
        op = use.operation
        is_lookup = isinstance(op, graph.GatherOp) and use.index == 0
        return is_lookup or (isinstance(op, graph.ConcatOp) and op.result not in uses.of_data)

    def makes_angles(use: Use) -> bool:
        if not isinstance(use.operation, graph.MulOp | graph.MatmulOp):
            return False
        of_positions = not is_float(dtype_of(origin_of(other_operand(use))))
        later = _onwards(
            final_uses(use.operation.results), lambda use: isinstance(use.operation, graph.ConcatOp)
        )
        return of_positions and bool(_results(later, graph.SinOp, graph.CosOp))

    own = uses.of_variable(variable)
    return any(map(scales_positions, _onwards(own, keeps_table))) or any(map(makes_angles, own))


def _is_sinusoidal(rows: Array) -> bool:
    """Whether each column is a sine or a cosine of the row's number, at a frequency of its own."""
    middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
    twice_cosine = (middle * neighbours).sum(0) / (middle * middle).sum(0)
    follows = np.allclose(neighbours, middle * twice_cosine, atol=1e-2 * abs(rows).max())
    starts = len(set(rows[0].tolist()) - {0}) <= 1
    bends = bool((twice_cosine < 1.9).any())
    return follows and starts and bends


def _content_reason(variable: graph.VariableOp, uses: Uses) -> str | None:
    """The kind of constant that the variable's first elements show it to be, if any."""
    axes = [size for size in shape_of(variable.type) if size > 1]
    own = uses.of_variable(variable)
    if not axes or any(isinstance(use.operation, graph.ContractionOp) for use in own):
        return None
    sampled = range(min(size_of(variable.type), _POSITIONS_SAMPLED * axes[-1]))
    if (runs := elements_at(variable, [sampled], {})) is None:
        return None
    rows = runs[0].astype(FLOAT64).reshape(-1, axes[-1])
    if (rows <= _MASKED).any() and ((rows <= _MASKED) | (rows == 0)).all():
        return MASK
    with np.errstate(all="ignore"):
        return POSITION_TABLE if len(rows) == _POSITIONS_SAMPLED and _is_sinusoidal(rows) else None


MASK = "a mask or a folded bias of attention"
POSITION_TABLE = "a folded position table"

_TESTS: dict[str, Callable[[graph.VariableOp, Uses], bool]] = {
    "a running statistic": _is_statistic,
    "a scalar constant": _is_scalar,
    MASK: _is_mask,
    POSITION_TABLE: _is_rotary,
}


def constant_kind(variable: graph.VariableOp, uses: Uses) -> str | None:
    """A description of the constant that the variable is, or None if it is a weight."""
    kinds = (kind for kind, test in _TESTS.items() if test(variable, uses))
    return next(kinds, None) or _content_reason(variable, uses)
