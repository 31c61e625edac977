"""Greedy non-maximum suppression."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def

from ....support.dtypes import BOOL, FLOAT32, INT64, Shape
from ...syntax import SIGNATURE, require
from ...types import dtype_of, shape_of, tensor_type
from .base import TensorOp


def suppressed_shape(operands: Sequence[SSAValue]) -> Shape:
    """The shape of the flags, given the operands of a suppression at either level."""
    boxes, *settings = operands
    shape, dtypes = shape_of(boxes), [*map(dtype_of, operands)]
    require(len(shape) > 1 and shape[-1] == 4, "boxes must have shape [..., n, 4]", shape)
    require(dtypes == [FLOAT32, INT64, INT64, FLOAT32], "expected f32, i64, i64 and f32", dtypes)
    for setting in settings:
        require(shape_of(setting) == shape[:-2], "each row needs one setting", setting.type)
    return shape[:-1]


@irdl_op_definition
class SuppressOp(TensorOp):
    """Flags for the boxes that greedy non-maximum suppression keeps, in each row of boxes.

    A box is its two lower and then its two upper coordinates. The first `candidates` boxes are
    taken in order. One is kept unless `most` are kept already, or its intersection over union with
    a kept one exceeds `overlap`. Boxes that share no area never suppress each other.

    Example:
        %kept = graph.suppress %boxes, %candidates, %most, %overlap
          : tensor<2x9x4xf32>, tensor<2xi64>, tensor<2xi64>, tensor<2xf32> -> tensor<2x9xi1>
    """

    name = "graph.suppress"
    boxes = operand_def(TensorType)
    candidates = operand_def(TensorType)
    most = operand_def(TensorType)
    overlap = operand_def(TensorType)
    assembly_format = f"$boxes `,` $candidates `,` $most `,` $overlap {SIGNATURE}"

    def __init__(self, boxes: SSAValue, candidates: SSAValue, most: SSAValue, overlap: SSAValue):
        super().__init__([boxes, candidates, most, overlap])

    def infer_type(self) -> TensorType:
        return tensor_type(suppressed_shape(self.operands), BOOL)
