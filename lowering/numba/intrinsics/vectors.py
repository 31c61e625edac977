"""A Numba type for LLVM vectors, and the way in which intrinsics on it are defined."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer, infer_global, signature
from numba.extending import lower_builtin, models, register_model

WORD = ir.IntType(64)
INDEX = ir.IntType(32)
POINTER = ir.PointerType()

GLOBALS: dict[str, Any] = {"inf": math.inf, "nan": math.nan}
"""The names that a kernel's source can see."""


def llvm_element(element: str) -> Any:
    """The LLVM type of an element. 16-bit floats are carried as their bits."""
    floats = {"f32": ir.FloatType(), "f64": ir.DoubleType()}
    return floats.get(element) or ir.IntType(bits_of(element))


def bits_of(element: str) -> int:
    return int(element.lstrip("bfiu"))


def in_registers(element: str) -> str:
    """The type in which an element is computed on: f32 for 16-bit floats, and signless integers."""
    return "f32" if element in ("f16", "bf16") else element.removeprefix("u")


def summed_as(element: str) -> str:
    """The type in which products of such elements are summed."""
    if "f" in element:
        return in_registers(element)
    return "i64" if bits_of(element) == 64 else "i32"


def parse_vector(name: str) -> tuple[int, str]:
    lanes, _, element = name.partition("x")
    return int(lanes), element


class VectorType(types.Type):
    """Numba's type for an LLVM vector."""

    def __init__(self, lanes: int, element: str):
        self.lanes, self.element = lanes, element
        super().__init__(name=f"vector<{lanes}x{element}>")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type: VectorType):
        super().__init__(manager, type, ir.VectorType(llvm_element(type.element), type.lanes))


class Vector:
    """An LLVM vector with operators. A Python number beside one is the same in every lane."""

    def __init__(self, builder: Any, value: Any, element: str):
        self.builder, self.value, self.element = builder, value, element

    @staticmethod
    def repeat(builder: Any, scalar: Any, lanes: int, element: str) -> "Vector":
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
        first = Vector(builder, builder.insert_element(empty, scalar, INDEX(0)), element)
        return first.shuffle([0] * lanes)

    @staticmethod
    def of(builder: Any, numbers: list[Any], element: str) -> "Vector":
        type = ir.VectorType(llvm_element(element), len(numbers))
        return Vector(builder, ir.Constant(type, numbers), element)

    @property
    def lanes(self) -> int:
        return self.value.type.count

    @property
    def is_float(self) -> bool:
        return self.element in ("f32", "f64")

    def like(self, other: "Vector | float") -> "Vector":
        if isinstance(other, Vector):
            return other
        number = float(other) if self.is_float else int(other)
        return Vector.of(self.builder, [number] * self.lanes, self.element)

    def apply(self, instruction: str, *others: "Vector | float") -> "Vector":
        values = [self.like(other).value for other in others]
        result = getattr(self.builder, instruction)(self.value, *values)
        return Vector(self.builder, result, self.element)

    def call(self, intrinsic: str, *others: "Vector | float") -> "Vector":
        values = [self.value, *(self.like(other).value for other in others)]
        name = f"llvm.{intrinsic}.v{self.lanes}{self.element}"
        return Vector(
            self.builder, call(self.builder, name, self.value.type, *values), self.element
        )

    def convert(self, instruction: str, element: str) -> "Vector":
        type = ir.VectorType(llvm_element(element), self.lanes)
        if type == self.value.type:
            return Vector(self.builder, self.value, element)
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, type), element)

    def compare(self, operator: str, other: "Vector | float", signed: bool = True) -> "Vector":
        if self.is_float:
            method = "fcmp_unordered" if operator == "!=" else "fcmp_ordered"
        else:
            method = "icmp_signed" if signed else "icmp_unsigned"
        result = getattr(self.builder, method)(operator, self.value, self.like(other).value)
        return Vector(self.builder, result, "i1")

    def unless(self, condition: "Vector", other: "Vector | float") -> "Vector":
        """`other` where the condition holds, and this vector elsewhere."""
        result = self.builder.select(condition.value, self.like(other).value, self.value)
        return Vector(self.builder, result, self.element)

    def shuffle(self, lanes: list[int], other: "Vector | None" = None) -> "Vector":
        mask = ir.Constant(ir.VectorType(INDEX, len(lanes)), lanes)
        result = self.builder.shuffle_vector(self.value, (other or self).value, mask)
        return Vector(self.builder, result, self.element)

    def lane(self, index: int) -> Any:
        return self.builder.extract_element(self.value, INDEX(index))

    def with_lane(self, index: int, scalar: Any) -> "Vector":
        result = self.builder.insert_element(self.value, scalar, INDEX(index))
        return Vector(self.builder, result, self.element)

    def multiply_add(self, factor: "Vector | float", addend: "Vector | float") -> "Vector":
        return self.call("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def __add__(self, other: "Vector | float") -> "Vector":
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self.apply("fdiv", other)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls an LLVM intrinsic or a function of the C library."""
    type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, type, name), arguments)


def word(value: Any) -> Any:
    return WORD(value) if isinstance(value, int) else value


def pointer(builder: Any, address: Any, offset: Any = 0) -> Any:
    base = address if isinstance(address, ir.Value) and address.type == POINTER else None
    base = base or builder.inttoptr(word(address), POINTER)
    return builder.gep(base, [word(offset)], source_etype=ir.IntType(8))


def first_operand(*operands: Any) -> Any:
    return next(operand for operand in operands if isinstance(operand, VectorType))


def define(name: str, returns: Any, generate: Callable[..., Any]) -> None:
    """Makes `name` callable from kernels.

    `generate` takes LLVM's builder and the arguments: literals as Python values, vectors as
    `Vector`, and other numbers as words or doubles. `returns` is the result's Numba type, or a
    function that finds it from the arguments' types, with literals again as values.
    """

    def stub() -> None:
        raise NotImplementedError(f"{name} exists only inside kernels")

    class Typing(AbstractTemplate):
        key = stub
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            if isinstance(returns, types.Type):
                return signature(returns, *args)
            return signature(returns(*(getattr(a, "literal_value", a) for a in args)), *args)

    def lower(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        def decode(type: Any, value: Any) -> Any:
            if isinstance(type, types.Literal):
                return type.literal_value
            if isinstance(type, VectorType):
                return Vector(builder, value, type.element)
            return (
                value if type == types.float64 else context.cast(builder, value, type, types.int64)
            )

        result = generate(builder, *map(decode, sig.args, values))
        if isinstance(result, list):
            return context.make_tuple(builder, sig.return_type, result)
        if sig.return_type == types.none:
            return context.get_dummy_value()
        return result.value if isinstance(result, Vector) else result

    infer_global(stub, types.Function(infer(Typing)))
    lower_builtin(stub, types.VarArg(types.Any))(lower)
    GLOBALS[name] = stub


def intrinsic(returns: Any = types.none) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that applies `define` to a function, under its own name."""

    def register(generate: Callable[..., Any]) -> Callable[..., Any]:
        define(generate.__name__, returns, generate)
        return generate

    return register
