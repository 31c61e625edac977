"""Arithmetic, logic, conversions and activations."""

from collections.abc import Callable
from functools import reduce
from math import inf, log

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ....support.dims import Size, is_static, surely
from ....support.dtypes import BOOL, FLOAT64, INT64, is_float
from ..building import sub_byte
from ..building.importer import Unknown
from ..building.value import OnnxValue
from ..files.weights import model_type
from ..node import Node
from ..rules import rule

_SAME: dict[str, Callable[..., graph.TensorOp]] = {
    "Abs": graph.AbsOp,
    "Add": graph.AddOp,
    "And": graph.AndOp,
    "BitwiseAnd": graph.AndOp,
    "BitwiseNot": graph.NotOp,
    "BitwiseOr": graph.OrOp,
    "BitwiseXor": graph.XorOp,
    "Ceil": graph.CeilOp,
    "Cos": graph.CosOp,
    "Div": graph.DivOp,
    "Erf": graph.ErfOp,
    "Exp": graph.ExpOp,
    "Expm1": graph.Expm1Op,
    "Floor": graph.FloorOp,
    "Log": graph.LogOp,
    "Log1p": graph.Log1pOp,
    "Mul": graph.MulOp,
    "Neg": graph.NegOp,
    "Not": graph.NotOp,
    "Or": graph.OrOp,
    "Relu": graph.ReluOp,
    "Round": graph.RoundOp,
    "Sigmoid": graph.SigmoidOp,
    "Sin": graph.SinOp,
    "Sqrt": graph.SqrtOp,
    "Sub": graph.SubOp,
    "Tanh": graph.TanhOp,
    "Where": graph.SelectOp,
    "Xor": graph.XorOp,
}

_FOLDED: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Equal": Expr.eq,
    "Greater": Expr.__gt__,
    "GreaterOrEqual": Expr.__ge__,
    "Less": Expr.__lt__,
    "LessOrEqual": Expr.__le__,
    "Max": Expr.maximum,
    "Min": Expr.minimum,
    "Sum": Expr.__add__,
}


@rule(*_SAME)
def same(node: Node, first: Expr, *others: Expr) -> Expr:
    return first.apply(_SAME[node.proto.op_type], *others)


@rule(*_FOLDED)
def folded(node: Node, *inputs: Expr) -> Expr:
    return reduce(_FOLDED[node.proto.op_type], inputs)


def _asinh(x: Expr) -> Expr:
    # Far from zero the square would overflow, and the 1 beside it no longer counts.
    size = x.where(x >= 0, -x)
    near = size.minimum(1e9)
    near = (near + near * near / (1 + (1 + near * near).sqrt())).apply(graph.Log1pOp)
    y = near.where(size < 1e9, size.maximum(1).apply(graph.LogOp) + log(2))
    return y.where(x >= 0, -y)


def root(powers: Expr, p: int) -> Expr:
    """`powers ** (1 / p)`, which ends a p-norm.

    Its gradient at 0 is 0, as in PyTorch, and not NaN.
    """
    is_zero = powers.eq(0)
    safe = powers.unless(is_zero, 1)
    return (safe.sqrt() if p == 2 else safe ** (1 / p)).unless(is_zero)


def softplus(x: Expr) -> Expr:
    # From 40 on the result is x to the last bit.
    return x.where(x >= 40, x.minimum(40).apply(graph.ExpOp).apply(graph.Log1pOp))


def _leg(x: Expr) -> Expr:
    """`sqrt(1 - x * x)`, without cancellation near 1."""
    return ((1 - x) * (1 + x)).sqrt()


_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "Acos": lambda x: _leg(x).apply(graph.Atan2Op, x),
    "Acosh": lambda x: _asinh((x - 1).sqrt() * (x + 1).sqrt()),
    "Asin": lambda x: x.apply(graph.Atan2Op, _leg(x)),
    "Asinh": _asinh,
    "Atan": lambda x: x.apply(graph.Atan2Op, 1),
    "Atanh": lambda x: (x.apply(graph.Log1pOp) - (-x).apply(graph.Log1pOp)) * 0.5,
    "Cosh": lambda x: (x.apply(graph.ExpOp) + (-x).apply(graph.ExpOp)) * 0.5,
    "HardSwish": lambda x: x * (x * (1 / 6) + 0.5).clip(0, 1),
    "Reciprocal": lambda x: 1 / x,
    "Sinh": lambda x: (x.apply(graph.Expm1Op) - (-x).apply(graph.Expm1Op)) * 0.5,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tan": lambda x: x.apply(graph.SinOp) / x.apply(graph.CosOp),
}


@rule(*_FORMULAS)
def formula(node: Node, x: Expr) -> Expr:
    return _FORMULAS[node.proto.op_type](x.widen()).cast(x.dtype)


@rule("Identity")
def identity(_node: Node, x: OnnxValue) -> OnnxValue:
    return x


