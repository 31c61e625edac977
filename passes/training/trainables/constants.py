"""Tests for the floats that an export stores as it stores weights, but that must not train.

Exporters lose names, so each test goes by how a variable is used, or by its first elements. None
looks at a size but a stored tensor's, as any other may follow the batch.
"""

from collections.abc import Iterable

import numpy as np
from xdsl.ir import Operation, SSAValue, Use

from ....dialects import graph
from ....dialects.types import dtype_of, rank_of, size_of
from ....support.dtypes import FLOAT64, Array, is_float, is_integer
from ...analysis.matching import origin_of
from .uses import Uses, backwards, elements_at, final_uses, long_axes, onwards, other_operand

MASKED = -1e4
"""The mildest fill that masks are known to use."""

_POSITIONS_SAMPLED = 6
_COLOURS = 3


def _results(uses: Iterable[Use], *kinds: type[Operation]) -> list[SSAValue]:
    return [use.operation.results[0] for use in uses if isinstance(use.operation, kinds)]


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


def is_statistic(variable: graph.VariableOp, uses: Uses) -> bool:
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


def is_quantization_scale(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable scales stored integers or their products, as `DequantizeLinear` does."""

    def is_quantized(op: Operation) -> bool:
        if isinstance(op, graph.ReadOp):
            # Integers of the variable's own size are more likely a mask that prunes it.
            is_narrow = dtype_of(op.result).itemsize <= 2
            is_larger = size_of(op.result) > size_of(variable.type)
            return is_integer(dtype_of(op.result)) and is_narrow and is_larger
        return isinstance(op, graph.ContractionOp) and is_integer(dtype_of(op.result))

    def scales_integers(use: Use) -> bool:
        if not isinstance(use.operation, graph.MulOp):
            return isinstance(use.operation, graph.HasQuantization) and use.index > 0
        passed = graph.SubOp | graph.GatherOp
        return any(
            map(is_quantized, backwards(other_operand(use), lambda x: isinstance(x, passed)))
        )

    # Dynamic quantisation first multiplies the scales of the weights and of the activations.
    own = uses.of_variable(variable)
    return any(map(scales_integers, [*own, *final_uses(_results(own, graph.MulOp))]))


def weighs_losses(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a vector that multiplies log-probabilities after the last layer."""

    def weighs(use: Use) -> bool:
        if not isinstance(op := use.operation, graph.MulOp) or op.result in uses.to_layers:
            return False
        passed = graph.ElementwiseOp | graph.GatherOp | graph.ReduceOp
        return any(
            isinstance(source, graph.CrossEntropyOp | graph.LogOp | graph.Log1pOp)
            or (isinstance(source, graph.SoftmaxOp) and bool(source.log))
            for source in backwards(other_operand(use), lambda op: isinstance(op, passed))
        )

    return len(long_axes(variable)) == 1 and any(map(weighs, uses.arrivals(variable, True)))


def normalizes_input(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is `mean` or `std` in `(x - mean) / std`, before the first layer.

    A factor counts after such a difference, and any factor or term for an image's three colours.
    """

    def is_linear(use: Use) -> bool:
        if isinstance(use.operation, graph.MulOp | graph.DivOp):
            return other_operand(use) not in uses.of_data
        return not isinstance(use.operation, graph.AbsOp | graph.PowOp)

    def normalizes(use: Use) -> bool:
        op = use.operation
        if not isinstance(op, graph.AddOp | graph.SubOp | graph.MulOp | graph.DivOp):
            return False
        if op.result in uses.of_layers or op.result not in uses.to_layers:
            return False
        if isinstance(op, graph.SubOp | graph.DivOp):
            return use.index == 1 and all(map(is_linear, final_uses(op.results)))
        if long_axes(variable) == [_COLOURS] and rank_of(op.result) > 3:
            return True
        before = origin_of(other_operand(use)).owner
        is_centered = isinstance(before, graph.SubOp) and before.rhs not in uses.of_data
        return isinstance(op, graph.MulOp) and is_centered

    arrivals = uses.arrivals(variable)
    return bool(arrivals) and all(map(normalizes, arrivals))


def _is_attention(value: SSAValue, uses: Uses) -> bool:
    """Whether the value is a product of two activations, give or take scales and masks."""
    ops = backwards(value, lambda op: isinstance(op, graph.ElementwiseOp))
    return any(isinstance(op, graph.MatmulOp) and uses.of_data >= {op.lhs, op.rhs} for op in ops)


def is_attention_bias(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a table by query and key that joins the scores of attention."""
    joins = (graph.AddOp, graph.SelectOp, graph.MinOp, graph.MaxOp)
    found = onwards(uses.of_variable(variable), lambda use: isinstance(use.operation, joins))
    softmaxes = [use.operation for use in found if isinstance(use.operation, graph.SoftmaxOp)]
    return rank_of(variable.type) > 1 and any(_is_attention(op.input, uses) for op in softmaxes)


def is_rotary(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a rotary embedding's table, or the frequencies behind one."""

    def scales_positions(use: Use) -> bool:
        op = use.operation
        if not isinstance(op, graph.MulOp) or other_operand(use) not in uses.of_data:
            return False
        if isinstance(origin_of(other_operand(use)).owner, graph.NormalizeOp | graph.DivOp):
            return False
        # A table has positions and features, and is the same for all rows and heads.
        return len(long_axes(variable)) == 2 and rank_of(op.result) > 3

    def keeps_table(use: Use) -> bool:
        op = use.operation
        is_lookup = isinstance(op, graph.GatherOp) and use.index == 0
        return is_lookup or (isinstance(op, graph.ConcatOp) and op.result not in uses.of_data)

    def makes_angles(use: Use) -> bool:
        if not isinstance(use.operation, graph.MulOp | graph.MatmulOp):
            return False
        of_positions = not is_float(dtype_of(origin_of(other_operand(use))))
        later = onwards(
            final_uses(use.operation.results), lambda use: isinstance(use.operation, graph.ConcatOp)
        )
        return of_positions and bool(_results(later, graph.SinOp, graph.CosOp))

    own = uses.of_variable(variable)
    return any(map(scales_positions, onwards(own, keeps_table))) or any(map(makes_angles, own))


def _first_rows(variable: graph.VariableOp, uses: Uses) -> Array | None:
    """The first rows of a variable that no contraction takes, if they are cheap to read."""
    axes, own = long_axes(variable), uses.of_variable(variable)
    if not axes or any(isinstance(use.operation, graph.ContractionOp) for use in own):
        return None
    sampled = range(min(size_of(variable.type), _POSITIONS_SAMPLED * axes[-1]))
    runs = elements_at(variable, [sampled], {})
    return None if runs is None else runs[0].astype(FLOAT64).reshape(-1, axes[-1])


def is_mask(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable starts with zeros and huge negative numbers, and nothing else."""
    if (rows := _first_rows(variable, uses)) is None:
        return False
    return bool((rows <= MASKED).any() and ((rows <= MASKED) | (rows == 0)).all())


def is_sinusoidal(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether each column is a sine or a cosine of the row's number, at a frequency of its own."""
    if (rows := _first_rows(variable, uses)) is None or len(rows) < _POSITIONS_SAMPLED:
        return False
    with np.errstate(all="ignore"):
        middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
        twice_cosine = (middle * neighbours).sum(0) / (middle * middle).sum(0)
        follows = np.allclose(neighbours, middle * twice_cosine, atol=1e-2 * abs(rows).max())
    starts = len(set(rows[0].tolist()) - {0}) <= 1
    return follows and starts and bool((twice_cosine < 1.9).any())
