"""Codelets for matrix products and sliding windows. Images have their channels last."""

from abc import ABC, abstractmethod
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ...support.dims import Size, surely
from ...support.dtypes import (
    INT32,
    INT64,
    DType,
    Shape,
    accumulator,
    meets_floats_as_bytes,
    terms_per_lane,
    widened,
)
from ...support.sizes import ceil_div
from ..dims import Sizes, sizes_in
from ..graph import PANEL_WIDTH, Combiner, CombinerAttr, Window, WindowAttr
from ..graph.ops.elementwise import NUMBERS
from ..graph.ops.linear import NARROW_GROUPS
from ..syntax import Integer, integer, require
from ..types import dtype_of, rank_of, shape_of
from .compute import OPERANDS, CodeletOp, check_dtypes
from .nests import PointwiseOp
from .storage import layout_of


class ProductOp(CodeletOp, ABC):
    """A codelet that sums products of its first two inputs. The body is its epilogue."""

    OWN_INPUTS: ClassVar[int] = 2

    @property
    def working_dtype(self) -> DType:
        return accumulator(dtype_of(self.inputs[0]))

    @property
    @abstractmethod
    def terms(self) -> Size:
        """The number of products that each result sums."""

    @property
    def flops(self) -> Size:
        return 2 * prod(self.space) * self.terms

    @property
    def takes_bytes(self) -> bool:
        """Whether the second input holds integers, which the kernel converts to floats."""
        return False

    def check_types(self) -> None:
        dtypes = [NUMBERS.check(dtype_of(factor)) for factor in self.inputs[:2]]
        shared = accumulator(dtypes[1]) == self.working_dtype or self.takes_bytes
        require(shared, "element types must share an accumulator", dtypes)
        self.check_epilogue(self.working_dtype)


@irdl_op_definition
class GatherPanelsOp(CodeletOp):
    """`output[n, :]` is column `indices[n]` of so many `columns`, for the inputs `panels, indices`.

    Negative indices count from the end, and one out of range stops the run.

    Example:
        tile.gather_panels 9 vertex [3]
          ins(%w, %i : memref<1x1x4x16xf32>, memref<3xi64>)
          outs(%y : memref<3x4xf32>)
    """

    name = "tile.gather_panels"
    OWN_INPUTS: ClassVar[int] = 2
    columns = prop_def(Integer)
    assembly_format = f"$columns {OPERANDS}"

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:-1]

    def check_operands(self) -> None:
        self.check_bare(2)
        (panels, indices), count = self.inputs, ceil_div(self.columns.value.data, PANEL_WIDTH)
        check_dtypes([panels, self.output])
        wanted = (1, count, *shape_of(self.output)[-1:], PANEL_WIDTH)
        is_packed = rank_of(self.output) and shape_of(panels) == wanted
        require(is_packed, f"the panels must have shape {list(wanted)}", panels.type)
        fits = shape_of(indices) == self.space and dtype_of(indices) in (INT32, INT64)
        require(fits, "each row needs an index in i32 or i64", indices.type)


class GemmOp(ProductOp, ABC):
    """A codelet on the micro-kernel. Its space is `[matrices, rows, columns]`.

    A `packed` second input is row-major `[groups, panels, depth, 16]`, zero past the last column.
    For two inputs of bytes, or of bf16, it may interleave `n` = 4 or 2 terms of each tap:
    `[groups, panels, depth / n, 16 * n]`, zero past the last term.
    """

    packed = opt_prop_def(UnitAttr)

    @property
    def takes_bytes(self) -> bool:
        return bool(self.packed) and meets_floats_as_bytes(*map(dtype_of, self.inputs[:2]))

    @property
    def interleave(self) -> int:
        """The terms that one lane of a panel holds, whether packed before or in the kernel."""
        is_plain = self.packed and shape_of(self.inputs[1])[-1:] == (PANEL_WIDTH,)
        return 1 if is_plain else terms_per_lane(*map(dtype_of, self.inputs[:2]))

    def check_second_input(self, groups: int, taps: Size, depth: Size, unpacked: Shape) -> None:
        second, columns, n = self.inputs[1], self.space[2], self.interleave
        panels = groups, ceil_div(columns, PANEL_WIDTH), taps * ceil_div(depth, n), PANEL_WIDTH * n
        wanted = panels if self.packed else unpacked
        rule = f"the second input must have shape {list(wanted)}"
        require(shape_of(second) == wanted, rule, shape_of(second))
        if self.packed:
            require(layout_of(second).is_row_major, "panels must be row-major", second.type)
            self.check_whole_panels(2, PANEL_WIDTH)


