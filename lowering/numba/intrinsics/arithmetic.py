"""The `arith` ops on vectors, under their own names. None traps, and none gives poison."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from .vectors import (
    WORD,
    Vector,
    VectorType,
    bits_of,
    define,
    first_operand,
    in_registers,
    intrinsic,
    parse_vector,
)

_F16_INFINITY = 0x7C00
_F16_SHIFT, _F16_REBIAS = 23 - 10, (127 - 15) << 23
"""The differences of f32 from f16: in the bits of the mantissa, and in the bias of the exponent."""


def widen(vector: Vector) -> Vector:
    """The vector as registers hold it, with 16-bit floats extended to f32."""
    if vector.element == "bf16":
        return vector.convert("zext", "i32").apply("shl", 16).convert("bitcast", "f32")
    if vector.element == "f16":
        if not vector.builder.module.target.converts_f16:
            return _f16_to_f32(vector)
        halves = vector.builder.bitcast(vector.value, ir.VectorType(ir.HalfType(), vector.lanes))
        return Vector(vector.builder, halves, "f16").convert("fpext", "f32")
    return Vector(vector.builder, vector.value, in_registers(vector.element))


def narrow(vector: Vector, element: str) -> Vector:
    """Rounds floats to a narrower type, to nearest and ties to even."""
    builder, single = vector.builder, vector.convert("fptrunc", "f32")
    if element == "f16":
        if not builder.module.target.converts_f16:
            return _f32_to_f16(single)
        halves = builder.fptrunc(single.value, ir.VectorType(ir.HalfType(), vector.lanes))
        return Vector(builder, halves, "f16").convert("bitcast", "f16")
    if element == "bf16":
        bits = single.convert("bitcast", "i32")
        rounded = (bits + 0x7FFF + bits.apply("lshr", 16).apply("and_", 1)).apply("lshr", 16)
        return rounded.unless(single.compare("!=", single), 0x7FC0).convert("trunc", "bf16")
    return single


def _f16_to_f32(vector: Vector) -> Vector:
    """The conversion by integer arithmetic. LLVM's calls a library, once for each lane."""
    bits = vector.convert("zext", "i32")
    size = bits.apply("and_", 0x7FFF)
    moved = size.apply("shl", _F16_SHIFT)
    subnormal = (size.convert("sitofp", "f32") * 2.0**-24).convert("bitcast", "i32")
    wide = (moved + _F16_REBIAS).unless(size.compare("<", 0x400), subnormal)
    wide = wide.unless(size.compare(">=", _F16_INFINITY), moved.apply("or_", 0x7F800000))
    return wide.apply("or_", (bits - size).apply("shl", 16)).convert("bitcast", "f32")


def _f32_to_f16(vector: Vector) -> Vector:
    """The inverse of `_f16_to_f32`, which rounds to nearest and ties to even."""
    size = vector.call("fabs")
    bits = size.convert("bitcast", "i32")
    just_below_half = bits.apply("lshr", _F16_SHIFT).apply("and_", 1) + 0xFFF
    normal = (bits - _F16_REBIAS + just_below_half).apply("lshr", _F16_SHIFT)
    # The last bit of 0.5 is worth 2 ** -24, as that of a subnormal f16 is.
    subnormal = (size + 0.5).convert("bitcast", "i32").apply("and_", 0xFFFF)
    half = normal.call("smin", _F16_INFINITY).unless(size.compare("<", 2.0**-14), subnormal)
    sign = vector.convert("bitcast", "i32").apply("lshr", 16).apply("and_", 0x8000)
    return half.unless(size.compare("!=", size), 0x7E00).apply("or_", sign).convert("trunc", "f16")


def _extreme(operator: str) -> Callable[[Vector, Vector], Vector]:
    def choose(a: Vector, b: Vector) -> Vector:
        return a.unless(a.compare(operator, b), b).unless(b.compare("!=", b), b)

    return choose


def _division(instruction: str) -> Callable[[Vector, Vector], Vector]:
    """An integer division that never traps: `x / 0` is 0, and the one overflow wraps around."""

    def divide(a: Vector, b: Vector) -> Vector:
        by_zero, by_minus_one = b.compare("==", 0), b.compare("==", -1)
        if instruction.startswith("u"):
            return a.apply(instruction, b.unless(by_zero, 1)).unless(by_zero, 0)
        result = a.apply(instruction, b.unless(by_zero.apply("or_", by_minus_one), 1))
        negated = a.like(0) - a if instruction == "sdiv" else 0
        return result.unless(by_minus_one, negated).unless(by_zero, 0)

    return divide


def _shift(instruction: str) -> Callable[[Vector, Vector], Vector]:
    def shift(a: Vector, b: Vector) -> Vector:
        last = bits_of(a.element) - 1
        too_far = b.compare(">", last, signed=False)
        result = a.apply(instruction, b.unless(too_far, last))
        return result if instruction == "ashr" else result.unless(too_far, 0)

    return shift


def _integer_power(base: Vector, exponent: Vector) -> Vector:
    result, is_negative = base.like(1), exponent.compare("<", 0)
    vanishes = is_negative.apply("and_", _absolute(base).compare("!=", 1))
    for bit in range(bits_of(base.element) - 1):
        result = result.unless(exponent.apply("and_", 1 << bit).compare("!=", 0), result * base)
        base = base * base
    return result.unless(vanishes, 0)


def _absolute(a: Vector) -> Vector:
    return a.unless(a.compare("<", 0), a.like(0) - a)


def _instruction(name: str) -> Callable[..., Vector]:
    return lambda a, *others: a.apply(name, *others)


