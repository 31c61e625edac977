"""Elementwise work that runs as one kernel."""

from collections.abc import Container, Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import irdl_op_definition, region_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsolatedFromAbove

from ...scalar import check_body
from ...syntax import require
from ...types import check_size, dtype_of, encoding_of, shape_of
from .base import IN_PLACE, OverwritingOp, check_broadcast


@irdl_op_definition
class FusedOp(OverwritingOp):
    """Runs a scalar body at each position of the results, whose shape the inputs broadcast to.

    The body sees 16-bit floats as f32, and unsigned integers as signless ones.

    Example:
        %y = graph.fused %x, %z : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
        ^bb0(%a: f32, %b: f32):
          %c = arith.mulf %a, %b : f32
          graph.yield %c : f32
        }
    """

    name = "graph.fused"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())
    assembly_format = f"$inputs {IN_PLACE} attr-dict `:` functional-type($inputs, $outputs) $body"

    def __init__(self, inputs: Sequence[SSAValue], types: Sequence[Attribute], body: Region):
        super().__init__(operands=[inputs], result_types=[types], regions=[body])

    @property
    def aliasable_operands(self) -> Container[int]:
        return range(len(self.operands))

    def verify_(self) -> None:
        super().verify_()
        shapes = [shape_of(output) for output in self.outputs]
        require(len(set(shapes)) == 1, "the results must have one shape", shapes)
        for value in (*self.inputs, *self.outputs):
            check_size(shape_of(value), dtype_of(value))
            check_broadcast("inputs", [value], shapes[0])
            require(encoding_of(value) is None, "tensors must not be packed", value.type)
        check_body(self.body, [*map(dtype_of, self.inputs)], [*map(dtype_of, self.outputs)])
