"""The class axis of a classifier's output, and the logits behind it if it ends in softmax."""

from dataclasses import dataclass
from math import prod
from typing import Self

from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.graph.expr import Expr
from ...dialects.types import rank_of, shape_of
from ...support.conventions.training import CROSS_ENTROPY, DYNAMIC
from ...support.dims import Dim, Size, lower, upper
from ...support.dtypes import Shape
from ...support.errors import ModelError
from ..analysis.matching import origin_of, views_behind
from ..canonicalize.rows import spelled_softmax
from ..utils.rewriting import with_operands


def _softmax_of(value: SSAValue) -> tuple[SSAValue, int] | None:
    """The input and the axis of the softmax that the value is, or is the logarithm of."""
    op = value.owner
    if isinstance(op, graph.ExpOp) and isinstance(op.input.owner, graph.SoftmaxOp):
        op = op.input.owner if op.input.owner.log else op
    if isinstance(op, graph.SoftmaxOp):
        return op.input, op.row_axis
    found = spelled_softmax(op) if isinstance(op, graph.MulOp | graph.DivOp) else None
    return (found[0], found[1][0]) if found and len(found[1]) == 1 else None


def _axis_after(view: graph.ViewOp, axis: int) -> int | None:
    """The axis of a view's result that is the whole of this axis of its input."""
    old, new = shape_of(view.input), shape_of(view.result)
    if isinstance(view, graph.TransposeOp):
        axes = [view.inverse_perm[axis]]
    elif isinstance(view, graph.ReshapeOp):
        axes = [n for n in range(len(new)) if prod(new[:n]) == prod(old[:axis])]
    else:
        axes = [axis + len(new) - len(old)]
    return next((n for n in axes if new[n] == old[axis]), None)


def _softmax_axis(output: SSAValue) -> int | None:
    """The axis along which the output holds whole rows of a softmax."""
    softmax = _softmax_of(origin_of(output))
    axis = softmax[1] if softmax else None
    for view in views_behind(output):
        axis = None if axis is None else _axis_after(view, axis)
    return axis


def _fits(sizes: Shape, label_shape: Shape) -> bool:
    """Whether labels can have these sizes. An open size takes -1, and any number in its range."""

    def takes(size: Size, given: Size) -> bool:
        if not isinstance(size, Dim) or isinstance(given, Dim):
            return size == given
        return given == DYNAMIC or lower(size) <= given <= upper(size)

    return len(sizes) == len(label_shape) and all(map(takes, sizes, label_shape))


@dataclass(frozen=True)
class Classifier:
    """A model's output, and the axis of its classes."""

    output: SSAValue
    axis: int

    @classmethod
    def of(cls, output: SSAValue, label_shape: Shape) -> Self:
        """Chooses the axis of a final softmax, the last one or axis 1, in that order.

        `label_shape`, of one example's labels, rules out the axes that it does not fit. If it fits
        none, it is for the session to refuse the labels.
        """
        shape = shape_of(output)
        others = (_softmax_axis(output), len(shape) - 1, 1)
        axes = [n for n in others if n is not None and 0 < n < len(shape)] or range(len(shape))
        fitting = [n for n in axes if _fits(shape[1:n] + shape[n + 1 :], label_shape)]
        for axis in fitting or axes:
            if upper(shape[axis]) > 1:
                return cls(output, axis)
        raise ModelError(
            f"{CROSS_ENTROPY} needs two or more classes on the last axis of the first output, "
            f"which has shape {list(shape)}; use mse or l1"
        )

    def logits(self, emit: graph.Emitter) -> Expr:
        """The output as it would be without a final softmax, with its classes on the last axis."""
        logits, softmax = self.output, _softmax_of(origin_of(self.output))
        if softmax and _softmax_axis(self.output) == self.axis:
            logits = softmax[0]
            for view in views_behind(self.output):
                logits = emit(with_operands(view, [logits]))
        return Expr(logits, emit).move_axis(self.axis, rank_of(logits) - 1)

    @property
    def warning(self) -> str | None:
        """What may not be as the user means it."""
        shape, origin = shape_of(self.output), origin_of(self.output)
        if _softmax_axis(self.output) == self.axis:
            return None
        if _softmax_of(origin):
            return (
                f"the first output comes from a Softmax, but not from one along its axis "
                f"{self.axis}, where the classes are, so {CROSS_ENTROPY} takes it for logits; "
                "export the model without the Softmax"
            )
        if len(shape) > 2 and len(set(shape[1:])) == 1:
            return (
                f"the first output has shape {list(shape)}, so the labels fit classes on axis 1 "
                f"and on the last axis alike, and {CROSS_ENTROPY} takes the last; if that is "
                "wrong, end the model in a Transpose that moves the classes there"
            )
        return None
