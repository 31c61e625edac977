"""The interface of gradient rules: the site that each is given, and what it may return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from ....dialects.exchange.collectives import AllReduceOp
from ....dialects.graph import TensorOp
from ....dialects.graph.expr import Expr
from ....dialects.types import shape_of
from ....support.dims import Span
from ....support.dtypes import Shape


@dataclass(frozen=True)
class Site:
    """The operand that a gradient rule is applied to, with its op and the result's gradient.

    The `Expr`s that it gives have 16-bit floats widened, as all gradients do.
    """

    op: TensorOp | AllReduceOp
    position: int
    g: Expr
    """The gradient of the op's result."""

    def operand(self, position: int) -> Expr:
        return Expr(self.op.operands[position], self.g.emit).widen()

    @property
    def x(self) -> Expr:
        """The operand whose gradient is wanted."""
        return self.operand(self.position)

    @property
    def other(self) -> Expr:
        """The other operand of a binary op."""
        return self.operand(1 - self.position)

    @property
    def y(self) -> Expr:
        """The op's result."""
        return Expr(self.op.result, self.g.emit).widen()

    @property
    def shape(self) -> Shape:
        return shape_of(self.op.operands[self.position])


@dataclass(frozen=True)
class Sliced:
    """A gradient that is zero outside a slice."""

    part: SSAValue
    ranges: Sequence[Span]


@dataclass(frozen=True)
class Scattered:
    """A gradient that is zero but for what a scatter adds."""

    updates: SSAValue
    indices: Sequence[SSAValue]
    axis: int


Contribution = Expr | Sliced | Scattered
"""A part of an operand's gradient. A tensor is still to be summed over any broadcast axes."""

GradientRule = Callable[[Any, Site], Contribution]
"""A vector-Jacobian product: from an op and a site to that operand's contribution."""
