"""Ops on integers that stand for real numbers, by scales and zero points."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
)

from ....support.dims import is_static
from ....support.dtypes import (
    DTYPE_NAMES,
    FLOAT32,
    UINT8,
    DType,
    Shape,
    is_float,
    is_integer,
    widened,
)
from ....support.sizes import ceil_div, round_up
from ...syntax import SIGNATURE, Integer, flag, integer, require
from ...types import dtype_of, encoding_of, rank_of, shape_of, tensor_type
from ..blocks import BLOCK_LENGTHS, SCALE_TYPES, ZERO_TYPES, Blocks, BlocksAttr
from .base import IN_PLACE_SIGNATURE, TensorOp, check_axis, replaced, same_shape
from .elementwise import ElementwiseOp
from .indexing import indexed_shape
from .linear import ContractionOp


@dataclass(frozen=True)
class Quantization:
    """The storage of a tensor's integers, and the blocks that share a scale and a zero point."""

    bits: int = 0
    """2 or 4 if each ui8 holds several integers of the last axis, the first in its low bits."""

    signed: bool = False
    """Whether those narrow integers are in two's complement."""

    block: int = 1
    """The number of consecutive positions on `axis` that share their parameters."""

    axis: int = 0
    offset: int = 0
    """A zero point of the whole tensor, beside any that an operand gives."""

    packed_zero: bool = False
    """Whether the zero points are stored as the integers are, several to a byte."""

    @property
    def per_element(self) -> int:
        """The number of integers in one stored element."""
        return 8 // self.bits if self.bits else 1

    @property
    def properties(self) -> dict[str, Attribute | None]:
        numbers = {"bits": self.bits, "block": self.block, "axis": self.axis, "offset": self.offset}
        flags = {"signed": flag(self.signed), "packed_zero": flag(self.packed_zero)}
        return {**flags, **{name: integer(n) for name, n in numbers.items()}}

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
            require(dtype == UINT8 and stored, "bits needs an axis of ui8", input.type)
        if self.block > 1:
            check_axis(self.axis, len(shape))
        held = self.unpacked_shape(stored)
        fits = len(held) == len(shape) and same_shape(held[:-1], shape[:-1])
        fits = fits and (held[-1:] == shape[-1:] or shape[-1] < held[-1])
        require(fits, f"the integers must fill a tensor of shape {list(shape)}", held)
        most = self.parameter_shape(shape)
        if self.packed_zero:
            require(self.bits and zero, "packed_zero goes with bits and zero points", len(zero))
            wanted = (*most[:-1], ceil_div(most[-1], self.per_element))
            fits = dtype_of(zero[0]) == dtype and same_shape(shape_of(zero[0]), wanted)
            require(fits, f"packed zero points must be ui8 of shape {list(wanted)}", zero[0].type)
        for given in map(shape_of, (scale,) if self.packed_zero else (scale, *zero)):
            fits = len(given) == len(most) and all(
                n == 1 or same_shape((n,), (m,)) for n, m in zip(given, most, strict=True)
            )
            rule = f"a scale or zero point is a scalar, or has 1 or all of each of {list(most)}"
            require(fits or not given, rule, given)

    def varies_along(self, axis: int, parameters: Sequence[SSAValue]) -> bool:
        """Whether the scale or the zero point may differ between positions on an axis."""
        return self.packed_zero or any(rank_of(x) and shape_of(x)[axis] != 1 for x in parameters)

    def blocks(self, shape: Shape, input: SSAValue, *parameters: SSAValue) -> Blocks | None:
        """The layout in which the kernels take this tensor, or None if they cannot."""
        scale, *zero = map(dtype_of, parameters)
        is_matrix = len(shape) == 2 and is_static(shape) and 0 not in shape and self.axis in (0, 1)
        is_narrow = dtype_of(input).itemsize == 1 and DTYPE_NAMES[scale] in SCALE_TYPES
        if not (is_matrix and is_narrow and all(DTYPE_NAMES[x] in ZERO_TYPES for x in zero)):
            return None
        depth, length = int(shape[self.axis]), self.block
        if length not in BLOCK_LENGTHS:
            # A longer block is cut into equal ones, which repeat its parameters.
            run = length if self.varies_along(self.axis, parameters) else round_up(depth, 32)
            length = max((n for n in BLOCK_LENGTHS if run % n == 0), default=0)
        bits = self.bits or 8
        is_signed = self.signed or dtype_of(input).kind == "i"
        # Signed integers are shifted to be unsigned. So are packed zero points, which cancels that.
        offset = self.offset + (is_signed and not self.packed_zero) * 2 ** (bits - 1)
        if not length or not 0 <= offset <= 2**bits or (self.packed_zero and self.axis == 0):
            return None
        return Blocks(
            self.axis, bits, length, offset, scale, zero[0] if zero else None, self.packed_zero
        )

    def checked_blocks(self, shape: Shape, input: SSAValue, *parameters: SSAValue) -> Blocks:
        """Verifies the operands as those of a matrix that the kernels take. Gives its layout."""
        self.check(shape, input, *parameters)
        blocks = self.blocks(shape, input, *parameters)
        rule = "the integers must be a fixed matrix of bytes, in blocks of a multiple of 16"
        require(blocks, rule, [x.type for x in (input, *parameters)])
        assert blocks is not None
        return blocks


