"""Memory pressure: the scratch bytes in use at each op of a block of graph IR.

It predicts what bufferization and `tile-allocate` will do, without running them. A tensor has a
live range, which its views share, and between two of its uses lies a lifetime hole.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.utils.hints import isa

from ....dialects import exchange, graph
from ....dialects.exchange import transfers
from ....dialects.interfaces import ViewLike
from ....dialects.names import from_ir, label_of, tensor_name
from ....dialects.strided import Layout
from ....dialects.types import bytes_of, encoding_of, rank_of, shape_of
from ....support.dtypes import Array
from ....support.sizes import PAGE, round_up
from ...analysis.blocks import inputs_of, outside_bodies
from ...analysis.matching import splat_of
from ...analysis.variables import SymbolWriteOp

_OUTSIDE_SCRATCH = graph.ReadOp | graph.ConstantOp | exchange.HostLoadOp
_PUBLISHING = graph.AssignOp | graph.AssignPartOp | exchange.HostStoreOp | scf.YieldOp
_IMAGES = graph.ConvOp | graph.PoolOp | graph.UnpoolOp


@dataclass(eq=False)
class LiveRange:
    """The memory of a tensor and its views, and the positions in the block at which it is used."""

    value: OpResult
    size: int
    start: int
    """The position from which the memory is taken, usually that of the tensor's op.

    It is earlier if other ops fill the tensor's parts, and one later if it overwrites an operand.
    """

    uses: list[int]
    """The positions of the tensor's op and of the ops that read it."""

    is_channels_last: bool = False
    views: set[SSAValue] = field(default_factory=set[SSAValue])

    @property
    def load(self) -> transfers.LoadOp | None:
        """The tensor's op, if that is a load of a fixed row, which can be repeated."""
        op = self.value.op
        return op if isinstance(op, transfers.LoadOp) and op.has_fixed_row else None

    @property
    def name(self) -> str:
        op = self.value.op
        if isinstance(op, transfers.LoadOp):
            return from_ir(op.buffer.root_reference)
        return tensor_name(op) or label_of(op)


@dataclass(eq=False)
class LifetimeHole:
    """The ops between two uses of a tensor, during which it could be on disk."""

    live: LiveRange
    start: int
    stop: int
    """The position of the next use."""

    is_clean: bool
    """Whether the tensor is on disk anyway, and need not be written."""

    @property
    def is_first(self) -> bool:
        """Whether the hole lies between the tensor's own op and its first use."""
        return self.start == self.live.uses[0] + 1


class SymbolWrites:
    """The positions at which a block's ops write each variable and buffer."""

    def __init__(self, ops: Iterable[Operation]):
        self._writes: dict[str, list[tuple[int, range | None]]] = defaultdict(list)
        for position, op in enumerate(ops):
            for inner in outside_bodies(op):
                if isinstance(inner, SymbolWriteOp):
                    part = None if isinstance(inner, graph.AssignOp) else inner.positions
                    self._writes[inner.symbol].append((position, part))

    def last(self, load: transfers.LoadOp, before: int) -> int:
        """The position of the last op ahead of `before` that changes what the load reads, or -1."""
        read = load.positions
        for at, part in reversed(self._writes.get(load.symbol, [])):
            overlaps = not (read and part) or max(read.start, part.start) < min(
                read.stop, part.stop
            )
            if at < before and overlaps:
                return at
        return -1


