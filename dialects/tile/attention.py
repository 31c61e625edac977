"""The codelet for attention."""

from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def

from ...support.dims import Size
from ...support.dtypes import Shape
from ..graph.ops.attention import check_scoring, scores_shape
from ..syntax import require
from ..types import shape_of
from .compute import OPERANDS, CodeletOp


@irdl_op_definition
class AttentionOp(CodeletOp):
    """`graph.attention`, with any strides. Its space is `[matrices, queries]`.

    All operands have the same leading axes. The body finishes each score.

    Example:
        tile.attention vertex [1, 2]
          ins(%q, %k, %v : memref<2x8xf32>, memref<8x5xf32>, memref<5x4xf32>)
          outs(%y : memref<2x4xf32>)
    """

    name = "tile.attention"
    safe = opt_prop_def(UnitAttr)
    assembly_format = f"(`safe` $safe^)? {OPERANDS}"

    OWN_INPUTS: ClassVar[int] = 3

    @property
    def space(self) -> Shape:
        *batch, queries, _ = shape_of(self.output)
        return prod(batch), queries

    @property
    def flops(self) -> Size:
        depth, length = shape_of(self.inputs[1])[-2:]
        return 2 * prod(self.space) * length * (depth + shape_of(self.output)[-1])

    def may_overwrite(self, position: int) -> bool:
        return False

    def check_operands(self) -> None:
        require(len(self.outputs) == 1, f"{self.name} has one output", len(self.outputs))
        query, keys, values, *extras = shapes = [shape_of(input) for input in self.inputs]
        scores = scores_shape(query, keys, values)
        is_aligned = {shape[:-2] for shape in shapes} == {scores[:-2]}
        require(is_aligned, "operands must have the same leading axes", shapes)
        require(set(extras) <= {scores}, f"extra inputs must have shape {list(scores)}", extras)
        wanted, given = (*scores[:-1], values[-1]), shape_of(self.output)
        require(given == wanted, f"the output must have shape {list(wanted)}", given)
        check_scoring([*self.inputs[:3], self.output], self.extras, self.body)
