"""The codelet for greedy non-maximum suppression."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from ...support.dtypes import BOOL, Shape
from ..graph.ops.suppression import suppressed_shape
from ..syntax import require
from ..types import dtype_of, shape_of
from .compute import CodeletOp


@irdl_op_definition
class SuppressOp(CodeletOp):
    """`graph.suppress`, for the inputs `boxes, candidates, most, overlap`. A row is serial.

    Example:
        tile.suppress vertex [1] ins(%boxes, %candidates, %most, %overlap
          : memref<2x9x4xf32>, memref<2xi64>, memref<2xi64>, memref<2xf32>)
          outs(%kept : memref<2x9xi1>)
    """

    name = "tile.suppress"
    OWN_INPUTS: ClassVar[int] = 4

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:-1]

    def check_operands(self) -> None:
        self.check_bare(4)
        shape = suppressed_shape(self.inputs)
        fits = shape_of(self.output) == shape and dtype_of(self.output) == BOOL
        require(fits, f"the output must hold {list(shape)} i1", self.output.type)
