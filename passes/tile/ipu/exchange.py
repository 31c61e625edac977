"""The load of a step on each tile: what it receives, sends, computes and holds."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from xdsl.ir import SSAValue

from ....dialects import tile
from ....dialects.strided import Layout
from ....dialects.types import dtype_of, size_of
from ....support.dtypes import Array
from ....support.errors import ModelError
from .memory import TileMemory, TileSlice
from .planning import Splits
from .rates import SYNC_CYCLES, ceil_div, compute_cycles, vector_cycles
from .trace import TraceStep
from .work import OperandAccess, body_length, is_elementwise, work_of


def count_below(limits: Array, layout: Layout, starts: Array, extents: Array) -> Array:
    """The number of elements in each box of a view that lie before `limits` in its storage.

    It is exact unless the view's axes overlap. Broadcast axes count once.
    """
    left: Array = limits - layout.offset
    moving = [axis for axis in layout.order if layout.strides[axis]]
    for axis in moving:
        stride = layout.strides[axis]
        left = left - stride * (starts[axis] + (extents[axis] - 1 if stride < 0 else 0))
    below, is_cut = np.zeros_like(left), np.ones(left.shape, bool)
    for axis in moving:
        step = abs(layout.strides[axis])
        whole = np.clip(left // step, 0, extents[axis])
        below = below * extents[axis] + whole * is_cut
        left, is_cut = left - whole * step, is_cut & (whole < extents[axis])
    return (below + (is_cut & (left > 0))) * extents.all(axis=0)


def _keeps_order(layout: Layout, leader: Layout) -> bool:
    """Whether two views of one shape go through their storage in the same order."""
    axes = [axis for axis in leader.order if leader.shape[axis] > 1]
    steps = [layout.strides[axis] * int(np.sign(int(leader.strides[axis]))) for axis in axes]
    return layout.is_injective and all(outer > inner for outer, inner in pairwise([*steps, 0]))


def splits_of(codelet: tile.CodeletOp, label: str) -> tuple[Splits, range]:
    """A codelet's split, checked against its loops, and the tiles that it takes."""
    work, split = work_of(codelet), tile.SplitAttr.on(codelet)
    if split is None:
        raise ModelError(f"{label}: {codelet.name} is not mapped to tiles; run tile-map first")
    sizes = work.sizes
    if len(split.box) != len(sizes) or any(b > n for b, n in zip(split.box, sizes, strict=True)):
        loops = ", ".join(f"{loop.name} ({loop.size})" for loop in work.loops)
        raise ModelError(f"{label}: the split must be a box within {loops}, got {list(split.box)}")
    splits = Splits.of(work, split)
    return splits, range(split.first, split.first + int(splits.tiles[0]))


