"""What takes scratch memory at each op of a block, as lowering is expected to arrange it."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.utils.hints import isa

from ....dialects import exchange, graph, transfers
from ....dialects.interfaces import ViewLike
from ....dialects.names import from_ir, label_of, tensor_name
from ....dialects.strided import Layout
from ....dialects.types import bytes_of, encoding_of, rank_of, shape_of
from ....support.dtypes import Array
from ....support.sizes import PAGE
from ...analysis.blocks import inputs_of
from ...analysis.matching import splat_of
from ...analysis.variables import SymbolWriteOp

_ELSEWHERE = graph.ReadOp | graph.ConstantOp | exchange.HostLoadOp
_PUBLISHING = graph.AssignOp | graph.AssignPartOp | exchange.HostStoreOp | scf.YieldOp
_IMAGES = graph.ConvOp | graph.PoolOp | graph.UnpoolOp


@dataclass(eq=False)
class Storage:
    """The memory of a tensor, which its views share."""

    value: OpResult
    size: int
    start: int
    """Before its op, if other ops fill its parts. After it, if it takes an operand's place."""

    uses: list[int]
    """The positions of its op and of those that read it."""

    is_channels_last: bool = False

    @property
    def load(self) -> transfers.LoadOp | None:
        op = self.value.op
        return op if isinstance(op, transfers.LoadOp) and op.index is None else None

    @property
    def name(self) -> str:
        op = self.value.op
        if isinstance(op, transfers.LoadOp):
            return from_ir(op.buffer.root_reference)
        return tensor_name(op) or label_of(op)


@dataclass(eq=False)
class Gap:
    """The ops between two uses of a tensor, during which it could be on disk."""

    storage: Storage
    start: int
    stop: int
    """The position of the next use."""

    is_clean: bool
    """Whether it is on disk anyway, and need not be written."""


@dataclass
class Occupancy:
    ops: list[Operation]
    storages: list[Storage] = field(default_factory=list[Storage])
    storage_of: dict[SSAValue, Storage] = field(default_factory=dict[SSAValue, Storage])
    """For each tensor and each of its views."""

    def __post_init__(self) -> None:
        self._writes: dict[str, list[tuple[int, range | None]]] = defaultdict(list)
        layouts: dict[SSAValue, Layout] = {}
        for position, op in enumerate(self.ops):
            for inner in op.walk():
                if isinstance(inner, SymbolWriteOp):
                    part = None if isinstance(inner, graph.AssignOp) else inner.positions
                    self._writes[inner.symbol].append((position, part))
            if isinstance(op, ViewLike) and self._shares(op, layouts):
                continue
            for value in inputs_of(op):
                if (storage := self.storage_of.get(value)) and storage.uses[-1] != position:
                    storage.uses.append(position)
            for result in op.results:
                if isa(result.type, TensorType) and not isinstance(op, _ELSEWHERE):
                    self._add(result, position)
        self._share_memory()

    def _shares(self, op: ViewLike, layouts: dict[SSAValue, Layout]) -> bool:
        source, result = op.operands[0], op.results[0]
        if isinstance(op, graph.ViewOp):
            if (layout := op.view(layouts.get(source) or Layout.dense(shape_of(source)))) is None:
                return False
            layouts[result] = layout
        elif any(isa(x.type, TensorType) and splat_of(x) is None for x in op.operands[1:]):
            return False
        if source in self.storage_of:
            self.storage_of[result] = self.storage_of[source]
        return True

    def _add(self, value: OpResult, position: int) -> None:
        peers = (self.storage_of.get(x) for x in value.op.operands if _is_shaped_like(x, value))
        is_image = isinstance(value.op, _IMAGES) or any(s and s.is_channels_last for s in peers)
        size = -(-bytes_of(value) // PAGE) * PAGE
        storage = Storage(value, size, position, [position], is_image and rank_of(value) > 2)
        self.storages.append(storage)
        self.storage_of[value] = storage

    def _share_memory(self) -> None:
        """Results go straight into outputs, variables, concatenations and dying operands."""
        for storage in reversed(self.storages):
            op, user = storage.value.op, _next_user(storage.value)
            if isinstance(op, transfers.LoadOp | transfers.LookupOp | transfers.MultiOp):
                continue
            if isinstance(user, _PUBLISHING):
                storage.size = 0
            elif isinstance(user, graph.ConcatOp) and (whole := self.storage_of.get(user.result)):
                whole.start, storage.size = min(whole.start, storage.start), 0
        taken: set[Storage] = set()
        for storage in self.storages:
            op, (position, *_) = storage.value.op, storage.uses
            for number, operand in enumerate(op.operands):
                old = self.storage_of.get(operand)
                is_free = old and old.uses[-1] == position and old not in taken
                if old and is_free and old.size == storage.size and _can_take(op, number, storage):
                    taken.add(old)
                    storage.start += 1
                    break

    def last_write(self, load: transfers.LoadOp, before: int) -> int:
        """The position of the last op ahead of `before` that changes what the load reads, or -1."""
        return max((at for at in self._changes(load) if at < before), default=-1)

    def _changes(self, load: transfers.LoadOp) -> list[int]:
        mine = load.positions
        return [
            at
            for at, part in self._writes.get(load.symbol, ())
            if not (mine and part) or max(mine.start, part.start) < min(mine.stop, part.stop)
        ]

    def gaps(self) -> list[Gap]:
        gaps: list[Gap] = []
        for storage in self.storages:
            if (storage.size <= PAGE and not storage.load) or encoding_of(storage.value):
                continue
            load, (made, *_) = storage.load, storage.uses
            for used, wanted in pairwise(storage.uses):
                is_clean = load is not None and self.last_write(load, wanted) < made
                if wanted > used + 1 or (is_clean and used == made):
                    gaps.append(Gap(storage, used + 1, wanted, is_clean))
        return gaps

    def profile(self) -> Array:
        """The bytes in use at each op if nothing is evicted, less those inside its regions."""
        changes = np.zeros(len(self.ops) + 1, np.int64)
        for storage in self.storages:
            changes[storage.start] += storage.size
            changes[storage.uses[-1] + 1] -= storage.size
        return np.cumsum(changes[:-1])


def _is_shaped_like(operand: SSAValue, result: SSAValue) -> bool:
    return isa(operand.type, TensorType) and shape_of(operand) == shape_of(result)


def _next_user(value: SSAValue) -> Operation | None:
    """The one op that uses the value, seen through reshapes and transposes."""
    user = value.get_user_of_unique_use()
    while isinstance(user, graph.ReshapeOp | graph.TransposeOp):
        user = user.result.get_user_of_unique_use()
    return user


def _can_take(op: Operation, position: int, storage: Storage) -> bool:
    if isinstance(op, graph.OverwritingOp):
        return op.can_overwrite(position)
    if isinstance(op, scf.ForOp):
        return op.iter_args[storage.value.index] is op.operands[position]
    return isinstance(op, graph.DynamicUpdateOp) and op.operands[position] is op.input