def _llvm(name: str) -> Callable[..., Vector]:
    return lambda a, *others: a.call(name, *others)


ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    "addf": Vector.__add__,
    "addi": Vector.__add__,
    "subf": Vector.__sub__,
    "subi": Vector.__sub__,
    "mulf": Vector.__mul__,
    "muli": Vector.__mul__,
    "divf": Vector.__truediv__,
    "remf": _instruction("frem"),
    "negf": _instruction("fneg"),
    "andi": _instruction("and_"),
    "ori": _instruction("or_"),
    "xori": _instruction("xor"),
    "divsi": _division("sdiv"),
    "divui": _division("udiv"),
    "remsi": _division("srem"),
    "remui": _division("urem"),
    "shli": _shift("shl"),
    "shrsi": _shift("ashr"),
    "shrui": _shift("lshr"),
    "maximumf": _extreme("<"),
    "minimumf": _extreme(">"),
    "maxsi": _llvm("smax"),
    "minsi": _llvm("smin"),
    "maxui": _llvm("umax"),
    "minui": _llvm("umin"),
    "absf": _llvm("fabs"),
    "absi": _absolute,
    "ceil": _llvm("ceil"),
    "floor": _llvm("floor"),
    "roundeven": _llvm("rint"),
    "sqrt": _llvm("sqrt"),
    "ipowi": _integer_power,
    "multiply_add": Vector.multiply_add,
}


def define_elementwise(functions: dict[str, Callable[..., Vector]]) -> None:
    for name, function in functions.items():
        define(name, first_operand, lambda _builder, *operands, f=function: f(*operands))


define_elementwise(ELEMENTWISE)


def _to_integer(vector: Vector, element: str) -> Vector:
    # Saturating is what keeps a value out of range from being poison.
    wide = "i64" if bits_of(element) == 64 else "i32"
    return _saturated(vector, "fptosi", wide).convert("trunc", element)


def _saturated(vector: Vector, instruction: str, element: str) -> Vector:
    """A saturating conversion to integers. x86 would do `llvm.fptosi.sat` lane by lane."""
    count = 1 << bits_of(element)
    low = -count // 2 if instruction == "fptosi" else 0
    result = vector.convert(instruction, element).unless(vector.compare("<", low), low)
    result = result.unless(vector.compare(">=", low + count), low + count - 1)
    return result.unless(vector.compare("!=", vector), 0)


def _to_unsigned(vector: Vector, element: str) -> Vector:
    """A conversion to unsigned integers, in which negative values wrap as on common CPUs."""
    wrapped = _saturated(vector, "fptosi", "i64")
    large = _saturated(vector, "fptoui", "i64")
    return wrapped.unless(vector.compare(">", 0), large).convert("trunc", element)


def _conversion(instruction: str) -> Callable[[Vector, str], Vector]:
    return lambda vector, element: vector.convert(instruction, element)


_CONVERSIONS: dict[str, Callable[[Vector, str], Vector]] = {
    "extf": lambda vector, element: widen(vector).convert("fpext", element),
    "truncf": narrow,
    "extsi": _conversion("sext"),
    "extui": _conversion("zext"),
    "trunci": _conversion("trunc"),
    "bitcast": _conversion("bitcast"),
    "sitofp": _conversion("sitofp"),
    "uitofp": _conversion("uitofp"),
    "fptosi": _to_integer,
    "fptoui": _to_unsigned,
}

for _name, _convert in _CONVERSIONS.items():
    define(
        _name,
        lambda element, vector: VectorType(vector.lanes, element),
        lambda _builder, element, vector, convert=_convert: convert(vector, element),
    )

_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _compare(_builder: Any, predicate: str, a: Vector, b: Vector) -> Vector:
    return a.compare(_OPERATORS[predicate[-2:]], b, signed=not predicate.startswith("u"))


for _name in ("cmpf", "cmpi"):
    define(_name, lambda _predicate, a, _b: VectorType(a.lanes, "i1"), _compare)


@intrinsic(lambda _condition, on_true, _on_false: on_true)
def select(_builder: Any, condition: Vector, on_true: Vector, on_false: Vector) -> Vector:
    return on_false.unless(condition, on_true)


def _named_type(name: str, *_: Any) -> VectorType:
    lanes, element = parse_vector(name)
    return VectorType(lanes, in_registers(element))


@intrinsic(_named_type)
def splat(builder: Any, name: str, value: Any) -> Vector:
    """A number, or the one lane of a vector, in every lane of a vector such as "8xf32"."""
    type = _named_type(name)
    if not isinstance(value, Vector):
        value = WORD(value) if isinstance(value, int) else value
        value = Vector.repeat(builder, value, 1, "i64" if value.type == WORD else "f64")
        from_float = "fptrunc" if value.is_float else "sitofp"
        value = value.convert(from_float if "f" in type.element else "trunc", type.element)
    return value.shuffle([0] * type.lanes)


@intrinsic(lambda lanes: VectorType(lanes, "i64"))
def lane_numbers(builder: Any, lanes: int) -> Vector:
    return Vector.of(builder, list(range(lanes)), "i64")


@intrinsic(lambda _operation, vector: VectorType(1, vector.element))
def fold(_builder: Any, operation: str, vector: Vector) -> Vector:
    """Combines the lanes by halves, in the same order on every CPU."""
    while (half := vector.lanes // 2) > 0:
        low, high = (vector.shuffle(list(range(start, start + half))) for start in (0, half))
        vector = ELEMENTWISE[operation](low, high)
    return vector


@intrinsic(lambda vector: types.boolean if vector.element == "i1" else types.int64)
def scalar(_builder: Any, vector: Vector) -> Any:
    """The one lane of a vector of integers or booleans."""
    return (vector if vector.element == "i1" else vector.convert("sext", "i64")).lane(0)
