"""The decisions of splitting: the tiled ops, their segments, and where pieces are joined."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from .....dialects import graph
from .....dialects.exchange.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.types import is_tensor, most_elements_of, shape_of
from .....support.dims import upper
from .....support.dtypes import Shape
from .....support.sizes import ceil_div
from ....analysis.blocks import inputs_of
from ....analysis.matching import is_lookup
from ....analysis.variables import written_symbols
from .custom import CUSTOM_TILINGS, CustomTiling, SplitReduction
from .partitions import (
    PieceOpTiling,
    PiecePartition,
    contiguous_axes,
    rows_in_a_block,
    tiling_from,
    tiling_to,
)

_HUGE = 4
"""The most pieces' worth of elements at which a tensor stays whole, unless a weight cuts it."""

_MAX_PIECES = 512

_CHEAP = graph.ElementwiseOp | graph.ViewOp


@dataclass
class SplitOp:
    """An op that runs on pieces."""

    op: Operation
    tiling: PieceOpTiling
    custom: CustomTiling[Any] | None = None
    readable: Container[SSAValue] = ()
    """The reads among its operands whose variable has not changed since."""

    @property
    def count(self) -> int:
        """The number of pieces."""
        return len(self.tiling.leading.spans)


@dataclass
class PieceSegment:
    """A run of tiled ops, which all finish one piece before they start the next."""

    ops: dict[Operation, SplitOp] = field(default_factory=dict[Operation, SplitOp])
    in_pieces: set[SSAValue] = field(default_factory=set[SSAValue])
    """The operands that lie in pieces when the segment runs."""

    touched: dict[str, bool] = field(default_factory=dict[str, bool])
    """The variables that it uses, and whether it writes them."""


