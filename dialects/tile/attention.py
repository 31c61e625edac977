"""The codelets for attention and its gradient."""

from abc import ABC
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def

from ...support.dims import Size
from ...support.dtypes import FLOAT32, Shape
from ..graph.ops.attention import STATISTICS, check_gradient, check_scoring, scores_shape
from ..syntax import require
from ..types import dtype_of, shape_of
from .compute import OPERANDS, CodeletOp


class ScoringCodeletOp(CodeletOp, ABC):
    """A codelet that computes attention's scores and keeps none. Its body finishes each."""

    def may_overwrite(self, position: int) -> bool:
        return False

    def check_scores(self) -> Shape:
        """Verifies that all operands have the scores' leading axes, and gives the scores' shape."""
        require(len(self.outputs) == 1, f"{self.name} has one output", len(self.outputs))
        shapes, extras = [*map(shape_of, self.inputs)], [*map(shape_of, self.extras)]
        scores = scores_shape(*shapes[:3])
        is_aligned = {shape[:-2] for shape in shapes} == {scores[:-2]}
        require(is_aligned, "operands must have the same leading axes", shapes)
        require(set(extras) <= {scores}, f"extra inputs must have shape {list(scores)}", extras)
        return scores


@irdl_op_definition
class AttentionOp(ScoringCodeletOp):
    """`graph.attention`, with any strides. Its space is `[matrices, queries]`.

    All operands have the same leading axes. The body finishes each score.

    Example:
        tile.attention vertex [1, 2]
          ins(%q, %k, %v : memref<2x8xf32>, memref<8x5xf32>, memref<5x4xf32>)
          outs(%y : memref<2x4xf32>)
    """

    name = "tile.attention"
    safe = opt_prop_def(UnitAttr)
    statistics = opt_prop_def(UnitAttr)
    assembly_format = f"(`safe` $safe^)? (`statistics` $statistics^)? {OPERANDS}"

    OWN_INPUTS: ClassVar[int] = 3

    @property
    def space(self) -> Shape:
        *batch, queries, _ = shape_of(self.output)
        return prod(batch), queries

    @property
    def flops(self) -> Size:
        depth, length = shape_of(self.inputs[1])[-2:]
        return 2 * prod(self.space) * length * (depth + shape_of(self.inputs[2])[-1])

    def check_operands(self) -> None:
        scores, given = self.check_scores(), shape_of(self.output)
        wanted = (*scores[:-1], shape_of(self.inputs[2])[-1] + STATISTICS * bool(self.statistics))
        require(given == wanted, f"the output must have shape {list(wanted)}", given)
        dtype = dtype_of(self.output)
        require(dtype == FLOAT32 or not self.statistics, "statistics must be f32", dtype)
        check_scoring([*self.inputs[:3], self.output], self.extras, self.body)


@irdl_op_definition
class AttentionGradientOp(ScoringCodeletOp):
    """`graph.attention_gradient`, with any strides. Its space is `[matrices]`.

    All operands have the same leading axes.

    Example:
        tile.attention_gradient vertex [1]
          ins(%q, %k, %v, %forward, %g
              : memref<2x8xf32>, memref<8x5xf32>, memref<5x4xf32>, memref<2x6xf32>, memref<2x4xf32>)
          outs(%all : memref<76xf32>) body {
        ^bb0(%product: f32):
          %one = arith.constant 1.0 : f32
          graph.yield %product, %one, %one : f32, f32, f32
        }
    """

    name = "tile.attention_gradient"

    OWN_INPUTS: ClassVar[int] = 5

    @property
    def space(self) -> Shape:
        return (prod(shape_of(self.output)[:-1]),)

    @property
    def flops(self) -> Size:
        *rows, depth = shape_of(self.inputs[0])
        length, width = shape_of(self.inputs[2])[-2:]
        return 2 * prod(rows) * length * (3 * depth + 2 * width)

    def check_operands(self) -> None:
        self.check_scores()
        check_gradient(self.inputs, self.output, self.body)
