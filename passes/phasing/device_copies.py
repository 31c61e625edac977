"""Making each crossing from one device to another an op."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, OpResult
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ...dialects import graph
from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import micro_batch_of, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.types import size_of
from ..base import Pass
from ..utils.rewriting import apply_once, inherit


@dataclass(frozen=True)
class _Crossing:
    """A tensor's users on one other device, and the copy's position and micro-batch."""

    value: OpResult
    device: int
    users: set[Operation]
    before: Operation
    micro_batch: int | None


@dataclass
class InsertDeviceCopy(RewritePattern):
    """x = f() {device = a}; g(x) {device = b} -> x = f(); g(device_copy x to b)"""

    crossings: Mapping[Operation, list[_Crossing]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for crossing in self.crossings.get(op, ()):
            value, copy = crossing.value, DeviceCopyOp(crossing.value, crossing.device)
            inherit(copy, op)
            place(copy, device=None, micro_batch=crossing.micro_batch)
            copy.result.name_hint = value.name_hint
            rewriter.insert(copy, InsertPoint.before(crossing.before))
            rewriter.replace_uses_with_if(
                value, copy.result, lambda use, users=crossing.users: use.operation in users
            )


@dataclass(frozen=True)
class CopyBetweenDevicesPass(Pass):
    """Afterwards an op reads a tensor of another device only through `exchange.device_copy`.

    There is one copy for each tensor and destination. It has its producer's phase and no device.
    Constants and the optimizer's scalars are known on every device, and so is what has no device.
    """

    name = "graph-copy-between-devices"

    def rewrite(self, module: ModuleOp) -> None:
        placed = (op for op in module.walk() if op.results and _device_of(op) is not None)
        crossings: dict[Operation, list[_Crossing]] = defaultdict(list)
        for block in filter(None, dict.fromkeys(op.parent for op in placed)):
            for crossing in _crossings(block):
                crossings[crossing.value.op].append(crossing)
        if crossings:
            apply_once(module, InsertDeviceCopy(crossings), reverse=True)


def _device_of(op: Operation) -> int | None:
    """The op's own device, or else that of the loop or branch around it."""
    device, parent = placement_of(op).device, op.parent_op()
    return device if device is not None or parent is None else _device_of(parent)


def _crossings(block: Block) -> Iterator[_Crossing]:
    after_micro_batch = block.last_op
    for op in reversed(block.ops):
        if (following := op.next_op) is None or after_micro_batch is None:
            continue
        if (own := micro_batch_of(op)) is None or micro_batch_of(following) != own:
            after_micro_batch = following
        for value in op.results:
            for device, users in sorted(_users_elsewhere(value).items()):
                if all(micro_batch_of(user) == own for user in users):
                    yield _Crossing(value, device, users, following, own)
                else:
                    # What the last micro-batch completes belongs to none of them.
                    yield _Crossing(value, device, users, after_micro_batch, None)


def _users_elsewhere(value: OpResult) -> dict[int, set[Operation]]:
    """The users that need a copy of the value, by their device."""
    op, users = value.op, dict[int, set[Operation]]()
    source = op.destination.value.data if isinstance(op, DeviceCopyOp) else _device_of(op)
    is_everywhere = source is None or isinstance(op, graph.ConstantOp | graph.IotaOp)
    if is_everywhere or not isa(value.type, TensorType):
        return users
    for user in (use.operation for use in value.uses):
        if (device := _device_of(user)) is None or device == source:
            continue
        is_setting = UPDATE in user.attributes and size_of(value) == 1
        if not (is_setting or isinstance(user, DeviceCopyOp)):
            users.setdefault(device, set()).add(user)
    return users
