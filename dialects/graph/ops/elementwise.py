"""Ops that work element by element. Their operands broadcast, as in NumPy."""

from abc import ABC
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
)

from ....support.dtypes import BOOL, DType, is_float, is_integer
from ...syntax import require
from ...types import dtype_of, shape_of, tensor_type
from ..enumerations import Predicate, PredicateAttr
from .base import IN_PLACE_SIGNATURE, OverwritingOp, TensorOp, broadcast_shapes, common_dtype


@dataclass(frozen=True)
class Domain:
    """The element types on which an op is defined."""

    description: str
    holds: Callable[[DType], bool]

    def check(self, dtype: DType) -> DType:
        require(self.holds(dtype), f"elements must be {self.description}", dtype)
        return dtype


FLOATS = Domain("floats", is_float)
INTEGERS = Domain("integers", is_integer)
NUMBERS = Domain("numbers", lambda dtype: dtype != BOOL)
BITS = Domain("integers or booleans", lambda dtype: not is_float(dtype))


class ElementwiseOp(OverwritingOp, TensorOp, ABC):
    """An op whose result at each position depends only on its operands at that position."""

    DOMAIN: ClassVar[Domain] = FLOATS

    @property
    def aliasable_operands(self) -> Container[int]:
        return range(len(self.operands))

    def infer_dtype(self) -> DType:
        return self.DOMAIN.check(common_dtype(self.operands))

    def infer_type(self) -> TensorType:
        shape = broadcast_shapes([shape_of(operand) for operand in self.operands])
        return tensor_type(shape, self.infer_dtype())


class UnaryOp(ElementwiseOp, ABC):
    """An elementwise op with one operand.

    Example:
        %y = $name %x : tensor<4x$element>
    """

    input = operand_def(TensorType)
    assembly_format = f"$input {IN_PLACE_SIGNATURE}"

    def __init__(self, input: SSAValue):
        super().__init__([input])


class BinaryOp(ElementwiseOp, ABC):
    """An elementwise op with two operands of one element type.

    Example:
        %y = $name %a, %b : tensor<4x$element>
    """

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    assembly_format = f"$lhs `,` $rhs {IN_PLACE_SIGNATURE}"

    def __init__(self, lhs: SSAValue, rhs: SSAValue):
        super().__init__([lhs, rhs])


@irdl_op_definition
class NegOp(UnaryOp):
    """`-x`."""

    name = "graph.neg"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class AbsOp(UnaryOp):
    """`|x|`."""

    name = "graph.abs"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class ReluOp(UnaryOp):
    """`max(x, 0)`."""

    name = "graph.relu"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class NotOp(UnaryOp):
    """Inverts every bit, and so negates a boolean."""

    name = "graph.not"
    DOMAIN: ClassVar[Domain] = BITS


@irdl_op_definition
class ExpOp(UnaryOp):
    """`e ** x`."""

    name = "graph.exp"


@irdl_op_definition
class Expm1Op(UnaryOp):
    """`e ** x - 1`, accurate near zero."""

    name = "graph.expm1"


@irdl_op_definition
class LogOp(UnaryOp):
    """The natural logarithm."""

    name = "graph.log"


@irdl_op_definition
class Log1pOp(UnaryOp):
    """`log(1 + x)`, accurate near zero."""

    name = "graph.log1p"


@irdl_op_definition
class SqrtOp(UnaryOp):
    """The square root."""

    name = "graph.sqrt"


@irdl_op_definition
class SinOp(UnaryOp):
    """The sine of an angle in radians."""

    name = "graph.sin"


@irdl_op_definition
class CosOp(UnaryOp):
    """The cosine of an angle in radians."""

    name = "graph.cos"


@irdl_op_definition
class TanhOp(UnaryOp):
    """The hyperbolic tangent."""

    name = "graph.tanh"


@irdl_op_definition
class ErfOp(UnaryOp):
    """Gauss's error function."""

    name = "graph.erf"


@irdl_op_definition
class FloorOp(UnaryOp):
    """Rounds down."""

    name = "graph.floor"


@irdl_op_definition
class CeilOp(UnaryOp):
    """Rounds up."""

    name = "graph.ceil"


@irdl_op_definition
class RoundOp(UnaryOp):
    """Rounds to the nearest whole number, and halves to the even one."""

    name = "graph.round"


@irdl_op_definition
class StopGradientOp(UnaryOp):
    """The identity, through which no gradient flows back."""

    name = "graph.stop_gradient"


@irdl_op_definition
class SigmoidOp(UnaryOp):
    """`1 / (1 + exp(-x))`."""

    name = "graph.sigmoid"


