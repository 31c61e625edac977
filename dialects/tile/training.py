"""The codelets that training adds."""

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def

from ...support.dtypes import INT32, INT64, Shape, widened
from ..graph.ops.elementwise import FLOATS
from ..graph.ops.linear import pooled_shape
from ..syntax import Integer, require
from ..types import dtype_of, rank_of, shape_of
from .compute import OPERANDS, check_dtypes, check_shapes
from .linear import WINDOW, SlidingOp
from .nests import RowsOp


@irdl_op_definition
class CrossEntropyOp(RowsOp):
    """`graph.cross_entropy`, for the inputs `logits, labels`.

    Example:
        tile.cross_entropy vertex [1]
          ins(%logits, %labels : memref<2x10xf32>, memref<2xi64>)
          outs(%loss : memref<2xf32>)
    """

    name = "tile.cross_entropy"
    ignore = opt_prop_def(Integer)
    statistics = opt_prop_def(UnitAttr)
    OWN_INPUTS: ClassVar[int] = 2
    assembly_format = f"(`ignore` $ignore^)? (`statistics` $statistics^)? {OPERANDS}"

    def check_operands(self) -> None:
        self.check_bare(2)
        logits, labels = self.inputs
        require(self.row_length > 0, "rows must not be empty", logits.type)
        if self.statistics:
            self.check_rows(3)
        else:
            check_shapes([labels, self.output])
        require(shape_of(labels) == self.space, "each row needs one label", labels.type)
        require(dtype_of(labels) in (INT32, INT64), "labels must be i32 or i64", dtype_of(labels))
        dtype = widened(FLOATS.check(dtype_of(logits)))
        require(dtype_of(self.output) == dtype, f"the output must hold {dtype}", self.output.type)


@irdl_op_definition
class UnpoolOp(SlidingOp):
    """`graph.unpool`, for the inputs `input[N, ..., C], updates`.

    Windows overlap, so vertices divide only the batch and the channels.

    Example:
        tile.unpool taps [2] window<{stride = 2}> vertex [1, 3]
          ins(%x, %g : memref<1x8x3xf32>, memref<1x4x3xf32>)
          outs(%y : memref<1x8x3xf32>)
    """

    name = "tile.unpool"
    OWN_INPUTS: ClassVar[int] = 2
    assembly_format = f"{WINDOW} {OPERANDS}"

    @property
    def space(self) -> Shape:
        shape = shape_of(self.output)
        return shape[:1] + shape[-1:]

    def check_operands(self) -> None:
        self.check_bare(2)
        image, updates = self.inputs
        require(rank_of(image) >= 2, "the input needs a batch and channels", image.type)
        batch, *field, channels = shape_of(image)
        pooled = pooled_shape((batch, channels, *field), self.tap_counts, self.window)
        wanted = (batch, *pooled[2:], channels)
        require(shape_of(updates) == wanted, f"updates must have shape {[*wanted]}", updates.type)
        check_shapes([image, self.output])
        check_dtypes([updates, self.output])
        dtype = widened(FLOATS.check(dtype_of(image)))
        require(dtype_of(updates) == dtype, f"updates must hold {dtype}", dtype_of(updates))
