"""Ops on integers that stand for real numbers, by scales and zero points."""

from abc import ABC
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def

from ....support.dtypes import DTYPES, DType, Shape, is_float, is_integer
from ....support.sizes import ceil_div
from ...syntax import SIGNATURE, Integer, flag, integer, require
from ...types import dtype_of, shape_of, tensor_type
from .base import TensorOp, check_axis, replaced, same_shape


@dataclass(frozen=True)
class Quantization:
    """How integers are stored, and which of them share a scale and a zero point."""

    bits: int = 0
    """2 or 4 if each ui8 holds several integers of the last axis, the first in its low bits."""

    signed: bool = False
    """Whether those narrow integers are in two's complement."""

    block: int = 1
    """The number of consecutive positions on `axis` that share their parameters."""

    axis: int = 0

    @property
    def per_element(self) -> int:
        """The number of integers in one stored element."""
        return 8 // self.bits if self.bits else 1

    @property
    def properties(self) -> dict[str, Attribute | None]:
        numbers = {"bits": self.bits, "block": self.block, "axis": self.axis}
        return {"signed": flag(self.signed)} | {name: integer(n) for name, n in numbers.items()}

    def unpacked_shape(self, stored: Shape) -> Shape:
        return (*stored[:-1], stored[-1] * self.per_element) if self.bits else stored

    def parameter_shape(self, shape: Shape) -> Shape:
        """The shape of a scale that differs for each block of a tensor."""
        if self.block == 1:
            return shape
        return replaced(shape, self.axis, ceil_div(shape[self.axis], self.block))

    def check(self, shape: Shape, input: SSAValue, scale: SSAValue, *zero: SSAValue) -> None:
        """Verifies the operands that stand for a real tensor of this shape."""
        stored, dtype = shape_of(input), dtype_of(input)
        require(is_integer(dtype) and dtype.itemsize <= 4, "it takes up to 32-bit integers", dtype)
        require(is_float(dtype_of(scale)), "the scale must hold floats", dtype_of(scale))
        require(self.bits in (0, 2, 4), "bits must be 2 or 4", self.bits)
        require(self.bits or not self.signed, "signed goes with bits", dtype)
        require(self.block > 0, "a block must not be empty", self.block)
        if self.bits:
            require(dtype == DTYPES["ui8"] and stored, "bits needs an axis of ui8", input.type)
        if self.block > 1:
            check_axis(self.axis, len(shape))
        held = self.unpacked_shape(stored)
        fits = len(held) == len(shape) and same_shape(held[:-1], shape[:-1])
        fits = fits and (held[-1:] == shape[-1:] or shape[-1] < held[-1])
        require(fits, f"the integers must fill a tensor of shape {list(shape)}", held)
        most = self.parameter_shape(shape)
        for given in map(shape_of, (scale, *zero)):
            fits = len(given) == len(most) and all(
                n == 1 or same_shape((n,), (m,)) for n, m in zip(given, most, strict=True)
            )
            rule = f"a scale or zero point is a scalar, or has 1 or all of each of {list(most)}"
            require(fits or not given, rule, given)


QUANTIZATION = "(`bits` $bits^)? (`signed` $signed^)? (`block` $block^)? (`axis` $axis^)?"


class QuantizedOp(TensorOp, ABC):
    """An op whose properties state a `Quantization`."""

    bits = prop_def(Integer, default_value=integer(0))
    signed = opt_prop_def(UnitAttr)
    block = prop_def(Integer, default_value=integer(1))
    axis = prop_def(Integer, default_value=integer(0))

    @property
    def quantization(self) -> Quantization:
        bits, block, axis = (n.value.data for n in (self.bits, self.block, self.axis))
        return Quantization(bits, bool(self.signed), block, axis)


@irdl_op_definition
class DequantizeOp(QuantizedOp):
    """`(input - zero) * scale`, computed in f32, or in f64 if the scale is of that type.

    `scale` and `zero` are scalars, or have the input's rank and broadcast. With `block`, each of
    their positions on `axis` serves that many of the input's. With `bits`, each ui8 holds two or
    four integers of the last axis, the first in its low bits, and `signed` or not. The result may
    leave out padding at the end of the last axis.

    Example:
        %w = graph.dequantize %q, %scale bits 4 signed block 32 axis 1
          : tensor<8x32xui8>, tensor<8x2xf32> -> tensor<8x64xf32>
    """

    name = "graph.dequantize"
    input = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero = opt_operand_def(TensorType)
    assembly_format = f"$input `,` $scale (`,` $zero^)? {QUANTIZATION} {SIGNATURE}"

    def __init__(
        self,
        input: SSAValue,
        scale: SSAValue,
        zero: SSAValue | None = None,
        quantization: Quantization | None = None,
        dtype: DType | None = None,
        shape: Shape | None = None,
    ):
        """By default the result has the scale's type, and all the integers that are stored."""
        quantization = quantization or Quantization()
        shape = quantization.unpacked_shape(shape_of(input)) if shape is None else shape
        declared = tensor_type(shape, dtype_of(scale) if dtype is None else dtype)
        super().__init__([input, scale, [zero] if zero else []], quantization.properties, declared)

    def infer_type(self) -> TensorType:
        shape, dtype = shape_of(self.result), dtype_of(self.result)
        require(is_float(dtype), "the result must hold floats", dtype)
        self.quantization.check(shape, *self.operands)
        return tensor_type(shape, dtype)