class SplitAnalysis:
    """The decisions for one block, which the patterns carry out.

    A backward sweep notes which partition each value should have to suit the variable that it is
    assigned to. A forward sweep then tiles ops greedily, and gathers them into segments. Small ops
    that stand among those of a segment run ahead of it.
    """

    def __init__(self, block: Block, limit: int, variables: dict[str, graph.VariableOp]):
        """Tensors of more than `limit` elements are large."""
        self.segment_ending_at: dict[Operation, tuple[PieceSegment, Operation]] = {}
        """Each segment by its last op, with the op in front of which it runs."""

        self.joins: dict[Operation, list[SSAValue]] = defaultdict(list)
        """The values in pieces that an op is the first to need whole."""

        self.rematerializable: set[SSAValue] = set()
        """The large values, such as masks, whose pieces are cheap to compute from small ones."""

        self.variables, self._limit, self._segment = variables, limit, PieceSegment()
        self._partitions: dict[SSAValue, PiecePartition] = {}
        """The values that lie in pieces at this point of the forward sweep."""

        self._wanted: dict[SSAValue, PiecePartition] = {}
        self._readable: dict[SSAValue, str] = {}
        """The reads of large variables that have not changed since, with their symbols."""

        self._reads: dict[str, list[SSAValue]] = defaultdict(list)
        for op in reversed(block.ops):
            self._propagate_wanted(op)
        for op in block.ops:
            if tiled := next((x for x in self._candidates(op) if x and x.count > 1), None):
                self._add(tiled)
            else:
                self._leave_whole(op)
            for symbol in written_symbols(op):
                for read in self._reads.pop(symbol, ()):
                    del self._readable[read]

    def _is_large(self, value: SSAValue) -> bool:
        return is_tensor(value) and most_elements_of(value) > self._limit

    def _is_huge(self, op: graph.TensorOp) -> bool:
        return most_elements_of(op.result) > _HUGE * self._limit

    def _only_spreads(self, op: Operation) -> bool:
        """Whether the op is cheap, and all its operands are small or rematerializable."""
        if not isinstance(op, _CHEAP | graph.IotaOp | graph.ConstantOp):
            return False
        return all(x in self.rematerializable or not self._is_large(x) for x in op.operands)

    def _partition(self, value: SSAValue, axis: int = 0, unit: int = 1) -> PiecePartition:
        elements = max(self._limit, most_elements_of(value) // _MAX_PIECES)
        return PiecePartition.even(value, axis, elements, unit)

    def _propagate_wanted(self, op: Operation) -> None:
        """Asks that an op's operands be cut to suit the variable that its result ends up in."""
        if isinstance(op, graph.AssignOp) and self._is_large(op.value):
            self._wanted[op.value] = self._partition(op.value)
        elif tiled := self._as_wanted(op):
            for operand, partition in zip(op.operands, tiled.tiling.operands, strict=True):
                if partition and self._is_large(operand):
                    self._wanted.setdefault(operand, partition)

    def _as_wanted(self, op: Operation) -> SplitOp | None:
        """The op, tiled to give its result in the partition that the backward sweep asks for."""
        if not op.results or (wanted := self._wanted.get(op.results[0])) is None:
            return None
        if tiling := tiling_to(op, wanted):
            return SplitOp(op, tiling)
        return _customized(op, 1, wanted) if isinstance(op, graph.ScatterOp) else None

    def _candidates(self, op: Operation) -> Iterator[SplitOp | None]:
        """An op's tilings, best first: by a variable, by an operand's pieces, by its result."""
        if isinstance(op, graph.AssignOp):
            if (partition := self._partitions.get(op.value)) and partition.axis == 0:
                yield SplitOp(op, PieceOpTiling([partition], None))
            return
        if isinstance(op, AllReduceOp) and self._is_large(op.input):
            partition = self._partitions.get(op.input)
            yield (partition and _following(op, 0, partition)) or self._as_wanted(op)
        # A cache is read where it lies, and `graph-fit-variables` cuts one that goes to disk.
        if not isinstance(op, graph.TensorOp) or isinstance(op, graph.CachedAttentionOp):
            return
        for position, x in enumerate(op.operands):
            if x in self._readable and not is_lookup(op):
                yield _following(op, position, self._partition(x, 0, rows_in_a_block(op, position)))
        in_pieces = [(n, x) for n, x in enumerate(op.operands) if x in self._partitions]
        for position, x in sorted(in_pieces, key=lambda item: -most_elements_of(item[1])):
            if self._is_large(x) or (isinstance(op, _CHEAP) and x.owner in self._segment.ops):
                tiled = _following(op, position, self._partitions[x])
                # An accumulator would hold a huge tensor all the while, and gain nothing.
                if tiled and not (isinstance(tiled.tiling.result, Combiner) and self._is_huge(op)):
                    yield tiled
        if not self._is_large(op.result) or isinstance(op, graph.ViewOp) or self._only_spreads(op):
            return
        yield self._as_wanted(op)
        if self._is_huge(op):
            shape, count = shape_of(op.result), ceil_div(most_elements_of(op.result), self._limit)
            axes = [x.result for x in contiguous_axes(op) if isinstance(x.result, int)]
            # A convolution's users need all channels.
            axes = axes[:1] if isinstance(op, graph.ConvOp) else sorted(axes)
            axis = _axis_to_cut(shape, axes, count)
            if axis is not None and (tiling := tiling_to(op, self._partition(op.result, axis))):
                yield SplitOp(op, tiling)

    def _add(self, tiled: SplitOp) -> None:
        """Appends an op to the open segment, or starts another if it cannot keep step."""
        op, first = tiled.op, next(iter(self._segment.ops.values()), tiled)
        # Replicas must finish one sum before they start the next, however they cut each.
        mixes = isinstance(op, AllReduceOp) and AllReduceOp in map(type, self._segment.ops)
        if first.count != tiled.count or mixes or self._overwrites_unread(tiled):
            self._end_segment(op)
        for operand, wanted in zip(op.operands, tiled.tiling.operands, strict=True):
            held = self._partitions.get(operand)
            if held and not (wanted and held.can_make(wanted)):
                self._join(operand, op)
            elif operand.owner in self._segment.ops and (held is None or held != wanted):
                self._end_segment(op)
        segment = self._segment
        segment.ops[op] = tiled
        segment.in_pieces.update(x for x in op.operands if x in self._partitions)
        tiled.readable = [x for x in op.operands if x in self._readable]
        for operand in tiled.readable:
            segment.touched.setdefault(self._readable[operand], False)
        if isinstance(op, graph.AssignOp):
            segment.touched[op.symbol] = True
        elif isinstance(tiled.tiling.result, PiecePartition):
            self._partitions[op.results[0]] = tiled.tiling.result

    def _overwrites_unread(self, tiled: SplitOp) -> bool:
        """Whether the op would write a piece of a variable that the segment has yet to read."""
        op, segment = tiled.op, self._segment
        if not isinstance(op, graph.AssignOp) or op.symbol not in segment.touched:
            return False
        return segment.touched[op.symbol] or any(
            at and at.axis == 0 and at != tiled.tiling.operands[0]
            for other in segment.ops.values()
            for x, at in zip(other.op.operands, other.tiling.operands, strict=True)
            if x in other.readable and x.type == op.value.type
        )

    def _leave_whole(self, op: Operation) -> None:
        """Notes an untiled op. It stays where it is, and so ahead of a segment that goes on."""
        for value in dict.fromkeys(inputs_of(op)):
            if value in self._partitions:
                self._join(value, op)
        if self._segment.ops and not self._may_overtake(op):
            self._end_segment(op)
        if isinstance(op, graph.ReadOp) and self._is_large(op.result):
            self._readable[op.result] = op.symbol
            self._reads[op.symbol].append(op.result)
        if isinstance(op, graph.TensorOp) and self._is_large(op.result) and self._only_spreads(op):
            self.rematerializable.add(op.result)

    def _may_overtake(self, op: Operation) -> bool:
        """Whether an untiled op can run ahead of the open segment, and takes little memory."""
        if any(operand.owner in self._segment.ops for operand in op.operands):
            return False
        if isinstance(op, graph.ReadOp):
            return not self._segment.touched.get(op.symbol)
        if isinstance(op, graph.AssignOp):
            return op.symbol not in self._segment.touched
        if isinstance(op, graph.ViewOp | graph.InitOp) or self._only_spreads(op):
            return True
        is_small = isinstance(op, graph.TensorOp) and not self._is_large(op.result)
        return is_small and not isinstance(op, graph.ContractionOp)

    def _end_segment(self, before: Operation) -> None:
        if self._segment.ops:
            self.segment_ending_at[next(reversed(self._segment.ops))] = self._segment, before
            self._segment = PieceSegment()

    def _join(self, value: SSAValue, before: Operation) -> None:
        self._end_segment(before)
        self.joins[before].append(value)
        del self._partitions[value]


def _axis_to_cut(shape: Shape, axes: Sequence[int], count: int) -> int | None:
    """The outermost of the axes that is long enough for `count` pieces, or else the longest.

    An open axis gives way to a static one of half that length, whose pieces are all alike. The last
    axis is no such one, as softmax and normalisation need their rows whole.
    """
    best = max(axes, key=lambda axis: min(upper(shape[axis]), count), default=None)
    if best is None or isinstance(shape[best], int):
        return best
    outer = (axis for axis in axes if axis < len(shape) - 1)
    return next((n for n in outer if isinstance(shape[n], int) and 2 * shape[n] >= count), best)


def _following(op: Operation, position: int, partition: PiecePartition) -> SplitOp | None:
    """The op, tiled to take an operand in these pieces."""
    tiling = tiling_from(op, position, partition)
    return SplitOp(op, tiling) if tiling else _customized(op, position, partition)


def _customized(op: Operation, position: int, partition: PiecePartition) -> SplitOp | None:
    """The op with its custom tiling, if that takes this operand in these pieces."""
    kind = CUSTOM_TILINGS.get(type(op)) if partition.is_static else None
    if not (kind and position == kind.POSITION and (custom := kind(op, partition.axis)).applies):
        return None
    operands = [partition if n == position else None for n in range(len(op.operands))]
    result = None if isinstance(custom, SplitReduction) else partition
    return SplitOp(op, PieceOpTiling(operands, result), custom)