@irdl_op_definition
class GeluOp(UnaryOp):
    """`x / 2 * (1 + erf(x / sqrt(2)))`."""

    name = "graph.gelu"


@irdl_op_definition
class GeluTanhOp(UnaryOp):
    """`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`."""

    name = "graph.gelu_tanh"


@irdl_op_definition
class AddOp(BinaryOp):
    """`a + b`. Integers wrap around, as in all arithmetic."""

    name = "graph.add"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class SubOp(BinaryOp):
    """`a - b`."""

    name = "graph.sub"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class MulOp(BinaryOp):
    """`a * b`."""

    name = "graph.mul"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class DivOp(BinaryOp):
    """`a / b`. Integers round towards zero, and give zero when `b` is zero."""

    name = "graph.div"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class RemOp(BinaryOp):
    """The remainder of `div`, with the sign of `a`, like C's `fmod` and `%`."""

    name = "graph.rem"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class PowOp(BinaryOp):
    """`a ** b`. A negative power of an integer rounds towards zero."""

    name = "graph.pow"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class Atan2Op(BinaryOp):
    """The angle of the point `(b, a)`, in radians."""

    name = "graph.atan2"


@irdl_op_definition
class MaxOp(BinaryOp):
    """The larger operand, or NaN if either is."""

    name = "graph.max"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class MinOp(BinaryOp):
    """The smaller operand, or NaN if either is."""

    name = "graph.min"
    DOMAIN: ClassVar[Domain] = NUMBERS


@irdl_op_definition
class AndOp(BinaryOp):
    """The bitwise and, which for booleans is the logical one."""

    name = "graph.and"
    DOMAIN: ClassVar[Domain] = BITS


@irdl_op_definition
class OrOp(BinaryOp):
    """The bitwise or, which for booleans is the logical one."""

    name = "graph.or"
    DOMAIN: ClassVar[Domain] = BITS


@irdl_op_definition
class XorOp(BinaryOp):
    """The bitwise exclusive or, which for booleans is the logical one."""

    name = "graph.xor"
    DOMAIN: ClassVar[Domain] = BITS


@irdl_op_definition
class ShiftLeftOp(BinaryOp):
    """`a << b`. Shifting by the width or more leaves zero."""

    name = "graph.shift_left"
    DOMAIN: ClassVar[Domain] = INTEGERS


@irdl_op_definition
class ShiftRightOp(BinaryOp):
    """`a >> b`, which extends the sign of signed types."""

    name = "graph.shift_right"
    DOMAIN: ClassVar[Domain] = INTEGERS


@irdl_op_definition
class CompareOp(ElementwiseOp):
    """Whether the predicate holds between `lhs` and `rhs`. `x ne x` finds NaN.

    Example:
        %y = graph.compare lt %a, %b : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
    """

    name = "graph.compare"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    predicate = prop_def(PredicateAttr)
    assembly_format = f"$predicate $lhs `,` $rhs {IN_PLACE_SIGNATURE}"

    def __init__(self, predicate: Predicate, lhs: SSAValue, rhs: SSAValue):
        super().__init__([lhs, rhs], {"predicate": PredicateAttr(predicate)})

    def infer_dtype(self) -> DType:
        common_dtype(self.operands)
        return BOOL


@irdl_op_definition
class SelectOp(ElementwiseOp):
    """`on_true` where the condition holds, and `on_false` elsewhere.

    Example:
        %y = graph.select %c, %a, %b
          : tensor<4xi1>, tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
    """

    name = "graph.select"
    condition = operand_def(TensorType)
    on_true = operand_def(TensorType)
    on_false = operand_def(TensorType)
    assembly_format = f"$condition `,` $on_true `,` $on_false {IN_PLACE_SIGNATURE}"

    def __init__(self, condition: SSAValue, on_true: SSAValue, on_false: SSAValue):
        super().__init__([condition, on_true, on_false])

    def infer_dtype(self) -> DType:
        condition = dtype_of(self.condition)
        require(condition == BOOL, "the condition must be boolean", condition)
        return common_dtype([self.on_true, self.on_false])


@irdl_op_definition
class CastOp(ElementwiseOp):
    """Converts the element type. Floats round towards zero to integers, and nonzero is true.

    Example:
        %y = graph.cast %x : tensor<4xi32> -> tensor<4xf32>
    """

    name = "graph.cast"
    input = operand_def(TensorType)
    assembly_format = f"$input {IN_PLACE_SIGNATURE}"

    def __init__(self, input: SSAValue, dtype: DType):
        super().__init__([input], declared=tensor_type(shape_of(input), dtype))

    def infer_dtype(self) -> DType:
        return dtype_of(self.result)