@irdl_op_definition
class MatmulOp(GemmOp):
    """`output[..., M, N] = lhs[..., M, K] @ rhs[..., K, N]`, with any strides.

    Example:
        tile.matmul vertex [1, 2, 4]
          ins(%x, %w : memref<2x8xf32>, memref<8x4xf32>)
          outs(%y : memref<2x4xf32>)
    """

    name = "tile.matmul"
    assembly_format = f"(`packed` $packed^)? {OPERANDS}"

    @property
    def space(self) -> Shape:
        *batch, rows, columns = shape_of(self.output)
        return prod(batch), rows, columns

    @property
    def depth(self) -> Size:
        return shape_of(self.inputs[0])[-1]

    @property
    def terms(self) -> Size:
        return self.depth

    def check_operands(self) -> None:
        lhs, output = shape_of(self.inputs[0]), shape_of(self.output)
        fits = len(lhs) == len(output) >= 2 and lhs[:-1] == output[:-1]
        require(
            fits, "the first input and the output must share all but the last axis", [lhs, output]
        )
        self.check_second_input(1, 1, self.depth, (*output[:-2], self.depth, output[-1]))
        self.check_types()


class SlidingOp(CodeletOp, ABC):
    """A codelet that slides a window of `taps` over `input[N, ..., C]`."""

    taps = prop_def(Sizes)
    window = prop_def(WindowAttr)

    @property
    def tap_counts(self) -> Shape:
        """The `taps` as sizes. They are open in the gradient of a kernel over open images."""
        return sizes_in(self.taps)

    def check_window(self) -> None:
        windows, taps = self.window.data, self.tap_counts
        ranks = (rank_of(self.inputs[0]), rank_of(self.output), len(taps) + 2)
        rule = f"the input, the output and the taps need {len(windows)} spatial axes"
        require(set(ranks) == {len(windows) + 2}, rule, [rank - 2 for rank in ranks])
        is_plain = all(window.is_plain for window in windows)
        require(is_plain, "kernels take only pad, kernel_dilation and stride", self.window)
        batch, *field, _ = shape_of(self.inputs[0])
        wanted = batch, *map(Window.output_size, windows, field, taps)
        rule = f"the output must start with the axes {list(wanted)}"
        require(shape_of(self.output)[:-1] == wanted, rule, shape_of(self.output))

    def check_same_channels(self) -> Size:
        channels, given = shape_of(self.inputs[0])[-1], shape_of(self.output)[-1]
        require(given == channels, f"the output needs {channels} channels", given)
        return channels


WINDOW = "`taps` custom<SizeProperty>($taps) `window` `` $window"


