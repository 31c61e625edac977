"""The codelets that write and read a decoder's key-value cache."""

from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def

from ...support.dims import Size
from ...support.dtypes import FLOAT32, INT64, Shape
from ...support.sizes import ceil_div
from ..graph import PANEL_WIDTH
from ..graph.ops.attention import WIDEST_HEAD, check_attention_dtypes
from ..graph.ops.cache import (
    check_append,
    check_cached_attention,
    lies_by_places,
    panels_of,
    places_in,
)
from ..syntax import Integer, require
from ..types import dtype_of, shape_of, tensor_type
from .compute import OPERANDS, CodeletOp
from .storage import layout_of

BLOCK_PLACES = 128
"""The places of a cache that share one partial softmax."""

STATISTICS_LINES = 2
"""The lines of a partial result before its sums: the largest score, and the terms of the total."""


def partials_shape(query: Shape, values: Shape, window: Integer | None) -> Shape:
    """The shape that holds a partial result for each query and each block that it may see."""
    blocks = ceil_div(places_in(values, holds_keys=False), BLOCK_PLACES)
    if window is not None:
        blocks = min(blocks, ceil_div(window.value.data, BLOCK_PLACES) + 1)
    return *query[:-1], blocks, STATISTICS_LINES + panels_of(values), PANEL_WIDTH


def _check_lines(operand: SSAValue) -> None:
    layout = layout_of(operand)
    is_dense = layout.select(range(len(layout.shape))[-2:]).is_row_major
    require(is_dense, "the last two axes must be dense", operand.type)


def _check_partials(partials: SSAValue, counts: SSAValue, wanted: Shape) -> None:
    for operand, shape, dtype in (partials, wanted, FLOAT32), (counts, wanted[:2], INT64):
        fits = (shape_of(operand), dtype_of(operand)) == (shape, dtype)
        require(fits, f"partial results need {list(shape)} of {dtype}", operand.type)
    _check_lines(partials)


@irdl_op_definition
class AppendOp(CodeletOp):
    """`graph.append`, for the inputs `new, places`. Its space is `[heads]`.

    Example:
        tile.append keys vertex [2]
          ins(%new, %places : memref<3x2x8xf32>, memref<3xi64>)
          outs(%cache : memref<2x4x8x16xf32>)
    """

    name = "tile.append"
    keys = opt_prop_def(UnitAttr)
    assembly_format = f"(`keys` $keys^)? {OPERANDS}"

    OWN_INPUTS: ClassVar[int] = 2

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:1]

    def check_operands(self) -> None:
        self.check_bare(2)
        new, places = self.inputs
        check_append(new, places, self.output.type, bool(self.keys))
        _check_lines(self.output)


@irdl_op_definition
class CachedAttentionOp(CodeletOp):
    """`graph.cached_attention`. Its space is `[heads, tokens, parts]`.

    With `parts`, each takes a share of a token's blocks of 128 places, and the outputs are the
    inputs of a `tile.merge_attention`. The result has the same bits either way.

    Example:
        tile.cached_attention window 32 vertex [1, 3, 1]
          ins(%q, %k, %v, %places, %positions : memref<3x2x4x8xf32>, memref<2x4x8x16xf32>,
              memref<2x1x64x16xf32>, memref<3xi64>, memref<3xi64>)
          outs(%y : memref<3x2x4x8xf32>)
    """

    name = "tile.cached_attention"
    window = opt_prop_def(Integer)
    parts = opt_prop_def(Integer)
    assembly_format = f"(`window` $window^)? (`parts` $parts^)? {OPERANDS}"

    OWN_INPUTS: ClassVar[int] = 5

    @property
    def space(self) -> Shape:
        tokens, heads, *_ = shape_of(self.inputs[0])
        return heads, tokens, 1 if self.parts is None else self.parts.value.data

    @property
    def capacity(self) -> int:
        return places_in(shape_of(self.inputs[1]), holds_keys=True)

    @property
    def reach(self) -> int:
        """The most places that a token attends to."""
        return self.capacity if self.window is None else min(self.window.value.data, self.capacity)

    @property
    def flops(self) -> Size:
        """The operations where each token sees half of what it could. Positions are data."""
        *rows, depth = shape_of(self.inputs[0])
        return prod(rows) * self.reach * (depth + panels_of(shape_of(self.inputs[2])) * PANEL_WIDTH)

    def may_overwrite(self, position: int) -> bool:
        return False

    def check_operands(self) -> None:
        query, keys, values = self.inputs[:3]
        rows, count = shape_of(query)[:-1], 1 if self.parts is None else 2
        require(len(self.outputs) == count, f"there must be {count} outputs", len(self.outputs))
        result = self.output.type
        if self.parts is not None:
            require(self.parts.value.data > 0, "there must be a part", self.parts.value.data)
            held = shape_of(values)
            width = held[2] if lies_by_places(held) else prod(held[1:2]) * PANEL_WIDTH
            result = tensor_type((*rows, width), FLOAT32)
        check_cached_attention(self.inputs, result, self.window, self.body)
        extras = [shape_of(extra) for extra in self.extras]
        require(set(extras) <= {rows}, f"extra inputs must have shape {list(rows)}", extras)
        if not lies_by_places(shape_of(keys)):
            _check_lines(keys)
            _check_lines(values)
        if self.parts is not None:
            wanted = partials_shape(shape_of(query), shape_of(values), self.window)
            _check_partials(self.outputs[0], self.outputs[1], wanted)


@irdl_op_definition
class MergeAttentionOp(CodeletOp):
    """Finishes a `tile.cached_attention` in parts. Its space is `[tokens, heads]`.

    The inputs are the partial results of each query's blocks, and how many there are for each
    token and head. They are merged in their order.

    Example:
        tile.merge_attention vertex [1, 2]
          ins(%partials, %counts : memref<1x2x4x8x3x16xf32>, memref<1x2xi64>)
          outs(%y : memref<1x2x4x8xf32>)
    """

    name = "tile.merge_attention"

    OWN_INPUTS: ClassVar[int] = 2

    @property
    def space(self) -> Shape:
        return shape_of(self.output)[:2]

    def check_operands(self) -> None:
        self.check_bare(2)
        (partials, counts), result = self.inputs, shape_of(self.output)
        require(len(result) == 4, "the output must be [tokens, heads, group, width]", result)
        require(result[-1] <= WIDEST_HEAD, f"a head has at most {WIDEST_HEAD} elements", result)
        check_attention_dtypes([dtype_of(self.output)])
        lines = STATISTICS_LINES + ceil_div(result[-1], PANEL_WIDTH)
        blocks = shape_of(partials)[3:4]
        _check_partials(partials, counts, (*result[:-1], *blocks, lines, PANEL_WIDTH))
