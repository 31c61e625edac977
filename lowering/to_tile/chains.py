"""In-place chains: tensors built step by step in one buffer, such as loop-carried values."""

from collections.abc import Mapping
from dataclasses import replace

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.names import label_of
from ...support.dims import Span
from ...support.errors import ModelError, UnsupportedError
from .buffers import Buffer


class LoopIndices(dict[SSAValue, tuple[SSAValue, Span]]):
    """The `tile.repeat` index that stands for each induction variable, with that one's values."""

    def repeat_of(self, index: SSAValue, user: Operation) -> tuple[SSAValue, Span]:
        if index not in self:
            raise UnsupportedError(f"{label_of(user)}: an index must be a loop's, or an i64 tensor")
        return self[index]


class InplaceChains:
    """The values that share their buffer with no other, so that their one user may write there."""

    def __init__(self, buffers: Mapping[SSAValue, Buffer], loops: LoopIndices):
        self._buffers, self._loops = buffers, loops
        self.members: set[SSAValue] = set()

    def reusable(self, value: SSAValue, user: Operation) -> Buffer | None:
        """The value's buffer, if the value is in a chain and `user` may write its result there."""
        is_free = value in self.members and _only_user(value) is user
        return self._buffers[value] if is_free else None

    def part(self, op: graph.DynamicPartOp, whole: Buffer) -> Buffer:
        """The part of a buffer that a dynamic slice or update names. A loop's index moves it."""
        axis = op.part_axis
        if (positions := op.known_positions) is not None:
            return whole.slice(axis, positions.start, op.length)
        counter, values = self._loops.repeat_of(op.index, op)
        if not values:
            return whole.slice(axis, 0, op.length)
        scale = op.step.value.data
        first, stride = values.start * scale + op.offset.value.data, values.step * scale
        starts, room = Span(first, values.size, stride), whole.shape[axis] - op.length + 1
        # What is not proved may still hold in a narrower range, which the comparisons ask for.
        ends = starts.start, starts.last
        if not (starts.lies_within(0, room) or all(0 <= end <= room - 1 for end in ends)):
            raise ModelError(f"{label_of(op)}: the loop takes the part out of its tensor")
        step = stride * whole.layout.strides[axis]
        moves = (*whole.moves, (counter, step)) if step else whole.moves
        return replace(whole.slice(axis, first, op.length), moves=moves)


def _only_user(value: SSAValue) -> Operation | None:
    """The op of the value's one use, if that lies in the value's own block."""
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    user = value.get_user_of_unique_use()
    return user if user is not None and user.parent is block else None


def chain_end(value: SSAValue) -> SSAValue:
    """The last value of a chain, through the updates and loops that are sure to keep its buffer."""
    while True:
        user = _only_user(value)
        if isinstance(user, graph.DynamicUpdateOp) and user.input is value:
            value = user.result
        elif isinstance(user, scf.ForOp):
            value = user.results[list(user.iter_args).index(value)]
        else:
            return value
