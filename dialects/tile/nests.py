"""Codelets that are plain loop nests. Views have already broadcast and ordered their axes."""

from abc import ABC
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import Float64Type, FloatAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ...support.dims import Size, upper
from ...support.dtypes import BFLOAT16, FLOAT32, INT32, INT64, Shape, widened
from ..dims import DimsAttr
from ..graph import REDUCE_COMBINERS, SCATTER_COMBINERS, Combiner, CombinerAttr
from ..graph.ops.elementwise import FLOATS, NUMBERS
from ..scalar import check_body
from ..strided import Layout
from ..syntax import require
from ..types import dtype_of, rank_of, shape_of
from .compute import OPERANDS, CodeletOp, check_dtypes, check_shapes
from .storage import layout_of


class PointwiseOp(CodeletOp, ABC):
    """A codelet whose vertices divide the output's own axes."""

    @property
    def space(self) -> Shape:
        return shape_of(self.output)


@irdl_op_definition
class MapOp(PointwiseOp):
    """Runs a scalar body at each position of its operands, which all have one shape.

    Example:
        tile.map vertex [2] ins(%x : memref<4xf32>) outs(%y : memref<4xf32>) body {
        ^bb0(%a: f32):
          %b = math.exp %a : f32
          graph.yield %b : f32
        }
    """

    name = "tile.map"
    OWN_INPUTS: ClassVar[int] = 0

    def check_operands(self) -> None:
        check_shapes(self.operands)
        require(self.body is not None, "tile.map needs a body", "none")
        assert self.body is not None
        check_body(self.body, [*map(dtype_of, self.inputs)], [*map(dtype_of, self.outputs)])


@irdl_op_definition
class IotaOp(PointwiseOp):
    """Fills a vector with `0, 1, 2, ...`.

    Example:
        tile.iota vertex [2] outs(%y : memref<4xi64>)
    """

    name = "tile.iota"
    OWN_INPUTS: ClassVar[int] = 0

    def check_operands(self) -> None:
        self.check_bare(0)
        is_vector = rank_of(self.output) == 1 and dtype_of(self.output) == INT64
        require(is_vector, "the output must be a vector of i64", self.output.type)


@irdl_op_definition
class SizesOp(CodeletOp):
    """Fills a vector with the values that sizes have in this run. It is one vertex.

    Example:
        %in = tile.input "in" : memref<?xf32, #graph.dims<n[0:8]>>
        tile.sizes #graph.dims<2 * n[0:8], 3> vertex [] outs(%y : memref<2xi64>)
    """

    name = "tile.sizes"
    sizes = prop_def(DimsAttr)
    OWN_INPUTS: ClassVar[int] = 0
    assembly_format = f"qualified($sizes) {OPERANDS}"

    @property
    def space(self) -> Shape:
        return ()

    def check_operands(self) -> None:
        self.check_bare(0)
        count = len(self.sizes.data)
        fits = shape_of(self.output) == (count,) and dtype_of(self.output) == INT64
        require(fits, f"the output must be a vector of {count} i64", self.output.type)


@irdl_op_definition
class ReduceOp(PointwiseOp):
    """Combines the input along the trailing axes, which the output lacks.

    Example:
        tile.reduce sum vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2xf32>)
    """

    name = "tile.reduce"
    combiner = prop_def(CombinerAttr)
    assembly_format = f"$combiner {OPERANDS}"

    def check_operands(self) -> None:
        self.check_bare(1)
        self.combiner.check(*REDUCE_COMBINERS)
        dtype = dtype_of(self.inputs[0])
        (FLOATS if self.combiner.data == Combiner.MEAN else NUMBERS).check(dtype)
        is_alike = widened(dtype) == widened(dtype_of(self.output))
        require(is_alike, f"the output must hold {dtype}", dtype_of(self.output))
        shape, kept = shape_of(self.inputs[0]), self.space
        extends = len(shape) > len(kept) and shape[: len(kept)] == kept
        require(extends, f"the input must have further axes after {list(kept)}", shape)


@irdl_op_definition
class ExtremesOp(PointwiseOp):
    """The least and the greatest element of each part of a vector of floats, in one pass.

    The outputs have an element for each part. Parts are nearly equal, and some may be empty.

    Example:
        tile.extremes vertex [1] ins(%x : memref<256xf32>)
          outs(%low, %high : memref<2xf32>, memref<2xf32>)
    """

    name = "tile.extremes"

    def check_operands(self) -> None:
        shapes = [shape_of(x) for x in self.operands]
        fits = len(self.inputs) == 1 and [*map(len, shapes)] == [1, 1, 1] and self.body is None
        require(fits, "it takes a vector and no body, and gives two vectors", shapes)
        FLOATS.check(dtype_of(self.inputs[0]))
        check_dtypes(self.operands)
        check_shapes(self.outputs)


def _check_indexing(table: SSAValue, elements: SSAValue, indices: Sequence[SSAValue]) -> None:
    check_dtypes([table, elements])
    check_shapes([elements, *indices])
    shape, space = shape_of(table), shape_of(elements)
    fits = indices and shape[: len(space)] == space and len(shape) == len(space) + len(indices)
    require(fits, f"the table must have the axes {list(space)} and then one per index", shape)
    for index in indices:
        require(dtype_of(index) in (INT32, INT64), "indices must be i32 or i64", dtype_of(index))


@irdl_op_definition
class GatherOp(PointwiseOp):
    """`output[p] = table[p, index_0[p], ...]`, for the inputs `table, index_0, ...`.

    Negative indices count from the end, and one out of range stops the run.

    Example:
        tile.gather vertex [4]
          ins(%table, %i : memref<4x8xf32, strided<[0, 1]>>, memref<4xi64>)
          outs(%y : memref<4xf32>)
    """

    name = "tile.gather"

    def check_operands(self) -> None:
        self.check_bare(len(self.inputs))
        _check_indexing(self.inputs[0], self.output, self.extras)

    def may_overwrite(self, position: int) -> bool:
        return False