class StepLoad:
    """The exchange, compute and temporary memory of one step, in arrays with an entry per tile.

    Exchange and memory are in bytes, and compute is in cycles.
    """

    def __init__(self, step: TraceStep, memory: TileMemory):
        self.step, self._memory, self._chip = step, memory, memory.chip
        self.received, self.sent, self.temporary = (memory.zeros() for _ in range(3))
        self.compute = np.zeros(memory.tile_count)
        self.vertices = self.edges = self.syncs = 0
        op = step.op
        for codelet in step.codelets:
            if is_elementwise(codelet):
                self._map(codelet)
            else:
                self._planned(codelet)
        if isinstance(op, tile.CopyOp):
            self._copy(op)
        elif not (step.only_waits or isinstance(op, tile.ComputeSetOp)):
            # Only the chip's end of a transfer is counted.
            for value in step.origins:
                held = self._held(value) * dtype_of(value).itemsize
                self.received += held
                self.syncs = 1

    @property
    def compute_cycles(self) -> int:
        return int(np.ceil(self.compute.max()))

    @property
    def exchange_cycles(self) -> int:
        busiest = max(int(self.received.max()), int(self.sent.max()))
        return int(ceil_div(busiest, self._chip.spec.exchange_bytes))

    @property
    def sync_cycles(self) -> int:
        """The cycles spent in barriers. Tiles that exchange nothing need no barrier."""
        return self.syncs * SYNC_CYCLES if self.exchange_cycles else 0

    def _held(self, value: SSAValue, layout: Layout | None = None) -> Array:
        """The number of a view's elements that each tile is home to."""
        origin, held = self.step.origins[value], self._memory.zeros()
        if size_of(value):
            layout = (layout or tile.layout_of(value)).shifted(origin.offset)
            span, borders = self._memory.home(origin.allocation)
            extents = np.array(layout.shape, np.int64).reshape(-1, 1)
            below = count_below(borders, layout, np.zeros_like(extents), extents)
            held[span] = np.minimum(np.diff(below), np.diff(borders))
        return held

    def _beside(self, value: SSAValue, leader: SSAValue, owned: Array) -> Array:
        """Counts the exchange between a view's tiles and those that own its places in `leader`.

        Returns the bytes that each owner is not home to.
        """
        held, itemsize = self._held(value), dtype_of(value).itemsize
        needed, local = np.minimum(owned, held.sum()), np.zeros_like(held)
        if _keeps_order(tile.layout_of(value), tile.layout_of(leader)):
            ends, own_ends = held.cumsum(), owned.cumsum()
            local = np.minimum(ends, own_ends) - np.maximum(ends - held, own_ends - owned)
        elif np.count_nonzero(held) == 1:
            local = np.minimum(held, needed)
        local = np.maximum(local, 0)
        is_shared = needed.sum() > held.sum()
        self._move((needed - local) * itemsize, (held - local * (not is_shared)) * itemsize)
        return (needed - local) * itemsize

    def _move(self, at_work: Array, at_home: Array, is_written: bool = False) -> None:
        """Counts the bytes that move from home tiles to working tiles, or back if `is_written`.

        A tile sends an element once, however many tiles listen.
        """
        if at_work.any():
            self.received += at_home if is_written else at_work
            self.sent += at_work if is_written else at_home

    def _copy(self, op: tile.CopyOp) -> None:
        owned = self._held(op.destination) * dtype_of(op.source).itemsize
        arrived = self._beside(op.source, op.destination, self._held(op.destination))
        self.compute += vector_cycles(owned - arrived, 1, self._chip)
        self.syncs = 1

    def _map(self, op: tile.CodeletOp) -> None:
        """Counts an elementwise codelet, which runs on the tiles that hold its result."""
        owned = self._held(op.output)
        for value in dict.fromkeys(op.operands):
            if value is not op.output:
                self.temporary += self._beside(value, op.output, owned)
        itemsize = max(dtype_of(value).itemsize for value in op.operands)
        self.compute += vector_cycles(owned * max(body_length(op), 1), itemsize, self._chip)
        self._count(int(np.count_nonzero(owned)), op.operands, syncs=1)

    def _planned(self, op: tile.CodeletOp) -> None:
        """Counts a codelet that has a split, with the reduction of its partial sums."""
        splits, tiles = splits_of(op, self.step.label)
        span = self._memory.tile_slice(self.step.device, tiles, self.step.label)
        parts: list[int] = splits.parts[:, 0].tolist()
        starts = np.indices(parts).reshape(-1, len(tiles)) * splits.box
        sizes = np.array(splits.work.sizes, np.int64).reshape(-1, 1)
        extents = np.minimum(splits.box, sizes - starts)
        for value, operand in zip(op.operands, splits.work.operands, strict=True):
            self._connect(value, operand, splits, span, starts, extents)
        partials = splits.partials(extents)
        self.received[span] += partials
        self.sent[span] += partials
        self.temporary[span] += splits.partials(np.minimum(splits.round, extents))
        self.compute[span] += compute_cycles(splits.work, extents, self._chip)
        self.compute[span] += vector_cycles(partials, 1, self._chip)
        self._count(len(tiles) * int(splits.rounds.prod()), op.operands, int(splits.syncs[0]))

    def _connect(
        self,
        value: SSAValue,
        operand: OperandAccess,
        splits: Splits,
        span: TileSlice,
        starts: Array,
        extents: Array,
    ) -> None:
        """Counts the exchange that fetches what tiles lack of an input, or sends an output home."""
        if not size_of(value):
            return
        held = self._held(value, operand.layout)
        needed, local = self._memory.zeros(), self._memory.zeros()
        if operand.is_indexed:
            needed[span] = operand.most_elements(extents)
            held = np.ceil(held * (needed.sum() / max(held.sum(), 1))).astype(np.int64)
        else:
            lows, counts = operand.boxes(starts, extents)
            needed[span] = counts[np.flatnonzero([*map(bool, operand.layout.strides)])].prod(axis=0)
            local[span] = self._local(value, operand.layout, span, lows, counts)
        lacking = needed - local
        in_a_round = operand.most_elements(np.minimum(splits.round, extents))
        self.temporary[span] += np.minimum(lacking[span], in_a_round) * operand.itemsize
        if operand.is_written:
            # After a reduction, each tile has its part of the sums.
            copies = int(splits.copies[0])
            lacking, local = ceil_div(lacking, copies), local // copies
        elif needed.sum() > held.sum():
            local = 0 * local
        width = operand.itemsize * int(splits.fetches(operand)[0])
        self._move(lacking * width, np.maximum(held - local, 0) * width, operand.is_written)

    def _local(
        self, value: SSAValue, layout: Layout, span: TileSlice, starts: Array, extents: Array
    ) -> Array:
        """The number of elements of its own box of a view that each tile of `span` is home to."""
        origin = self.step.origins[value]
        home, borders = self._memory.home(origin.allocation)
        numbers = np.arange(span.start - home.start, span.stop - home.start)
        limits = borders[np.clip([numbers, numbers + 1], 0, len(borders) - 1)]
        first, last = count_below(limits, layout.shifted(origin.offset), starts, extents)
        return last - first

    def _count(self, vertices: int, operands: Sequence[SSAValue], syncs: int) -> None:
        self.vertices += vertices
        self.edges += vertices * len(operands)
        self.syncs = max(self.syncs, syncs)