QUANTIZATION = (
    "(`bits` $bits^)? (`signed` $signed^)? (`offset` $offset^)? (`packed_zero` $packed_zero^)? "
    "(`block` $block^)? (`axis` $axis^)?"
)


class HasQuantization(IRDLOperation, ABC):
    """An op whose properties state a `Quantization`."""

    bits = prop_def(Integer, default_value=integer(0))
    signed = opt_prop_def(UnitAttr)
    offset = prop_def(Integer, default_value=integer(0))
    packed_zero = opt_prop_def(UnitAttr)
    block = prop_def(Integer, default_value=integer(1))
    axis = prop_def(Integer, default_value=integer(0))

    @property
    def quantization(self) -> Quantization:
        numbers = self.bits, self.block, self.axis, self.offset
        bits, block, axis, offset = (number.value.data for number in numbers)
        return Quantization(bits, bool(self.signed), block, axis, offset, bool(self.packed_zero))


class DequantizingOp(TensorOp, HasQuantization, ABC):
    """An op whose result is the real tensor that its operands stand for."""

    input = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero = opt_operand_def(TensorType)
    assembly_format = f"$input `,` $scale (`,` $zero^)? {QUANTIZATION} {SIGNATURE}"


@irdl_op_definition
class DequantizeOp(DequantizingOp):
    """`(input - offset - zero) * scale`, computed in f32, or in f64 if the scale is of that type.

    `scale` and `zero` are scalars, or have the input's rank and broadcast. With `block`, each of
    their positions on `axis` serves that many of the input's. With `bits`, each ui8 holds two or
    four integers of the last axis, the first in its low bits, and `signed` or not. With
    `packed_zero` so does `zero`. The result may leave out padding at the end of the last axis.

    Example:
        %w = graph.dequantize %q, %scale bits 4 signed block 32 axis 1
          : tensor<8x32xui8>, tensor<8x2xf32> -> tensor<8x64xf32>
    """

    name = "graph.dequantize"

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


@irdl_op_definition
class PackBlocksOp(DequantizingOp):
    """The matrix that `graph.dequantize` gives, kept narrow in the layout that kernels read.

    Example:
        %w = graph.pack_blocks %q, %scale block 32
          : tensor<64x8xi8>, tensor<2x8xf32> -> tensor<64x8xf32, #graph.blocks<0, 8, 32, 128, f32>>
    """

    name = "graph.pack_blocks"

    def __init__(self, operands: Sequence[SSAValue], quantization: Quantization, shape: Shape):
        input, scale, *zero = operands
        super().__init__([input, scale, zero], quantization.properties, tensor_type(shape, FLOAT32))

    @property
    def blocks(self) -> Blocks:
        return self.quantization.checked_blocks(shape_of(self.result), *self.operands)

    def infer_type(self) -> TensorType:
        plain = tensor_type(shape_of(self.result), FLOAT32)
        return TensorType(plain.element_type, plain.shape, BlocksAttr(self.blocks))


def _packed_blocks(matrix: SSAValue) -> Blocks:
    encoding = encoding_of(matrix)
    require(isinstance(encoding, BlocksAttr), "the matrix needs #graph.blocks", matrix.type)
    assert isinstance(encoding, BlocksAttr)
    encoding.data.check(shape_of(matrix))
    return encoding.data


@irdl_op_definition
class GatherBlocksOp(TensorOp):
    """Rows of a matrix in packed blocks, as `graph.gather` takes them from a plain one.

    Example:
        %y = graph.gather_blocks %w[%i]
          : tensor<8x64xf32, #graph.blocks<1, 4, 32, 8, f16>>, tensor<3xi64> -> tensor<3x64xf16>
    """

    name = "graph.gather_blocks"
    input = operand_def(TensorType)
    indices = operand_def(TensorType)
    assembly_format = f"$input `` `[` $indices `]` {SIGNATURE}"

    def __init__(self, input: SSAValue, indices: SSAValue, dtype: DType):
        super().__init__([input, indices], declared=tensor_type((), dtype))

    @property
    def blocks(self) -> Blocks:
        return _packed_blocks(self.input)

    def packed_operand(self) -> tuple[int, BlocksAttr]:
        return 0, BlocksAttr(self.blocks)

    def infer_type(self) -> TensorType:
        dtype = dtype_of(self.result)
        require(self.blocks.axis == 1, "blocks must run along the rows", self.input.type)
        require(widened(dtype) == FLOAT32, "the result must be f32, f16 or bf16", dtype)
        return tensor_type(indexed_shape(self.input, [self.indices], 0), dtype)