@irdl_op_definition
class ScatterOp(CodeletOp):
    """Combines `updates[p]` into `output[p, index_0[p], ...]`, for inputs `updates, index_0, ...`.

    One vertex covers each axis along which the output stands still, in order.

    Example:
        tile.scatter sum vertex [4]
          ins(%updates, %i : memref<4xf32>, memref<4xi64>)
          outs(%y : memref<4x8xf32, strided<[0, 1]>>)
    """

    name = "tile.scatter"
    combiner = prop_def(CombinerAttr)
    assembly_format = f"$combiner {OPERANDS}"

    @property
    def space(self) -> Shape:
        return shape_of(self.inputs[0])

    def check_operands(self) -> None:
        self.check_bare(len(self.inputs))
        self.combiner.check(*SCATTER_COMBINERS)
        _check_indexing(self.output, self.inputs[0], self.extras)
        if self.combiner.data != Combiner.REPLACE:
            NUMBERS.check(dtype_of(self.output))

    def may_overwrite(self, position: int) -> bool:
        return False

    def written_layout(self, output: SSAValue) -> Layout:
        layout, most = layout_of(output), [upper(size) for size in self.space]
        within_a_vertex = {
            axis
            for axis, extent in enumerate(self.extents or most)
            if layout.strides[axis] == 0 and extent >= most[axis]
        }
        return layout.select([a for a in range(len(layout.shape)) if a not in within_a_vertex])


class RowsOp(CodeletOp, ABC):
    """A codelet that treats each row along the last axis by itself."""

    @property
    def space(self) -> Shape:
        return shape_of(self.inputs[0])[:-1]

    @property
    def row_length(self) -> Size:
        require(rank_of(self.inputs[0]) > 0, "the input needs an axis", self.inputs[0].type)
        return shape_of(self.inputs[0])[-1]

    def check_rows(self, length: Size) -> None:
        shape, wanted = shape_of(self.output), (*self.space, length)
        require(shape == wanted, f"the output must have shape {list(wanted)}", shape)


@irdl_op_definition
class SoftmaxOp(RowsOp):
    """`graph.softmax` along the last axis.

    Example:
        tile.softmax vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
    """

    name = "tile.softmax"
    log = opt_prop_def(UnitAttr)
    safe = opt_prop_def(UnitAttr)
    assembly_format = f"(`log` $log^)? (`safe` $safe^)? {OPERANDS}"

    def check_operands(self) -> None:
        self.check_bare(1)
        self.check_rows(self.row_length)
        if [*map(dtype_of, self.operands)] != [FLOAT32, BFLOAT16]:
            check_dtypes(self.operands)
        FLOATS.check(dtype_of(self.output))

    def may_overwrite(self, position: int) -> bool:
        return True


@irdl_op_definition
class NormalizeOp(RowsOp):
    """`graph.normalize` along the last axis. The body is its epilogue.

    Example:
        tile.normalize epsilon 1.0e-05 vertex [1]
          ins(%x : memref<2x4xf32>)
          outs(%y : memref<2x4xf32>)
    """

    name = "tile.normalize"
    epsilon = prop_def(FloatAttr[Float64Type])
    centered = opt_prop_def(UnitAttr)
    assembly_format = f"`epsilon` $epsilon (`centered` $centered^)? {OPERANDS}"

    def check_operands(self) -> None:
        self.check_rows(self.row_length)
        self.check_epilogue(widened(FLOATS.check(dtype_of(self.inputs[0]))))

    def may_overwrite(self, position: int) -> bool:
        return True


@irdl_op_definition
class ScanOp(RowsOp):
    """`graph.scan` along the last axis.

    Example:
        tile.scan sum vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xf32>)
    """

    name = "tile.scan"
    combiner = prop_def(CombinerAttr)
    assembly_format = f"$combiner {OPERANDS}"

    def check_operands(self) -> None:
        self.check_bare(1)
        self.check_rows(self.row_length)
        self.combiner.check(Combiner.SUM, Combiner.PROD)
        check_dtypes(self.operands)
        NUMBERS.check(dtype_of(self.output))


class RankingOp(RowsOp, ABC):
    """A codelet that gives positions in each row."""

    def check_positions(self, count: Size) -> None:
        self.check_bare(1)
        self.check_rows(count)
        NUMBERS.check(dtype_of(self.inputs[0]))
        require(dtype_of(self.output) == INT64, "positions are i64", dtype_of(self.output))


@irdl_op_definition
class ArgReduceOp(RankingOp):
    """`graph.arg_reduce` along the last axis.

    Example:
        tile.arg_reduce max vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x1xi64>)
    """

    name = "tile.arg_reduce"
    combiner = prop_def(CombinerAttr)
    last = opt_prop_def(UnitAttr)
    assembly_format = f"$combiner (`last` $last^)? {OPERANDS}"

    def check_operands(self) -> None:
        require(self.row_length > 0, "rows must not be empty", self.inputs[0].type)
        self.check_positions(1)
        self.combiner.check(Combiner.MAX, Combiner.MIN)


@irdl_op_definition
class ArgSortOp(RankingOp):
    """`graph.arg_sort` along the last axis.

    Example:
        tile.arg_sort vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2x4xi64>)
    """

    name = "tile.arg_sort"
    descending = opt_prop_def(UnitAttr)
    assembly_format = f"(`descending` $descending^)? {OPERANDS}"

    def check_operands(self) -> None:
        self.check_positions(self.row_length)
