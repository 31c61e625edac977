"""A dataflow analysis of the rows of a batch, which finds the ops that mix them."""

from collections.abc import Iterable, Iterator

from xdsl.ir import Block, Operation, SSAValue

from ....dialects import graph
from ....dialects.types import is_tensor, shape_of
from ....support.dims import Size, exactly
from ..blocks import inputs_of
from ..matching import known_elements
from ..tiling import TILING_RULES, can_be_tiled

RowAxis = tuple[int, Size]
"""An axis and a stride: position `i` on the axis belongs to the row `i // stride % rows`."""

_COMBINING = (
    graph.ReduceOp,
    graph.ArgReduceOp,
    graph.ArgSortOp,
    graph.ScanOp,
    graph.SoftmaxOp,
    graph.NormalizeOp,
    graph.MatmulOp,
    graph.QuantizedMatmulOp,
    graph.AttentionOp,
)
"""The ops that combine all positions of an axis that they do not carry over to their result."""


class RowAnalysis:
    """A forward dataflow analysis, by the tiling rules, of where rows lie and where they meet.

    It reports only what is certain, so the rows may be lost at an op without a rule, such as a
    loop. With `is_unique`, no other size is a multiple of `rows`, and they are found again by that.
    """

    def __init__(self, block: Block, inputs: Iterable[SSAValue], rows: Size, is_unique: bool):
        self._rows = rows
        self.axes: dict[SSAValue, set[RowAxis]] = {x: {(0, 1)} for x in inputs}
        """The axes that count the rows, for each value that depends on them."""
        self.mixers: dict[SSAValue, Operation] = {}
        """The first op that mixes rows on the way to each value, if one does."""
        self.lost: set[SSAValue] = set()
        """The values that may have the rows on further axes."""

        for op in block.ops:
            batched = [x for x in inputs_of(op) if x in self.axes]
            if not batched:
                continue
            axes, mixes, is_lost = self._follow(op)
            earlier = next((self.mixers[x] for x in batched if x in self.mixers), None)
            is_lost |= not self.lost.isdisjoint(batched)
            for result in op.results:
                self.axes[result] = axes
                if mixer := earlier or (op if mixes else None):
                    self.mixers[result] = mixer
                if is_lost and not axes:
                    shape = shape_of(result) if is_unique and is_tensor(result) else ()
                    if shape.count(rows) == 1:
                        self.axes[result] = {(shape.index(rows), 1)}
                    else:
                        self.lost.add(result)

    def is_misplaced(self, value: SSAValue) -> bool:
        """Whether the value depends on the rows, but its first axis alone does not count them."""
        return value in self.axes and value not in self.lost and self.axes[value] != {(0, 1)}

    def _follow(self, op: Operation) -> tuple[set[RowAxis], bool, bool]:
        """The row axes of the op's result, whether it mixes rows, and whether it loses track."""
        if not can_be_tiled(op):
            return set(), False, True
        axes: set[RowAxis] = set()
        mixes = is_lost = False
        for position, operand in enumerate(op.operands):
            for axis in self.axes.get(operand, ()):
                if carried := next(self._carried(op, position, axis), None):
                    axes.add(carried)
                elif isinstance(op, _COMBINING):
                    mixes = True
                    if isinstance(op, graph.RowOp | graph.NormalizeOp) and _keeps_shape(op):
                        axes.add(axis)
                else:
                    is_lost = True
                    mixes |= shape_of(operand)[axis[0]] == self._rows and _picks(op, axis[0])
        return axes, mixes or len(axes) > 1, is_lost

    def _carried(self, op: Operation, position: int, axis: RowAxis) -> Iterator[RowAxis]:
        for along in TILING_RULES[type(op)](op):
            if isinstance(along.result, int) and along.operands[position] == axis[0]:
                stride, size = along.in_result(axis[1]), shape_of(op.results[0])[along.result]
                if stride and exactly(size, stride * self._rows) is not None:
                    yield along.result, stride


def _keeps_shape(op: Operation) -> bool:
    return shape_of(op.results[0]) == shape_of(op.operands[0])


def _picks(op: Operation, axis: int) -> bool:
    """Whether the op takes rows by their positions in the batch, as `x[::-1]` and `x[0]` do."""
    if isinstance(op, graph.GatherOp) and len(op.indices) == 1 and op.axis.value.data == axis:
        return known_elements(op.indices[0]) is not None
    return isinstance(op, graph.SliceOp)
