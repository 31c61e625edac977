"""Adding up the replicas' gradients, beside the backward pass."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from ...dialects.graph import AssignOp, Emitter, GradientOp, Slot, place, placement_of
from ...dialects.graph.expr import Expr, concat
from ...dialects.graph.marks import REDUCED
from ...dialects.names import from_ir
from ...dialects.types import bytes_of, dtype_of, shape_of, size_of
from ...support.conventions.training import LOSS
from ...support.dtypes import is_float
from ..analysis.blocks import main_block
from ..needs import A_LOSS, BEFORE_UPDATES, PROGRAM
from ..utils.rewriting import emitter_at, inherit
from ..utils.streams import loss_output
from .conventions import ReplicaPass, summed


@dataclass(frozen=True)
class ReducePass(ReplicaPass):
    """Afterwards `loss` and each `graph.gradient` are all-reduced sums. `w.grad` stays as it was.

    Gradients of fewer than `small` elements travel together, up to `bucket` bytes of them. Each is
    handed over only once `window` more bytes are on their way, or the phase ends, so the backward
    pass need not wait. If `large` is above 0, one with more elements is handed over at once, so
    that it can be split with its update. Floats that the model assigns are averaged.
    """

    name = "graph-reduce"
    needs = (*PROGRAM, A_LOSS, BEFORE_UPDATES)
    is_essential = True

    small: int = 1 << 16
    bucket: int = 1 << 20
    window: int = 8 << 20
    large: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        function = block.parent_op()
        assert function is not None
        if self.replicas == 1 or REDUCED in function.attributes:
            return
        function.attributes[REDUCED], loss = UnitAttr(), loss_output(block)
        loss.operands[0] = summed(
            Expr(loss.value, _emitter_before(loss, loss)), self.replicas, LOSS
        ).value
        for op in [op for op in block.ops if isinstance(op, AssignOp)]:
            if is_float(dtype_of(op.value)):
                value = Expr(op.value, _emitter_before(op, op))
                total = summed(value.widen(), self.replicas, _name_of(op))
                op.operands[0] = (total / self.replicas).cast(value.dtype).value
        _GradientBuckets(self).reduce(block)


def _name_of(op: AssignOp | GradientOp) -> str:
    return from_ir(op.variable.root_reference)


def _emitter_before(op: Operation, origin: Operation) -> Emitter:
    """An emitter of ops that are placed like `origin`, but serve all micro-batches."""

    def stamp(new: Operation) -> None:
        inherit(new, origin)
        place(new, micro_batch=None)

    return emitter_at(InsertPoint.before(op), stamp)


@dataclass(frozen=True)
class _PendingSum:
    """An all-reduce that has started, and the gradients that wait for it."""

    gradients: Sequence[GradientOp]
    total: Expr
    sent: int
    """The bytes of this reduction and of all before it."""

    def deliver(self, before: Operation) -> None:
        """Puts each `graph.gradient` back into the block, with its part of the sum."""
        start = 0
        for op in self.gradients:
            total, size = Expr(self.total.value, _emitter_before(before, op)), size_of(op.value)
            if len(self.gradients) > 1:
                total = total.slice({0: range(start, start + size)})
            op.operands[0], start = total.reshape(*shape_of(op.value)).value, start + size
            Rewriter.insert_op(op, InsertPoint.before(before))


class _GradientBuckets:
    """Gradient bucketing: small gradients share an all-reduce, which overlaps the backward pass.

    Each `graph.gradient` is taken out of the block, and put back when its sum is due.
    """

    def __init__(self, options: ReducePass):
        self._options, self._sent = options, 0
        self._buckets: dict[Hashable, tuple[list[GradientOp], int]] = {}
        self._pending: deque[_PendingSum] = deque()

    def reduce(self, block: Block) -> None:
        phase: int | None = None
        for op in list(block.ops):
            now = placement_of(op).phase
            is_later = now is not None and phase is not None and now > phase
            if is_later or op.has_trait(IsTerminator):
                while self._buckets:
                    self._start(self._buckets.pop(next(iter(self._buckets)))[0], op)
                self._deliver(self._sent, op)
                phase = None
            if isinstance(op, GradientOp):
                phase, following = now, op.next_op
                assert following is not None
                op.detach()
                self._add(op, following)
                self._deliver(self._sent - self._options.window, following)

    def _add(self, op: GradientOp, before: Operation) -> None:
        if size_of(op.value) >= self._options.small:
            self._start([op], before)
            return
        at = placement_of(op)
        key = dtype_of(op.value), at.phase, at.device
        members, size = self._buckets.get(key, (list[GradientOp](), 0))
        members.append(op)
        self._buckets[key] = members, size + bytes_of(op.value)
        if self._buckets[key][1] >= self._options.bucket:
            self._start(self._buckets.pop(key)[0], before)

    def _start(self, gradients: Sequence[GradientOp], before: Operation) -> None:
        emit = _emitter_before(before, gradients[-1])
        parts = [Expr(op.value, emit) for op in gradients]
        joined = concat([x.reshape(x.size) for x in parts], 0) if len(parts) > 1 else parts[0]
        # The runtime compares these labels, so no two replicas can add up different weights.
        total = summed(joined, self._options.replicas, " + ".join(map(_name_of, gradients)))
        if isinstance(op := total.value.owner, Operation) and placement_of(op).phase is not None:
            place(op, slot=Slot.COLLECTIVE)
        self._sent += bytes_of(total.value)
        pending = _PendingSum(gradients, total, self._sent)
        if len(gradients) == 1 and 0 < self._options.large < total.size:
            pending.deliver(before)
        else:
            self._pending.append(pending)

    def _deliver(self, up_to: int, before: Operation) -> None:
        while self._pending and self._pending[0].sent <= up_to:
            self._pending.popleft().deliver(before)
