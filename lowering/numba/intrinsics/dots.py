"""The dot-product instructions as LLVM IR, each with a model of it in plain IR.

Operands are vectors of 32-bit lanes, whatever the elements in a lane are. They may be a multiple
of the instruction's width.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..dots import Dot
from .vectors import Vector, bits_of, call, intrinsic, llvm_element


def reinterpret(vector: Vector, element: str) -> Vector:
    """The same bits as a vector of another element type."""
    lanes = vector.lanes * bits_of(vector.element) // bits_of(element)
    type = ir.VectorType(llvm_element(element), lanes)
    return Vector(vector.builder, vector.builder.bitcast(vector.value, type), element)


def _by_registers(dot: Dot, function: Callable[..., Vector], *operands: Vector) -> Vector:
    """Applies the function to each register's worth of the operands, and joins the results."""
    count = operands[0].lanes * bits_of(operands[0].element) // (8 * dot.vector_bytes)
    if count == 1:
        return function(*operands)

    def part(vector: Vector, n: int) -> Vector:
        width = vector.lanes // count
        return vector.shuffle(list(range(n * width, (n + 1) * width)))

    parts = [function(*(part(x, n) for x in operands)) for n in range(count)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [low.shuffle(list(range(2 * low.lanes)), high) for low, high in pairs]
    return parts[0]


def _instruction(name: str, result: Vector, *operands: Vector) -> Vector:
    """Calls an LLVM intrinsic whose result is of the type that `result` has."""
    values = (operand.value for operand in operands)
    value = call(result.builder, f"llvm.{name}", result.value.type, *values)
    return Vector(result.builder, value, result.element)


def bytes_as_halves(vector: Vector, element: str) -> tuple[Vector, Vector]:
    """The even bytes and the odd bytes, each extended to the i16 that they lie in."""
    halves, shift = reinterpret(vector, "i16"), "ashr" if element == "i8" else "lshr"
    return halves.apply("shl", 8).apply(shift, 8), halves.apply(shift, 8)


def _dot_halves(a: Vector, b: Vector) -> Vector:
    """Sums of two i16 products in each i32 lane. LLVM makes one instruction of it if it can."""
    products = a.convert("sext", "i32") * b.convert("sext", "i32")
    even, odd = (products.shuffle(list(range(n, products.lanes, 2))) for n in (0, 1))
    return even + odd


def _model(dot: Dot, total: Vector, a: Vector, b: Vector) -> Vector:
    if dot.operands[0] == "bf16":
        # The odd elements come first, as in the instruction.
        for shift in (0, 16):
            x, y = (reinterpret(v.apply("shl", shift).apply("and_", -65536), "f32") for v in (a, b))
            total = x.multiply_add(y, total)
        return total
    if dot.operands[0] == "i16":
        return total + _dot_halves(reinterpret(a, "i16"), reinterpret(b, "i16"))
    even, odd = map(_dot_halves, *map(bytes_as_halves, (a, b), dot.operands))
    return total + even + odd


def pair_sums(dot: Dot, a: Vector, b: Vector) -> Vector:
    """`vpmaddubsw`: sums of two products of bytes as i16, which saturate.

    A caller whose operands are small adds several of these before it calls `add_pair_sums`.
    """

    def one(a: Vector, b: Vector) -> Vector:
        if dot.is_modelled:
            (a0, a1), (b0, b1) = map(bytes_as_halves, (a, b), dot.operands)
            return (a0 * b0).call("sadd.sat", a1 * b1)
        octets = reinterpret(a, "i8"), reinterpret(b, "i8")
        return _instruction(dot.intrinsic, reinterpret(a, "i16"), *octets)

    return _by_registers(dot, one, a, b)


def add_pair_sums(dot: Dot, total: Vector, halves: Vector) -> Vector:
    """`total` plus both i16 of each lane of what `pair_sums` gave."""

    def one(total: Vector, halves: Vector) -> Vector:
        if dot.is_modelled:
            return total + _dot_halves(halves, halves.like(1))
        return total + _instruction("x86.avx2.pmadd.wd", total, halves, halves.like(1))

    return _by_registers(dot, one, total, halves)


def add_dot(dot: Dot, total: Vector, a: Vector, b: Vector) -> Vector:
    """`total` plus the products of the elements of `a` and `b`, summed within each lane."""
    if dot.mnemonic == "vpmaddubsw":
        return add_pair_sums(dot, total, pair_sums(dot, a, b))

    def one(total: Vector, a: Vector, b: Vector) -> Vector:
        if dot.is_modelled or not dot.intrinsic:
            return _model(dot, total, a, b)
        if dot.mnemonic == "vpmaddwd":
            halves = reinterpret(a, "i16"), reinterpret(b, "i16")
            return total + _instruction(dot.intrinsic, total, *halves)
        if dot.mnemonic == "sdot":
            a, b = reinterpret(a, "i8"), reinterpret(b, "i8")
        # For x86, LLVM upgrades the signatures on i32 as it parses. llvmlite has no bfloat.
        return _instruction(dot.intrinsic, total, total, a, b)

    return _by_registers(dot, one, total, a, b)


def add_signed_dot(dot: Dot, total: Vector, a: Vector, b: Vector) -> Vector:
    """`add_dot` by `vpmaddubsw` for two vectors of i8, if no element of `b` is -128.

    The signs of `a` move to `b`, which leaves magnitudes that cannot saturate.
    """

    def one(total: Vector, a: Vector, b: Vector) -> Vector:
        a, b = reinterpret(a, "i8"), reinterpret(b, "i8")
        sizes = a.unless(a.compare("<", 0), a.like(0) - a)
        if dot.is_modelled:
            signed = b.unless(a.compare("<", 0), b.like(0) - b)
        else:
            signed = _instruction("x86.avx2.psign.b", b, b, a)
        return add_dot(dot, total, sizes, signed)

    return _by_registers(dot, one, total, a, b)


@intrinsic(lambda _name, total, _a, _b: total)
def dot_product(_builder: Any, name: str, total: Vector, a: Vector, b: Vector) -> Vector:
    """`add_dot` for a kernel's source, by the instruction of that `Dot.name`."""
    return add_dot(Dot.named(name), total, a, b)