@irdl_op_definition
class ConvOp(GemmOp, SlidingOp):
    """Correlates `input[N, ..., G * Ci]` with `kernel[*taps, Ci, G * Co]`.

    Its space is `[G, output pixels, Co]`. The input has the accumulator's type, unless both
    inputs are bytes or bf16. Each pixel's channels lie side by side.

    Example:
        tile.conv taps [3] window<{}> vertex [1, 6, 4]
          ins(%x, %kernel : memref<1x8x2xf32>, memref<3x2x4xf32>)
          outs(%y : memref<1x6x4xf32>)
    """

    name = "tile.conv"
    groups = prop_def(Integer, default_value=integer(1))
    assembly_format = f"(`packed` $packed^)? {WINDOW} (`groups` $groups^)? {OPERANDS}"

    @property
    def space(self) -> Shape:
        *pixels, channels = shape_of(self.output)
        return self.groups.value.data, prod(pixels), channels // self.groups.value.data

    @property
    def depth(self) -> Size:
        """The input channels of one group."""
        return shape_of(self.inputs[0])[-1] // self.groups.value.data

    @property
    def terms(self) -> Size:
        return prod(self.tap_counts) * self.depth

    def check_operands(self) -> None:
        self.check_window()
        input, groups, taps = self.inputs[0], self.groups.value.data, self.tap_counts
        channels = shape_of(input)[-1], shape_of(self.output)[-1]
        divides = groups > 0 and all(count % groups == 0 for count in channels)
        require(divides, f"channels must divide into {groups} groups", channels)
        is_adjacent = surely(self.depth, 1) or layout_of(input).strides[-1] == 1
        is_readable = is_adjacent and (dtype_of(input) == self.working_dtype or self.interleave > 1)
        require(
            is_readable, f"the input needs adjacent channels of {self.working_dtype}", input.type
        )
        self.check_second_input(groups, prod(taps), self.depth, (*taps, self.depth, channels[1]))
        self.check_types()


@irdl_op_definition
class DepthwiseOp(ProductOp, SlidingOp, PointwiseOp):
    """Correlates each channel of `input[N, ..., C]` with its own in `kernel[*taps, C]`.

    With `kernel[*taps, W, C]`, each channel reads all those of its group of 2, 4 or 8.

    Example:
        tile.depthwise taps [3] window<{}> vertex [1, 1, 4]
          ins(%x, %kernel : memref<1x8x4xf32>, memref<3x4xf32>)
          outs(%y : memref<1x6x4xf32>)
    """

    name = "tile.depthwise"
    assembly_format = f"{WINDOW} {OPERANDS}"

    @property
    def group_width(self) -> int:
        return int(prod(shape_of(self.inputs[1])[len(self.tap_counts) : -1]))

    @property
    def terms(self) -> Size:
        return prod(self.tap_counts) * self.group_width

    def check_operands(self) -> None:
        self.check_window()
        require(len(self.tap_counts), "the input needs a spatial axis", shape_of(self.inputs[0]))
        channels, given, width = self.check_same_channels(), self.inputs[1], self.group_width
        wanted = (*self.tap_counts, *([width] if width in NARROW_GROUPS else []), channels)
        require(shape_of(given) == wanted, f"the kernel must have shape {list(wanted)}", given.type)
        cut = [channels, *(self.extents or ())[-1:]]
        is_whole = all(count % width == 0 for count in cut)
        require(is_whole, f"the channels and a vertex must hold whole groups of {width}", cut)
        is_adjacent = layout_of(self.inputs[0]).has_dense_rows
        require(is_adjacent, "the input needs adjacent channels", self.inputs[0].type)
        self.check_types()


@irdl_op_definition
class PoolOp(SlidingOp, PointwiseOp):
    """`graph.pool` over `input[N, ..., C]`. The body is its epilogue.

    Example:
        tile.pool max taps [2] window<{stride = 2}> vertex [1, 4, 3]
          ins(%x : memref<1x8x3xf32>)
          outs(%y : memref<1x4x3xf32>)
    """

    name = "tile.pool"
    combiner = prop_def(CombinerAttr)
    assembly_format = f"$combiner {WINDOW} {OPERANDS}"

    @property
    def working_dtype(self) -> DType:
        return widened(dtype_of(self.inputs[0]))

    def check_operands(self) -> None:
        self.check_window()
        self.check_same_channels()
        self.combiner.check(Combiner.MAX, Combiner.SUM)
        self.check_epilogue(NUMBERS.check(self.working_dtype))
