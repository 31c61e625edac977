"""Quantised tensors as expressions: their dequantisation, whole or written out in other ops."""

from dataclasses import dataclass, field

from ...support.dims import Span
from ...support.dtypes import DTYPES, DType, Shape, widened
from ..types import shape_of
from .emitter import Emitter
from .expr import Expr
from .ops.quantized import DequantizeOp, Quantization


def unpacked(stored: Expr, bits: int, signed: bool = False) -> Expr:
    """The 2-bit or 4-bit integers in ui8 bytes, each as a byte, along a longer last axis."""
    fields = stored.unsqueeze(stored.rank) >> stored.like(range(0, 8, bits)) & 2**bits - 1
    if signed:
        sign = 2 ** (bits - 1)
        fields = (fields ^ sign).cast(DTYPES["i8"]) - sign
    return fields.reshape(*Quantization(bits).unpacked_shape(stored.shape))


@dataclass(frozen=True)
class Quantized:
    """The operands of a dequantisation, and the shape of the real tensor that they stand for."""

    input: Expr
    scale: Expr
    zero: Expr | None
    shape: Shape
    quantization: Quantization = field(default_factory=Quantization)

    @staticmethod
    def of(op: DequantizeOp, emit: Emitter) -> "Quantized":
        input, scale, zero = Expr(op.input, emit), Expr(op.scale, emit), op.zero
        return Quantized(
            input, scale, zero and Expr(zero, emit), shape_of(op.result), op.quantization
        )

    def dequantize(self, dtype: DType | None = None) -> Expr:
        operands = self.input.value, self.scale.value, self.zero and self.zero.value
        return self.input.wrap(DequantizeOp(*operands, self.quantization, dtype, self.shape))

    def integers(self) -> Expr:
        """The stored integers, each as an element of its own, without any padding."""
        bits, signed = self.quantization.bits, self.quantization.signed
        x = unpacked(self.input, bits, signed) if bits else self.input
        return x.slice({axis: Span(0, size) for axis, size in enumerate(self.shape)})

    def written_out(self) -> Expr:
        """The real tensor, by elementwise ops and views. 16-bit floats are widened."""
        x, dtype = self.integers(), widened(self.scale.dtype)
        block, axis = self.quantization.block, self.quantization.axis
        has_whole_blocks = block > 1 and self.shape[axis] % block == 0
        if has_whole_blocks:
            x = x.reshape(*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :])

        def spread(parameter: Expr) -> Expr:
            if has_whole_blocks and parameter.rank:
                parameter = parameter.unsqueeze(axis + 1)
            elif block > 1 and parameter.rank and parameter.shape[axis] != 1:
                parameter = parameter.gather([x.iota(self.shape[axis]) / block], axis)
            return parameter.cast(dtype)

        steps = x.cast(dtype) - spread(self.zero) if self.zero else x.cast(dtype)
        return (steps * spread(self.scale)).reshape(*self.shape)