class MemoryPressure:
    """The live ranges of a block's tensors, in the order of their ops."""

    def __init__(self, ops: Iterable[Operation]):
        self.ops = list(ops)
        self.writes = SymbolWrites(self.ops)
        self.ranges: list[LiveRange] = []
        self._range_of: dict[SSAValue, LiveRange] = {}
        layouts: dict[SSAValue, Layout] = {}
        for position, op in enumerate(self.ops):
            if isinstance(op, ViewLike) and self._add_view(op, layouts):
                continue
            for value in inputs_of(op):
                if (live := self._range_of.get(value)) and live.uses[-1] != position:
                    live.uses.append(position)
            for result in op.results:
                if isa(result.type, TensorType) and not isinstance(op, _OUTSIDE_SCRATCH):
                    self._add_tensor(result, position)
        self._share_memory()

    def _add_view(self, op: ViewLike, layouts: dict[SSAValue, Layout]) -> bool:
        """Lets the result share its operand's memory. Says whether strides can express that."""
        source, result = op.operands[0], op.results[0]
        if isinstance(op, graph.ViewOp):
            if (layout := op.view(layouts.get(source) or Layout.dense(shape_of(source)))) is None:
                return False
            layouts[result] = layout
        elif any(isa(x.type, TensorType) and splat_of(x) is None for x in op.operands[1:]):
            return False
        if live := self._range_of.get(source):
            self._range_of[result] = live
            live.views.add(result)
        return True

    def _add_tensor(self, value: OpResult, position: int) -> None:
        peers = (self._range_of.get(x) for x in value.op.operands if _is_shaped_like(x, value))
        is_image = isinstance(value.op, _IMAGES) or any(s and s.is_channels_last for s in peers)
        size = round_up(bytes_of(value), PAGE)
        live = LiveRange(value, size, position, [position], is_image and rank_of(value) > 2)
        self.ranges.append(live)
        self._range_of[value] = live

    def _share_memory(self) -> None:
        """Accounts for results that lie in an output, a variable, a concatenation or an operand."""
        for live in reversed(self.ranges):
            op, user = live.value.op, _next_user(live.value)
            if isinstance(op, transfers.LoadOp | transfers.LookupOp | transfers.MultiOp):
                continue
            if isinstance(user, _PUBLISHING):
                live.size = 0
            elif isinstance(user, graph.ConcatOp) and (whole := self._range_of.get(user.result)):
                whole.start, live.size = min(whole.start, live.start), 0
        taken: set[LiveRange] = set()
        for live in self.ranges:
            op, (position, *_) = live.value.op, live.uses
            for number, operand in enumerate(op.operands):
                old = self._range_of.get(operand)
                is_free = old and old.uses[-1] == position and old not in taken
                if old and is_free and old.size == live.size and _can_overwrite(op, number, live):
                    taken.add(old)
                    live.start += 1
                    break

    def holes(self) -> list[LifetimeHole]:
        """The holes of the tensors that are worth a transfer, and that a buffer can hold."""
        holes: list[LifetimeHole] = []
        for live in self.ranges:
            if (live.size <= PAGE and not live.load) or encoding_of(live.value):
                continue
            # Spans stay in memory, so that a load which takes them may start at any later op.
            if any(isinstance(self.ops[n], transfers.LoadOp) for n in live.uses[1:]):
                continue
            load, (made, *_) = live.load, live.uses
            for used, wanted in pairwise(live.uses):
                is_clean = load is not None and self.writes.last(load, wanted) < made
                if wanted > used + 1 or (is_clean and used == made):
                    holes.append(LifetimeHole(live, used + 1, wanted, is_clean))
        return holes

    def profile(self) -> Array:
        """The bytes in use at each op if nothing is evicted, less those inside its regions."""
        changes = np.zeros(len(self.ops) + 1, np.int64)
        for live in self.ranges:
            changes[live.start] += live.size
            changes[live.uses[-1] + 1] -= live.size
        return np.cumsum(changes[:-1])


def _is_shaped_like(operand: SSAValue, result: SSAValue) -> bool:
    return isa(operand.type, TensorType) and shape_of(operand) == shape_of(result)


def _next_user(value: SSAValue) -> Operation | None:
    """The one op that uses the value, seen through reshapes and transposes."""
    user = value.get_user_of_unique_use()
    while isinstance(user, graph.ReshapeOp | graph.TransposeOp):
        user = user.result.get_user_of_unique_use()
    return user


def _can_overwrite(op: Operation, position: int, live: LiveRange) -> bool:
    if isinstance(op, graph.OverwritingOp):
        return op.can_overwrite(position)
    if isinstance(op, scf.ForOp):
        return op.iter_args[live.value.index] is op.operands[position]
    return isinstance(op, graph.DynamicUpdateOp) and op.operands[position] is op.input
