"""Ops that work element by element. Their operands broadcast."""

from collections.abc import Callable

from numpy.typing import DTypeLike

from ....dialects import graph
from ....dialects.graph import Predicate
from ....support.dtypes import BOOL, is_float
from ..arguments import array_of
from ..blame import blamed, blaming
from ..tensor import (
    Kind,
    Tensor,
    TensorLike,
    apply,
    apply_in_place,
    comparison,
    copy_into,
    emitted,
    first_tensor,
    tensor_like,
    value_of,
    values_of,
)


def _describe(op: Callable[..., Tensor], name: str, doc: str | None) -> None:
    """Gives a generated op the name and the docstring that `help` shows."""
    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"{doc} The result overwrites the first operand." if name.endswith("_") else doc


def _unary(name: str, kind: Kind) -> Callable[[Tensor], Tensor]:
    def op(x: Tensor) -> Tensor:
        with blaming(name):
            return (apply_in_place if name.endswith("_") else apply)(kind, x)

    _describe(op, name, kind.__doc__)
    return op


def _binary(name: str, kind: Kind, doc: str = "") -> Callable[[TensorLike, TensorLike], Tensor]:
    def op(a: TensorLike, b: TensorLike) -> Tensor:
        with blaming(name):
            if name.endswith("_"):
                return apply_in_place(kind, first_tensor(a), b)
            return apply(kind, a, b)

    _describe(op, name, doc or kind.__doc__)
    return op


neg, neg_ = _unary("neg", graph.NegOp), _unary("neg_", graph.NegOp)
abs, abs_ = _unary("abs", graph.AbsOp), _unary("abs_", graph.AbsOp)
relu, relu_ = _unary("relu", graph.ReluOp), _unary("relu_", graph.ReluOp)
gelu, gelu_ = _unary("gelu", graph.GeluOp), _unary("gelu_", graph.GeluOp)
sigmoid, sigmoid_ = _unary("sigmoid", graph.SigmoidOp), _unary("sigmoid_", graph.SigmoidOp)
tanh, tanh_ = _unary("tanh", graph.TanhOp), _unary("tanh_", graph.TanhOp)
exp, exp_ = _unary("exp", graph.ExpOp), _unary("exp_", graph.ExpOp)
log, log_ = _unary("log", graph.LogOp), _unary("log_", graph.LogOp)
sqrt, sqrt_ = _unary("sqrt", graph.SqrtOp), _unary("sqrt_", graph.SqrtOp)
sin, cos = _unary("sin", graph.SinOp), _unary("cos", graph.CosOp)

add, add_ = _binary("add", graph.AddOp), _binary("add_", graph.AddOp)
sub, sub_ = _binary("sub", graph.SubOp), _binary("sub_", graph.SubOp)
mul, mul_ = _binary("mul", graph.MulOp), _binary("mul_", graph.MulOp)
div, div_ = _binary("div", graph.DivOp), _binary("div_", graph.DivOp)
pow = _binary("pow", graph.PowOp)
maximum, minimum = _binary("maximum", graph.MaxOp), _binary("minimum", graph.MinOp)
equal = _binary("equal", comparison(Predicate.EQ), "`a == b`, as booleans.")
less = _binary("less", comparison(Predicate.LT), "`a < b`, as booleans.")
greater = _binary("greater", comparison(Predicate.GT), "`a > b`, as booleans.")

negative, subtract, multiply, divide, power = neg, sub, mul, div, pow


@blamed
def copy(x: Tensor) -> Tensor:
    """A new tensor with what `x` holds now, which later writes to `x` do not reach."""
    return first_tensor(x).astype(x.dtype)


@blamed
def copy_(destination: Tensor, source: TensorLike) -> Tensor:
    """Writes the source, which broadcasts, over the destination, and returns the destination."""
    return copy_into(destination, source)


@blamed
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of `x` with another element type, or the same.

    Floats round towards zero to integers.
    """
    return first_tensor(x).astype(dtype)


@blamed
def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """`a` where the condition holds, and `b` elsewhere."""
    mask = tensor_like(condition, first_tensor(condition, a, b), BOOL)
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        dtypes = array_of(a).dtype, array_of(b).dtype
        a = tensor_like(a, mask, max(dtypes, key=lambda dtype: (is_float(dtype), dtype.itemsize)))
    trace, values = values_of(a, b)
    return emitted(trace, graph.SelectOp(value_of(mask), *values))
