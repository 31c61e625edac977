"""Ops that use one tensor's elements as positions in another."""

from collections.abc import Container, Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from ....support.dtypes import INT32, INT64, Shape
from ...syntax import SIGNATURE, Integer, integer, require
from ...types import dtype_of, encoding_of, shape_of, tensor_type
from ..enumerations import SCATTER_COMBINERS, Combiner, CombinerAttr
from ..panels import Panels, PanelsAttr
from .base import (
    IN_PLACE_SIGNATURE,
    OverwritingOp,
    TensorOp,
    broadcast_shapes,
    common_dtype,
    same_shape,
)
from .elementwise import NUMBERS


def indexed_shape(input: SSAValue, indices: Sequence[SSAValue], axis: int) -> Shape:
    """The shape of NumPy's `input[:, ..., :, *indices]`, with `axis` colons."""
    shape, end = shape_of(input), axis + len(indices)
    rule = f"indices must address some of the input's {len(shape)} axes"
    require(0 <= axis < end <= len(shape), rule, f"{len(indices)} from axis {axis}")
    for index in indices:
        require(dtype_of(index) in (INT32, INT64), "indices must be i32 or i64", dtype_of(index))
    return (*shape[:axis], *broadcast_shapes([*map(shape_of, indices)]), *shape[end:])


@irdl_op_definition
class GatherOp(TensorOp):
    """NumPy's `input[:, ..., :, *indices]`, with `axis` colons.

    The indices broadcast together, and count from the end if negative. An index out of
    range stops the run with an error.

    Example:
        %y = graph.gather %x[%i] axis 0 : tensor<9x4xf32>, tensor<3xi64> -> tensor<3x4xf32>
    """

    name = "graph.gather"
    input = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis = prop_def(Integer)
    assembly_format = f"$input `` `[` $indices `]` `axis` $axis {SIGNATURE}"

    def __init__(self, input: SSAValue, indices: Sequence[SSAValue], axis: int):
        super().__init__([input, indices], {"axis": integer(axis)})

    def infer_type(self) -> TensorType:
        shape = indexed_shape(self.input, self.indices, self.axis.value.data)
        return tensor_type(shape, dtype_of(self.input))


@irdl_op_definition
class GatherPanelsOp(TensorOp):
    """Columns of a matrix in panels, each as a row of the result, with `graph.gather`'s indices.

    Example:
        %y = graph.gather_panels %w[%i]
          : tensor<9x4xf32, #graph.panels<[1, 0], 1>>, tensor<3xi64> -> tensor<3x4xf32>
    """

    name = "graph.gather_panels"
    input = operand_def(TensorType)
    indices = operand_def(TensorType)
    assembly_format = f"$input `` `[` $indices `]` {SIGNATURE}"

    def __init__(self, input: SSAValue, indices: SSAValue):
        super().__init__([input, indices])

    @property
    def column_axis(self) -> int:
        return int(encoding_of(self.input) != PanelsAttr(Panels((1, 0))))

    def packed_operand(self) -> tuple[int, PanelsAttr]:
        return 0, PanelsAttr(Panels((1 - self.column_axis, self.column_axis)))

    def infer_type(self) -> TensorType:
        shape = shape_of(self.input)
        is_packed = len(shape) == 2 and encoding_of(self.input) is not None
        require(is_packed, "the input must be a matrix in panels", self.input.type)
        rows = indexed_shape(self.input, [self.indices], 0)[:-1]
        return tensor_type((*rows, shape[1 - self.column_axis]), dtype_of(self.input))


@irdl_op_definition
class ScatterOp(OverwritingOp, TensorOp):
    """The input, with `updates` combined into the elements that a gather would read.

    Updates to one element are applied in row-major order.

    Example:
        %y = graph.scatter sum %updates into %x[%i] axis 0
          : tensor<3xf32>, tensor<9xf32>, tensor<3xi64> -> tensor<9xf32>
    """

    name = "graph.scatter"
    updates = operand_def(TensorType)
    input = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis = prop_def(Integer)
    combiner = prop_def(CombinerAttr)
    assembly_format = (
        f"$combiner $updates `into` $input `` `[` $indices `]` `axis` $axis {IN_PLACE_SIGNATURE}"
    )

    def __init__(
        self,
        combiner: Combiner,
        updates: SSAValue,
        input: SSAValue,
        indices: Sequence[SSAValue],
        axis: int,
    ):
        properties = {"axis": integer(axis), "combiner": CombinerAttr(combiner)}
        super().__init__([updates, input, indices], properties)

    @property
    def aliasable_operands(self) -> Container[int]:
        return (1,)

    def infer_type(self) -> TensorType:
        self.combiner.check(*SCATTER_COMBINERS)
        shape = indexed_shape(self.input, self.indices, self.axis.value.data)
        given = shape_of(self.updates)
        require(same_shape(given, shape), f"updates must have shape {list(shape)}", given)
        dtype = common_dtype([self.input, self.updates])
        if self.combiner.data != Combiner.REPLACE:
            NUMBERS.check(dtype)
        return tensor_type(shape_of(self.input), dtype)
