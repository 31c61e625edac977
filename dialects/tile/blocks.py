"""Codelets on matrices that are quantised in blocks."""

from abc import ABC
from collections.abc import Sequence
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ...support.dims import Size
from ...support.dtypes import FLOAT32, INT32, INT64, UINT8, Shape, widened
from ..graph import PANEL_WIDTH, QUANTIZATION, BlocksAttr, HasQuantization
from ..syntax import Integer, Integers, integer, require
from ..types import dtype_of, rank_of, shape_of
from .compute import OPERANDS, CodeletOp
from .storage import layout_of

_MATRIX = "$matrix `blocks` `` $blocks"


class BlocksOp(CodeletOp, ABC):
    """A codelet on a quantised matrix of the shape `matrix`, whose packed layout is `blocks`."""

    matrix = prop_def(Integers)
    blocks = prop_def(BlocksAttr)

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        return self.matrix.get_values()

    def may_overwrite(self, position: int) -> bool:
        return False

    def check_packed(self, packed: SSAValue) -> None:
        self.blocks.data.check(self.matrix_shape)
        wanted = self.blocks.data.storage_shape(self.matrix_shape)
        fits = (shape_of(packed), dtype_of(packed)) == (wanted, UINT8)
        rule = f"packed blocks must be row-major ui8 of shape {list(wanted)}"
        require(fits and layout_of(packed).is_row_major, rule, packed.type)


class PackingOp(BlocksOp, HasQuantization, ABC):
    """A codelet that can pack a matrix from the operands of `graph.dequantize`."""

    def check_unpacked(self, operands: Sequence[SSAValue]) -> None:
        require(len(operands) in (2, 3), "expected integers, scales and zero points", len(operands))
        wanted = self.quantization.checked_blocks(self.matrix_shape, *operands)
        require(self.blocks.data == wanted, f"the blocks must be <{wanted}>", self.blocks)


@irdl_op_definition
class PackBlocksOp(PackingOp):
    """`graph.pack_blocks`, into `[panels, blocks, bytes]`. Its space is the panels.

    Example:
        tile.pack_blocks [8, 64] blocks<1, 4, 32, 8, f32> bits 4 offset 8 block 32 axis 1 vertex [1]
          ins(%q, %scale : memref<8x32xui8>, memref<8x2xf32>)
          outs(%y : memref<1x2x320xui8>)
    """

    name = "tile.pack_blocks"
    assembly_format = f"{_MATRIX} {QUANTIZATION} {OPERANDS}"

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:1]

    def check_operands(self) -> None:
        self.check_bare(len(self.inputs))
        self.check_unpacked(self.inputs)
        self.check_packed(self.output)


@irdl_op_definition
class GatherBlocksOp(BlocksOp):
    """`output[n, :] = matrix[indices[n], :]`, for the inputs `packed, indices`.

    Negative indices count from the end, and one out of range stops the run.

    Example:
        tile.gather_blocks [8, 64] blocks<1, 4, 32, 8, f32> vertex [3]
          ins(%w, %i : memref<1x2x320xui8>, memref<3xi64>)
          outs(%y : memref<3x64xf32>)
    """

    name = "tile.gather_blocks"
    OWN_INPUTS: ClassVar[int] = 2
    assembly_format = f"{_MATRIX} {OPERANDS}"

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:-1]

    def check_operands(self) -> None:
        self.check_bare(2)
        packed, indices = self.inputs
        self.check_packed(packed)
        require(self.blocks.data.axis == 1, "blocks must run along the rows", self.blocks)
        require(dtype_of(indices) in (INT32, INT64), "indices must be i32 or i64", indices.type)
        wanted = (*shape_of(indices), self.matrix_shape[1])
        fits = shape_of(self.output) == wanted and widened(dtype_of(self.output)) == FLOAT32
        require(fits, f"the output must be floats of shape {list(wanted)}", self.output.type)


@irdl_op_definition
class QuantizedMatmulOp(PackingOp):
    """`graph.quantized_matmul` of `lhs[M, K]`. The output's leading axes hold the `M` rows.

    The matrix is the `factors` inputs after `lhs`: its packed blocks, or else the two or three
    operands of a dequantisation, which each vertex packs for itself. The space is `[M, columns]`.

    Example:
        tile.quantized_matmul [8, 64] blocks<1, 4, 32, 8, f32> transpose_rhs vertex [2, 8]
          ins(%x, %w : memref<2x64xf32>, memref<1x2x320xui8>)
          outs(%y : memref<2x8xf32>)
    """

    name = "tile.quantized_matmul"
    OWN_INPUTS: ClassVar[int] = 2
    factors = prop_def(Integer, default_value=integer(1))
    transpose_rhs = opt_prop_def(UnitAttr)
    rounds = opt_prop_def(UnitAttr)
    assembly_format = (
        f"{_MATRIX} (`factors` $factors^)? {QUANTIZATION} (`transpose_rhs` $transpose_rhs^)? "
        f"(`rounds` $rounds^)? {OPERANDS}"
    )

    @property
    def rhs(self) -> Sequence[SSAValue]:
        return self.inputs[1 : 1 + self.factors.value.data]

    @property
    def extras(self) -> Sequence[SSAValue]:
        return self.inputs[1 + self.factors.value.data :]

    @property
    def is_packed(self) -> bool:
        return self.factors.value.data == 1

    @property
    def depth(self) -> int:
        return self.matrix_shape[bool(self.transpose_rhs)]

    @property
    def sums_along_blocks(self) -> bool:
        """Whether sums run along the blocks. Those of a gradient run across them."""
        return self.blocks.data.axis == bool(self.transpose_rhs)

    @property
    def space(self) -> Shape:
        *rows, columns = shape_of(self.output)
        return prod(rows), columns

    @property
    def flops(self) -> Size:
        return 2 * prod(self.space) * self.depth

    def may_overwrite(self, position: int) -> bool:
        return position > self.factors.value.data

    def check_operands(self) -> None:
        if self.is_packed:
            self.check_packed(self.inputs[1])
        else:
            self.check_unpacked(self.rhs)
        lhs, output = self.inputs[0], self.output
        require(rank_of(output) >= 2, "the output needs two axes", output.type)
        wanted = self.space[0], self.depth
        fits = shape_of(lhs) == wanted and widened(dtype_of(lhs)) == FLOAT32
        require(fits, f"the first input must be floats of shape {list(wanted)}", lhs.type)
        columns = self.matrix_shape[not self.transpose_rhs]
        require(self.space[1] == columns, f"the output needs {columns} columns", output.type)
        require(self.sums_along_blocks or not self.rounds, "rounds goes along blocks", self.blocks)
        self.check_whole_panels(1, PANEL_WIDTH)
        self.check_epilogue(FLOAT32)
