"""Quantised tensors as expressions, and the work that can be done while they stay narrow."""

from dataclasses import dataclass, field, replace
from math import prod

from xdsl.ir import SSAValue

from ....support.dims import Size, Span
from ....support.dtypes import DTYPES, FLOAT32, INT8, DType, Shape, widened
from ...types import shape_of
from ..blocks import BLOCK_LENGTHS
from ..emitter import Emitter
from ..expr import Expr
from ..ops.base import broadcast_shapes
from ..ops.quantized import DequantizeOp, Quantization, QuantizedMatmulOp


def unpacked(stored: Expr, bits: int, signed: bool = False) -> Expr:
    """The 2-bit or 4-bit integers in ui8 bytes, each as a byte, along a longer last axis."""
    fields = stored.unsqueeze(stored.rank) >> stored.like(range(0, 8, bits)) & 2**bits - 1
    if signed:
        sign = 2 ** (bits - 1)
        fields = (fields ^ sign).cast(INT8) - sign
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
    def of(op: DequantizeOp | QuantizedMatmulOp, emit: Emitter) -> "Quantized":
        """The tensor that a dequantisation gives, or the unpacked matrix of a product."""
        if isinstance(op, DequantizeOp):
            operands, shape = op.operands, shape_of(op.result)
        else:
            operands, shape = (op.rhs, *op.parameters), op.matrix_shape
        input, scale, *zero = (Expr(operand, emit) for operand in operands)
        return Quantized(input, scale, zero[0] if zero else None, shape, op.quantization)

    @property
    def operands(self) -> list[SSAValue]:
        return [x.value for x in (self.input, self.scale, self.zero) if x]

    def dequantize(self, dtype: DType | None = None) -> Expr:
        operands = self.input.value, self.scale.value, self.zero and self.zero.value
        return self.input.wrap(DequantizeOp(*operands, self.quantization, dtype, self.shape))

    def with_plain_zero(self) -> "Quantized":
        """The same tensor, with an element for each zero point."""
        q = self.quantization
        if not (q.packed_zero and self.zero):
            return self
        last = {len(self.shape) - 1: Span(0, q.parameter_shape(self.shape)[-1])}
        zero = unpacked(self.zero, q.bits, q.signed).slice(last)
        return replace(self, zero=zero, quantization=replace(q, packed_zero=False))

    def integers(self) -> Expr:
        """The stored integers, each as an element of its own, without any padding."""
        bits, signed = self.quantization.bits, self.quantization.signed
        x = unpacked(self.input, bits, signed) if bits else self.input
        return x.slice({axis: Span(0, size) for axis, size in enumerate(self.shape)})

    def written_out(self) -> Expr:
        """The real tensor, by elementwise ops and views. 16-bit floats are widened."""
        x, dtype, zero = self.integers(), widened(self.scale.dtype), self.with_plain_zero().zero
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

        steps = x.cast(dtype)
        steps = steps - self.quantization.offset if self.quantization.offset else steps
        steps = steps - spread(zero) if zero else steps
        return (steps * spread(self.scale)).reshape(*self.shape)

    def narrow_steps(self) -> Expr | None:
        """The integers less their zero points as i8, or else as bf16, if one must hold them all."""
        q, tensor = self.quantization, self.with_plain_zero()
        if self.input.dtype.itemsize > 1:
            return None
        count = 2 ** (q.bits or 8)
        low = -q.offset - count // 2 * (q.signed or self.input.dtype.kind == "i")
        high, x = low + count - 1, self.integers()
        if tensor.zero:
            if tensor.zero.dtype != x.dtype:
                return None
            # Packed zero points have the integers' range, and others may be any bytes.
            reach = count if q.packed_zero else 256
            least = -reach // 2 * (x.dtype.kind == "i")
            low, high = low - (least + reach - 1), high - least
        if max(-low, high) > 256:
            return None
        dtype = DTYPES["i8" if low >= -128 and high < 128 else "bf16"]
        if tensor.zero or q.offset:
            x = replace(tensor, scale=x.wrap(x.emit.constant(1, FLOAT32))).written_out()
        return x.cast(dtype)

    def as_matrix(self, rows: Size) -> "Quantized | None":
        """The tensor reshaped to a matrix with so many rows, if blocks can state its parameters."""
        q, shape = self.quantization, self.shape
        if len(shape) == 2 and shape[0] == rows:
            return self
        cuts = [cut for cut in range(len(shape)) if prod(shape[:cut]) == rows]
        if not cuts or q.unpacked_shape(self.input.shape) != shape or q.packed_zero:
            return None
        given = broadcast_shapes([(1,) * len(shape), *map(shape_of, self.operands[1:])])
        counts, blocks = list[Size](), list[Size]()
        for side in (range(cuts[0]), range(cuts[0], len(shape))):
            # Parameters differ along the side's first axes, and the others make up a block.
            varying = [axis for axis in side if given[axis] != 1]
            last = max(varying, default=side.start - 1)
            own = q.block if last == q.axis else 1
            whole = (given[n] * (own if n == last else 1) == shape[n] for n in side if n <= last)
            if not all(whole):
                return None
            counts.append(prod(given[axis] for axis in side))
            blocks.append(own * prod(shape[last + 1 : side.stop]) if varying else 1)
        if 1 not in blocks or not isinstance(block := prod(blocks), int):
            return None
        scale, zero = (
            x.broadcast(given).reshape(*counts) if x and x.rank else x
            for x in (self.scale, self.zero)
        )
        assert scale is not None
        input = self.input.reshape(rows, prod(self.input.shape[cuts[0] :]))
        blocked = replace(q, block=block, axis=int(blocks[1] != 1))
        return Quantized(input, scale, zero, (rows, prod(shape[cuts[0] :])), blocked)

    def gather(self, indices: Expr, axis: int) -> "Quantized | None":
        """Some entries along an axis, unless several of them share a byte or the axis is padded."""
        q, size = self.quantization, self.shape[axis]
        if self.input.shape[axis] != size or (q.bits and axis == len(self.shape) - 1):
            return None
        # The integers come first, so that it is their gather that reports a bad index.
        input, places = self.input.gather([indices], axis), indices
        if q.block > 1 and axis == q.axis:
            places, q = indices.unless(indices < 0, indices + size) / q.block, replace(q, block=1)

        def gathered(x: Expr) -> Expr:
            if x.rank and x.shape[axis] == 1 != size:
                return x.reshape(*x.shape[:axis], *[1] * indices.rank, *x.shape[axis + 1 :])
            return x.gather([places], axis) if x.rank else x

        q = replace(q, axis=q.axis + (indices.rank - 1) * (q.axis > axis) if q.block > 1 else 0)
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        return Quantized(input, gathered(self.scale), self.zero and gathered(self.zero), shape, q)

    def multiplied(self, lhs: Expr, transposed: bool, rounds: bool = False) -> Expr | None:
        """`lhs` times this matrix as a `graph.quantized_matmul`, if the kernels take the two."""
        matrix, q = self, self.quantization
        if widened(lhs.dtype) != FLOAT32 or len(self.shape) != 2:
            return None
        if q.block == 1:
            # One block covers an axis along which nothing differs, and best the one that is summed.
            axes = (int(transposed), int(not transposed))
            axis = next((n for n in axes if not q.varies_along(n, self.operands[1:])), 0)
            matrix = replace(self, quantization=replace(q, axis=axis))
        if matrix.quantization.axis == 0:
            matrix = matrix.with_plain_zero()
        q, operands = matrix.quantization, matrix.operands
        if q.blocks(self.shape, *operands) is None:
            return None
        rounds = rounds and q.block in BLOCK_LENGTHS
        return lhs.wrap(QuantizedMatmulOp(lhs.value, operands, q, self.shape, transposed, rounds))
