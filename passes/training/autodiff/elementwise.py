"""The derivatives of elementwise ops. Where one is undefined, the value is PyTorch's."""

from collections.abc import Callable
from math import pi, sqrt

from xdsl.ir import Operation

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ...utils.scalar_forms import GELU_CUBIC
from .site import Site


def _abs(s: Site) -> Expr:
    return s.g.where(s.x > 0, (-s.g).where(s.x < 0))


def _gelu(s: Site) -> Expr:
    x = s.x
    below = ((x * sqrt(0.5)).apply(graph.ErfOp) + 1) * 0.5
    density = (x * x * -0.5).exp() * (1 / sqrt(2 * pi))
    return s.g * (below + x * density)


def _gelu_tanh(s: Site) -> Expr:
    # The op is x * sigmoid(u), where u is a cubic in x.
    x, slope = s.x, 2 * sqrt(2 / pi)
    square = x * x
    gate = (x * (square * (slope * GELU_CUBIC) + slope)).apply(graph.SigmoidOp)
    return s.g * (gate + x * gate * (1 - gate) * (square * (3 * slope * GELU_CUBIC) + slope))


def _div(s: Site) -> Expr:
    b = s.operand(1)
    return s.g / b if s.position == 0 else -(s.g / b) * (s.other / b)


def _rem(s: Site) -> Expr:
    return s.g if s.position == 0 else s.g * ((s.y - s.other) / s.x).apply(graph.RoundOp)


def _pow(s: Site) -> Expr:
    a, b = s.operand(0), s.operand(1)
    if s.position == 1:
        return (s.g * s.y * a.apply(graph.LogOp)).unless(a.eq(0))
    exponent = s.op.operands[1].owner
    if isinstance(exponent, graph.ConstantOp) and exponent.value.is_splat:
        power = float(exponent.value.elements[0])
        return s.g * power * (a if power in (0, 2) else a ** (power - 1))
    return (s.g * b * a ** (b - 1)).unless(b.eq(0))


def _atan2(s: Site) -> Expr:
    x, other = s.x, s.other
    return s.g * (other if s.position == 0 else -other) / (x * x + other * other)


def _extremum(s: Site, loses: Expr) -> Expr:
    """The derivative of `max` or `min`. Equal operands share the gradient."""
    return s.g.unless(loses).unless(s.x.eq(s.other), s.g * 0.5)


def _select(s: Site) -> Expr:
    return s.g.where(s.operand(0)) if s.position == 1 else s.g.unless(s.operand(0))


DERIVATIVES: dict[type[Operation], Callable[[Site], Expr]] = {
    graph.NegOp: lambda s: -s.g,
    graph.AbsOp: _abs,
    # It reads the output, so that the input need not be kept.
    graph.ReluOp: lambda s: s.g.where(s.y > 0),
    graph.ExpOp: lambda s: s.g * s.y,
    graph.Expm1Op: lambda s: s.g * (s.y + 1),
    graph.LogOp: lambda s: s.g / s.x,
    graph.Log1pOp: lambda s: s.g / (s.x + 1),
    graph.SqrtOp: lambda s: s.g / (s.y * 2),
    graph.SinOp: lambda s: s.g * s.x.apply(graph.CosOp),
    graph.CosOp: lambda s: -s.g * s.x.apply(graph.SinOp),
    graph.TanhOp: lambda s: s.g * (1 - s.y * s.y),
    graph.ErfOp: lambda s: s.g * (-(s.x * s.x)).exp() * (2 / sqrt(pi)),
    graph.SigmoidOp: lambda s: s.g * s.y * (1 - s.y),
    graph.GeluOp: _gelu,
    graph.GeluTanhOp: _gelu_tanh,
    graph.AddOp: lambda s: s.g,
    graph.SubOp: lambda s: s.g if s.position == 0 else -s.g,
    graph.MulOp: lambda s: s.g * s.other,
    graph.DivOp: _div,
    graph.RemOp: _rem,
    graph.PowOp: _pow,
    graph.Atan2Op: _atan2,
    graph.MaxOp: lambda s: _extremum(s, s.x < s.other),
    graph.MinOp: lambda s: _extremum(s, s.x > s.other),
    graph.SelectOp: _select,
    graph.CastOp: lambda s: s.g,
}
