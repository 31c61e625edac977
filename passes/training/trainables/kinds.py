"""The kind of each variable: by its stated role, else by a certain use, else by a guess."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue, Use

from ....dialects import graph
from ....dialects.graph.marks import CONSTANT_NODE, ROLE, StatedRole
from ....dialects.types import rank_of, shape_of, size_of
from ...analysis.matching import origin_of
from . import constants, scalars
from .uses import Uses, backwards, long_axes, other_operand


@dataclass(frozen=True)
class VariableKind:
    """What a variable is taken for, and so whether it trains by default."""

    description: str
    trains: bool = False
    is_guess: bool = False


WEIGHT = VariableKind("a weight", trains=True)
CONSTANT = VariableKind("a constant")
_STATISTIC = VariableKind("a running statistic")
_SCALE = VariableKind("a quantisation scale")

_BY_ROLE: dict[str, VariableKind] = {
    StatedRole.PARAMETER: VariableKind("a parameter", trains=True),
    StatedRole.BUFFER: VariableKind("a buffer"),
    StatedRole.CONSTANT: CONSTANT,
    StatedRole.CLASS_WEIGHTS: VariableKind("a loss's class weights"),
    StatedRole.QUANTIZATION: _SCALE,
}


def _is_normalized(value: SSAValue) -> bool:
    """Whether the value is a normalisation's result, give or take factors."""
    ops = backwards(value, lambda op: isinstance(op, graph.MulOp | graph.DivOp))
    return any(isinstance(op, graph.NormalizeOp | graph.SqrtOp | graph.PowOp) for op in ops)


def _is_layer_weight(variable: graph.VariableOp, uses: Uses) -> bool:
    """Whether the variable is a matrix, a kernel, an embedding, a bias, a norm's scale or a slope.

    One with a single element must be a slope, or belong to a layer with a single output.
    """
    axes = long_axes(variable)

    def keeps_layer(op: Operation) -> bool:
        if isinstance(op, graph.MulOp | graph.DivOp):
            return all(x in uses.of_data or size_of(origin_of(x)) == 1 for x in op.operands)
        return isinstance(op, graph.AddOp | graph.SubOp | graph.ReduceOp | graph.ScatterOp)

    def has_one_output(layer: Operation) -> bool:
        if isinstance(layer, graph.MatmulOp):
            sides = zip((layer.lhs, layer.rhs), shape_of(layer.result)[-2:], strict=False)
            return any(size == 1 and side not in uses.of_data for side, size in sides)
        return isinstance(layer, graph.ConvOp) and shape_of(layer.result)[1] == 1

    def is_weight(use: Use) -> bool:
        op = use.operation
        if isinstance(op, graph.GatherOp):
            return use.index == 0 and rank_of(variable.type) > 1
        if isinstance(op, graph.DivOp | graph.SubOp):
            # Batch normalisation has `scale / deviation` and `bias - mean * factor`.
            return bool(axes) and use.index == 0 and _is_normalized(op.rhs)
        if not isinstance(op, graph.AddOp | graph.MulOp):
            return isinstance(op, graph.ContractionOp)
        other = other_operand(use)
        if isinstance(op, graph.MulOp):
            select = op.result.get_user_of_unique_use()
            is_slope = isinstance(select, graph.SelectOp) and other in select.operands
            return is_slope or (bool(axes) and _is_normalized(op.result))
        sources = backwards(other, keeps_layer)
        if not axes:
            return any(map(has_one_output, sources))
        is_bias = len(axes) == 1 and any(isinstance(x, graph.ContractionOp) for x in sources)
        return is_bias or _is_normalized(other)

    if axes:
        return any(map(is_weight, uses.arrivals(variable)))
    return rank_of(variable.type) > 0 and all(map(is_weight, uses.of_variable(variable)))


_POSITION_TABLE = VariableKind("a folded position table", is_guess=True)

_BY_USE: list[tuple[Callable[[graph.VariableOp, Uses], bool], VariableKind]] = [
    (constants.is_statistic, _STATISTIC),
    (constants.is_mask, VariableKind("a mask")),
    (
        constants.is_attention_bias,
        VariableKind("a mask or a folded bias of attention", is_guess=True),
    ),
    (constants.is_rotary, _POSITION_TABLE),
    (constants.is_sinusoidal, _POSITION_TABLE),
    (constants.is_quantization_scale, _SCALE),
    (_is_layer_weight, WEIGHT),
    (scalars.is_learned_scalar, VariableKind("a learned scalar", trains=True, is_guess=True)),
    (scalars.is_formula_constant, CONSTANT),
    (lambda variable, _: not long_axes(variable), VariableKind("a scalar constant", is_guess=True)),
    (constants.weighs_losses, VariableKind("a loss's class weights", is_guess=True)),
    (constants.normalizes_input, VariableKind("an input's mean or deviation", is_guess=True)),
]
"""The tests and the kinds that they show, of which the first to hold decides."""


def kind_by_use(variable: graph.VariableOp, uses: Uses) -> VariableKind:
    """The kind of a float variable, whatever its marks say."""
    kinds = (kind for test, kind in _BY_USE if test(variable, uses))
    return next(kinds, VariableKind("a weight", trains=True, is_guess=True))


def kind_of(
    variable: graph.VariableOp, by_use: VariableKind, uses: Uses, has_initializers: bool
) -> VariableKind:
    """The kind of an imported float variable, by its marks first.

    `has_initializers` says that the model keeps its weights outside `Constant` nodes.
    """
    kind = by_use
    if isinstance(role := variable.attributes.get(ROLE), StringAttr):
        kind = _BY_ROLE[role.data]
    # The optimiser merges equal tensors, such as a new layer's scale and its variance.
    if kind.trains and by_use == _STATISTIC and len(uses.of_variable(variable)) > 1:
        return VariableKind("a parameter merged with a running statistic", is_guess=True)
    if CONSTANT_NODE in variable.attributes and has_initializers:
        is_in_layer = kind == WEIGHT and bool(long_axes(variable))
        return VariableKind("a constant of a layer", is_guess=True) if is_in_layer else CONSTANT
    return kind