@rule("Cast")
def cast(node: Node, x: Expr) -> Expr:
    return sub_byte.cast(x, model_type(node.integer("to")))


@rule("CastLike")
def cast_like(_node: Node, x: Expr, target: Expr) -> Expr:
    return sub_byte.cast(x, sub_byte.element_of(target))


@rule("Mean")
def mean(_node: Node, *inputs: Expr) -> Expr:
    return reduce(Expr.__add__, inputs) / len(inputs)


@rule("Pow")
def power(_node: Node, x: Expr, y: Expr) -> Expr:
    if x.dtype == y.dtype:
        return x**y
    base = x.cast(FLOAT64) if is_float(y.dtype) and not is_float(x.dtype) else x.widen()
    return (base ** y.cast(base.dtype)).cast(x.dtype)


def floor_mod(a: Expr, b: "Expr | Size") -> Expr:
    """The remainder with the sign of `b`."""
    b = a.like(b)
    rest = a.rem(b)
    rest = (rest + b).where(rest.ne(0) & (rest < 0).ne(b < 0), rest)
    # A float's zero has a sign too.
    return (-abs(rest)).where(b < 0, abs(rest)) if is_float(a.dtype) else rest


def _mod_of_sizes(node: Node, a: Expr, b: Expr) -> Expr | None:
    """The remainder of an open size as a size, which unlike `floor_mod` asks for no sign."""
    if a.size != 1 or b.size != 1 or a.dtype != INT64 or b.dtype != INT64:
        return None
    known = [node.importer.evaluate_sizes(x) for x in (a, b)]
    sizes = [x.item() for x in known if not isinstance(x, Unknown)]
    if len(sizes) < 2 or is_static(sizes) or not surely(1, sizes[1]):
        return None
    return node.constant(sizes[0] % sizes[1], INT64, [1] * max(a.rank, b.rank))


@rule("Mod")
def mod(node: Node, a: Expr, b: Expr) -> Expr:
    if node.flag("fmod"):
        return a.rem(b)
    return _mod_of_sizes(node, a, b) or floor_mod(a, b)


@rule("BitShift")
def bit_shift(node: Node, x: Expr, y: Expr) -> Expr:
    kinds = {"LEFT": graph.ShiftLeftOp, "RIGHT": graph.ShiftRightOp}
    return x.apply(node.choice("direction", kinds), y)


@rule("Sign")
def sign(_node: Node, x: Expr) -> Expr:
    return ((x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)).where(x.eq(x), x)


@rule("IsNaN")
def is_nan(_node: Node, x: Expr) -> Expr:
    return x.ne(x)


@rule("IsInf")
def is_inf(node: Node, x: Expr) -> Expr:
    ends = {"detect_negative": -inf, "detect_positive": inf}
    tests = [x.eq(end) for name, end in ends.items() if node.flag(name)]
    return reduce(Expr.__or__, tests) if tests else node.constant(False, BOOL, x.shape)


@rule("Clip")
def clip(node: Node, x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    if node.version < 11:
        low, high = x.like(node.real("min")), x.like(node.real("max"))
    low, high = low and low.reshape(), high and high.reshape()
    if node.importer.mode == "training":
        # As in PyTorch, a value on a bound keeps all its gradient, which a maximum would share.
        x = x.unless(x < low, low) if low else x
        return x.unless(x > high, high) if high else x
    x = x.maximum(low) if low else x
    return x.minimum(high) if high else x


@rule("Gelu")
def gelu(node: Node, x: Expr) -> Expr:
    return x.apply(node.choice("approximate", {"none": graph.GeluOp, "tanh": graph.GeluTanhOp}))


@rule("PRelu")
def leaky(_node: Node, x: Expr, slope: Expr | float) -> Expr:
    return x.where(x > 0, x * slope)


@rule("LeakyRelu")
def leaky_relu(node: Node, x: Expr) -> Expr:
    return leaky(node, x, node.real("alpha"))


@rule("HardSigmoid")
def hard_sigmoid(node: Node, x: Expr) -> Expr:
    return (x * node.real("alpha") + node.real("beta")).clip(0, 1)


def exponential_linear(x: Expr, alpha: float) -> Expr:
    # A minimum would share the gradient at 0 with its constant.
    is_positive = x > 0
    return x.where(is_positive, x.unless(is_positive).apply(graph.Expm1Op).scaled(alpha))


@rule("Shrink")
def shrink(node: Node, x: Expr) -> Expr:
    # The op's function body would round the threshold and the bias of integers.
    wide = x.widen() if is_float(x.dtype) else x.cast(FLOAT64)
    bias, threshold = node.real("bias"), node.real("lambd")
    return (
        (wide + bias).where(wide < -threshold, (wide - bias).where(wide > threshold)).cast(x.dtype)
    )


@rule("Elu", "Selu")
def elu(node: Node, x: Expr) -> Expr:
    return exponential_linear(x, node.real("alpha")).scaled(node.real("gamma", 1))
