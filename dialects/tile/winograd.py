"""Codelets for Winograd's method, in f32. Images have their channels last and side by side."""

from abc import ABC, abstractmethod
from math import prod
from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def

from ...support.dims import Size
from ...support.dtypes import FLOAT32, Shape
from ...support.sizes import ceil_div
from ..graph import PANEL_WIDTH, WindowAttr, winograd
from ..syntax import Integer, require
from ..types import dtype_of, rank_of, shape_of
from .compute import OPERANDS, CodeletOp
from .storage import layout_of


class WinogradCodeletOp(CodeletOp, ABC):
    """A codelet that cuts the result of a 3 x 3 convolution into squares of side `tile`."""

    tile = prop_def(Integer)
    window = prop_def(WindowAttr)
    assembly_format = f"`tile` $tile `window` `` $window {OPERANDS}"

    OWN_INPUTS: ClassVar[int] = 2

    @property
    @abstractmethod
    def tiled(self) -> SSAValue:
        """The convolution's result, or its gradient."""

    @property
    def points(self) -> int:
        """The products for each tile and pair of channels."""
        return winograd.patch_size(self.tile.value.data) ** 2

    @property
    def grid(self) -> Shape:
        """The number of tiles along the batch, the height and the width."""
        batch, *field, _ = shape_of(self.tiled)
        return batch, *winograd.tile_counts(tuple(field), self.tile.value.data)

    @property
    def channels(self) -> tuple[Size, Size]:
        return shape_of(self.inputs[0])[-1], shape_of(self.tiled)[-1]

    @property
    def flops(self) -> Size:
        return 2 * self.points * prod(self.grid) * prod(self.channels)

    def check_tiles(self) -> None:
        winograd.patch_size(self.tile.value.data)
        windows, ranks = self.window.data, [rank_of(self.inputs[0]), rank_of(self.tiled)]
        only_pads = len(windows) == 2 and all(window.only_pads for window in windows)
        require(only_pads, "Winograd's method takes two axes that only pad", self.window)
        require(ranks == [4, 4], "images need four axes", ranks)
        batch, *field, _ = shape_of(self.inputs[0])
        wanted = (batch, *(w.output_size(n, 3) for w, n in zip(windows, field, strict=True)))
        given = shape_of(self.tiled)
        require(given[:-1] == wanted, f"the result must start with the axes {list(wanted)}", given)
        for input in self.inputs[:2]:
            is_readable = layout_of(input).has_dense_rows and dtype_of(input) == FLOAT32
            require(is_readable, "inputs need adjacent channels of float32", input.type)


@irdl_op_definition
class WinogradOp(WinogradCodeletOp):
    """Correlates `input[N, H, W, Ci]` with a 3 x 3 kernel, which comes transformed and in panels.

    Its space is `[tiles, Co]`. The body is its epilogue.

    Example:
        tile.winograd tile 2 window<{}, {}> vertex [1, 3]
          ins(%x, %panels : memref<1x4x4x2xf32>, memref<1x1x32x16xf32>)
          outs(%y : memref<1x2x2x3xf32>)
    """

    name = "tile.winograd"

    @property
    def tiled(self) -> SSAValue:
        return self.output

    @property
    def space(self) -> Shape:
        return prod(self.grid), self.channels[1]

    def check_operands(self) -> None:
        self.check_tiles()
        (depth, columns), panels, most = self.channels, self.inputs[1], winograd.CHANNELS[-1]
        require(int(depth) in winograd.CHANNELS, f"the input needs 1 to {most} channels", depth)
        wanted = (1, ceil_div(columns, PANEL_WIDTH), self.points * depth, PANEL_WIDTH)
        fits = shape_of(panels) == wanted and layout_of(panels).is_row_major
        require(fits, f"the panels must be row-major, of shape {list(wanted)}", panels.type)
        self.check_whole_panels(1, PANEL_WIDTH)
        self.check_epilogue(FLOAT32)


@irdl_op_definition
class WinogradGradientOp(WinogradCodeletOp):
    """The gradient of a 3 x 3 kernel, from `input[N, H, W, Ci]` and that of the result.

    The tiles are dealt into parts, and `output[parts, 3, 3, Ci, Co]` gets each part's own sum.
    Its space is `[parts, Ci, Co]`.

    Example:
        tile.winograd_gradient tile 2 window<{}, {}> vertex [1, 2, 3]
          ins(%x, %g : memref<1x4x4x2xf32>, memref<1x2x2x3xf32>)
          outs(%y : memref<1x3x3x2x3xf32>)
    """

    name = "tile.winograd_gradient"

    @property
    def tiled(self) -> SSAValue:
        return self.inputs[1]

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[0], *self.channels

    def check_operands(self) -> None:
        self.check_bare(inputs=2)
        self.check_tiles()
        wanted, output = (*winograd.TAPS, *self.channels), self.output
        fits = shape_of(output)[1:] == wanted and dtype_of(output) == FLOAT32
        require(fits, f"the output must hold parts of {list(wanted)} in float32", output.type)