@irdl_op_definition
class QuantizedMatmulOp(ContractionOp, HasQuantization):
    """`lhs[..., K]` times a quantised matrix, in f32. The matrix never exists as floats.

    `rhs` and the operands after it are those of `graph.dequantize`, or `rhs` alone is packed
    blocks. Last come any that the epilogue takes. `axis` is the one along which blocks run, even
    if one block covers it.

    With `rounds`, each block of each row of `lhs` is first rounded to a multiple of its largest
    magnitude over 127, so that products are of bytes. A block that is not finite becomes NaN, and
    one below 2^-120 zeros.

    Example:
        %y = graph.quantized_matmul %x, %q, %scale bits 4 offset 8 block 32 axis 1 transpose_rhs
          : tensor<2x64xf32>, tensor<8x32xui8>, tensor<8x2xf32> -> tensor<2x8xf32>
    """

    name = "graph.quantized_matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    others = var_operand_def(TensorType)
    transpose_rhs = opt_prop_def(UnitAttr)
    rounds = opt_prop_def(UnitAttr)
    assembly_format = (
        f"$lhs `,` $rhs (`,` $others^)? {QUANTIZATION} (`transpose_rhs` $transpose_rhs^)? "
        f"(`rounds` $rounds^)? {IN_PLACE_SIGNATURE} (`epilogue` $epilogue^)?"
    )

    def __init__(
        self,
        lhs: SSAValue,
        matrix: Sequence[SSAValue],
        quantization: Quantization,
        shape: Shape,
        transpose_rhs: bool = False,
        rounds: bool = False,
        dtype: DType | None = None,
    ):
        """`matrix` is the operands that stand for a matrix of this `shape`."""
        flags = {"transpose_rhs": flag(transpose_rhs), "rounds": flag(rounds)}
        dtype = dtype_of(lhs) if dtype is None else dtype
        declared = tensor_type([shape[not transpose_rhs]], dtype)
        operands = [lhs, matrix[0], matrix[1:]]
        super().__init__(operands, quantization.properties | flags, declared)

    @property
    def extra_operands(self) -> Sequence[SSAValue]:
        count = 0 if self.epilogue is None else len(self.epilogue.block.args[1:])
        return self.others[len(self.others) - count :]

    @property
    def parameters(self) -> Sequence[SSAValue]:
        """The scale and any zero point, or nothing if the matrix is packed."""
        return self.others[: len(self.others) - len(self.extra_operands)]

    @property
    def matrix_shape(self) -> Shape:
        """The shape of the matrix as it is stored, before any transposition."""
        shape = shape_of(self.lhs)[-1], shape_of(self.result)[-1]
        return shape[::-1] if self.transpose_rhs else shape

    @property
    def blocks(self) -> Blocks:
        if not self.parameters:
            return _packed_blocks(self.rhs)
        return self.quantization.checked_blocks(self.matrix_shape, self.rhs, *self.parameters)

    def packed_operand(self) -> tuple[int, BlocksAttr] | None:
        return None if self.parameters else (1, BlocksAttr(self.blocks))

    def infer_type(self) -> TensorType:
        lhs, dtype = shape_of(self.lhs), dtype_of(self.result)
        require(len(lhs) >= 2 and rank_of(self.result), "it needs at least two axes", lhs)
        require(len(self.parameters) <= 2, "it takes one scale and one zero point", "more")
        types = [dtype_of(self.lhs), *([] if self.epilogue else [dtype])]
        require(all(widened(x) == FLOAT32 for x in types), "it takes f32, f16 and bf16", types)
        is_along = self.blocks.axis == bool(self.transpose_rhs)
        require(is_along or not self.rounds, "rounds needs sums along the blocks", self.blocks.axis)
        fits = self.parameters or same_shape(shape_of(self.rhs), self.matrix_shape)
        require(fits, f"the matrix must have shape {list(self.matrix_shape)}", self.rhs.type)
        return tensor_type((*lhs[:-1], shape_of(self.result)[-1]), dtype)


SMALLEST_ROUNDED = 2.0**-120
"""The magnitude below which `rounds` takes a block for zeros, since 127 over it nears overflow."""


@irdl_op_definition
class QuantizeOp(ElementwiseOp):
    """`round(input) + zero`, clamped to the range of `zero`'s type, which the result has.

    The input is in f32, and already divided by its scale. Ties round to even, and NaN gives the
    least integer.

    Example:
        %q = graph.quantize %x, %zero : tensor<4xf32>, tensor<ui8> -> tensor<4xui8>
    """

    name = "graph.quantize"
    input = operand_def(TensorType)
    zero = operand_def(TensorType)
    assembly_format = f"$input `,` $zero {IN_PLACE_SIGNATURE}"

    def __init__(self, input: SSAValue, zero: SSAValue):
        super().__init__([input, zero])

    def infer_dtype(self) -> DType:
        require(dtype_of(self.input) == FLOAT32, "the input must hold f32", self.input.type)
        dtype = dtype_of(self.zero)
        require(is_integer(dtype) and dtype.itemsize <= 2, "it gives 8 or 16-bit integers", dtype)
        return dtype
