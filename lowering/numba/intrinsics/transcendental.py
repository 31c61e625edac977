"""The `math` ops. The common ones are polynomials on f32 vectors, and the rest call libm.

Coefficients are minimax fits of the relative error, lowest power first.
"""

import math
from collections.abc import Callable, Sequence

from .arithmetic import define_elementwise
from .vectors import Vector, call

# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2.
_EXP = (0.499999934, 0.166665205, 0.0416683899, 0.0083687357, 0.00138145598)

# (2 ** r - 1) / r for |r| <= 1 / 2.
_EXP2 = (0.693146978, 0.240222421, 0.0555073374, 0.00967151264, 0.00132647271)

# (erfc(x) ** (-1 / 8) - 1) / x, up to where erf rounds to 1.
_ERF_LIMIT = 4.0
_ERF = (
    *(0.141047403, 0.089523837, 0.0245497376, 0.00333858025, 0.00140589324),
    *(0.000174402463, 8.51572477e-05, -1.95085322e-05, 6.60699834e-06),
)

# x * P(x^2) / Q(x^2), up to where the function rounds to 1.
_TANH_LIMIT = 9.0
_TANH_P = (1.0, 0.133810266, 0.00349558923, 2.06090996e-05, 1.33546835e-08)
_TANH_Q = (1.0, 0.467143422, 0.0258769864, 0.000328563659, 7.77656775e-07)

# The high part has few enough bits that its product with an exponent is exact.
_LOG_2_HIGH = 355 / 512
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_MANTISSA_BITS = 23
_SMALLEST_NORMAL = 2.0**-126
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
"""The addend that leaves a small number's nearest integer in the low bits."""


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _clamp(x: Vector, low: float, high: float) -> Vector:
    """`x` limited to `[low, high]`. NaN stays as it is."""
    x = x.unless(x.compare("<", low), low)
    return x.unless(x.compare(">", high), high)


def _exp(x: Vector) -> Vector:
    """`exp(x)` by range reduction and a polynomial. Results below 2.5e-38 are flushed to zero."""
    lowest, clamped = -86.6, _clamp(x, -86.6, 89.0)
    rounded = clamped.multiply_add(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = n.multiply_add(-_LOG_2_LOW, n.multiply_add(-_LOG_2_HIGH, clamped))
    twice = _polynomial(r, [2 * coefficient for coefficient in (1, 1, *_EXP)])
    # 2 ** (n - 1), since 2 ** 128 does not exist although results just below it do.
    half_scale = (rounded.convert("bitcast", "i32") + 126).apply("shl", _MANTISSA_BITS)
    return (twice * half_scale.convert("bitcast", "f32")).unless(x.compare("<", lowest), 0)


def _decay(x: Vector) -> Vector:
    """`exp(x)` for a softmax's `x <= 0`, in two thirds of the instructions.

    The error is under 2e-7 of 1, and grows in relative terms as the result vanishes.
    """
    clamped = x.unless(x.compare("<", -88.0), -88.0)
    # The low bits are then the exponent of 2 ** n, which at the clamp is that of zero.
    rounded = clamped.multiply_add(1 / math.log(2), _ROUNDER + 127)
    r = clamped.multiply_add(1 / math.log(2), x.like(_ROUNDER + 127) - rounded)
    scale = rounded.convert("bitcast", "i32").apply("shl", _MANTISSA_BITS)
    return _polynomial(r, (1, *_EXP2)) * scale.convert("bitcast", "f32")


def _log(x: Vector) -> Vector:
    is_denormal = x.compare("<", _SMALLEST_NORMAL)
    bits = x.unless(is_denormal, x * 2.0**_MANTISSA_BITS).convert("bitcast", "i32")
    # x = m * 2 ** n, with m within a factor of sqrt(2) of 1.
    exponent = (bits - bits.like(0x3F3504F3)).apply("ashr", _MANTISSA_BITS)
    m = (bits - exponent.apply("shl", _MANTISSA_BITS)).convert("bitcast", "f32")
    n = exponent.unless(is_denormal, exponent - _MANTISSA_BITS).convert("sitofp", "f32")
    s = (m - 1) / (m + 1)
    twice_atanh = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    result = n.multiply_add(_LOG_2_HIGH, n.multiply_add(_LOG_2_LOW, twice_atanh))
    result = result.unless(x.compare("==", 0), -math.inf).unless(x.compare("<", 0), math.nan)
    return x.unless(x.compare("<", math.inf), result)


def _erf(x: Vector) -> Vector:
    """`erf(x)` from the odds erf / erfc, which keeps the last bits near 1 that GELU magnifies."""
    size = x.call("fabs")
    size = size.unless(size.compare(">", _ERF_LIMIT), _ERF_LIMIT)
    odds = size * _polynomial(size, _ERF)
    for _ in range(3):
        odds = odds * (odds + 2)  # Squares 1 + odds.
    return (odds / (odds + 1)).call("copysign", x)


def _tanh(x: Vector) -> Vector:
    square = x * x
    # Past the limit the quotient may be anything, but the result is exactly 1 or -1.
    result = _clamp(x * _polynomial(square, _TANH_P) / _polynomial(square, _TANH_Q), -1, 1)
    return result.unless(square.compare(">=", _TANH_LIMIT**2), x.like(1).call("copysign", x))


def _function(name: str, on_f32: Callable[[Vector], Vector] | None = None) -> Callable[..., Vector]:
    """A math function: `on_f32` where that applies, and otherwise libm's, lane by lane."""

    def evaluate(x: Vector, *others: Vector) -> Vector:
        if on_f32 is not None and x.element == "f32":
            return on_f32(x)
        result, symbol = x, f"{name}f" if x.element == "f32" else name
        for lane in range(x.lanes):
            scalars = [operand.lane(lane) for operand in (x, *others)]
            result = result.with_lane(lane, call(x.builder, symbol, scalars[0].type, *scalars))
        return result

    return evaluate


define_elementwise(
    {
        "exp": _function("exp", _exp),
        "decay": _function("exp", _decay),
        "log": _function("log", _log),
        "erf": _function("erf", _erf),
        "tanh": _function("tanh", _tanh),
        "powf": _function("pow"),
        **{name: _function(name) for name in ("atan2", "cos", "expm1", "log1p", "sin")},
    }
)
