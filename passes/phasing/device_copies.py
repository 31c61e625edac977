"""Making each crossing from one device to another an op."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, OpResult, Use
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from ...dialects import graph
from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import micro_batch_of, place, placement_of
from ...dialects.graph.marks import UPDATE
from ...dialects.types import size_of
from ..base import Pass
from ..utils.rewriting import inherit


@dataclass(frozen=True)
class CopyBetweenDevicesPass(Pass):
    """Afterwards an op reads a tensor of another device only through `exchange.device_copy`.

    There is one copy for each tensor and destination. It has its producer's phase and no device.
    Constants and the optimizer's scalars are known on every device, and so is what has no device.
    """

    name = "graph-copy-between-devices"

    def rewrite(self, module: ModuleOp) -> None:
        placed = (op for op in module.walk() if op.results and _device_of(op) is not None)
        for block in dict.fromkeys(op.parent for op in placed):
            assert block is not None
            _copy_results_of(block)


def _device_of(op: Operation) -> int | None:
    """An op in a loop or a branch runs where that does, unless it says otherwise."""
    around: Operation | None = op
    while around is not None and placement_of(around).device is None:
        around = around.parent_op()
    return None if around is None else placement_of(around).device


def _crossings(value: OpResult) -> Iterator[tuple[int, Sequence[Use]]]:
    """Each other device that uses the value, with its uses."""
    op = value.op
    if isinstance(op, graph.ConstantOp | graph.IotaOp) or not isa(value.type, TensorType):
        return
    source = op.destination.value.data if isinstance(op, DeviceCopyOp) else _device_of(op)
    uses: dict[int, list[Use]] = defaultdict(list)
    for use in value.uses:
        user, device = use.operation, _device_of(use.operation)
        is_setting = UPDATE in user.attributes and size_of(value) == 1
        if not (is_setting or isinstance(user, DeviceCopyOp) or device is None):
            uses[device].append(use)
    yield from ((d, uses[d]) for d in sorted(uses) if source is not None and d != source)


def _copy_results_of(block: Block) -> None:
    following = after_micro_batch = None
    for op in reversed(list(block.ops)):
        own = micro_batch_of(op)
        if following is None or own is None or micro_batch_of(following) != own:
            after_micro_batch = following
        for value in op.results:
            for device, uses in _crossings(value):
                copy = DeviceCopyOp(value, device)
                inherit(copy, op)
                copy.result.name_hint = value.name_hint
                # What the last micro-batch completes belongs to none of them.
                is_own = all(micro_batch_of(use.operation) == own for use in uses)
                place(copy, device=None, micro_batch=own if is_own else None)
                successor = following if is_own else after_micro_batch
                assert successor is not None
                Rewriter.insert_op(copy, InsertPoint.before(successor))
                for use in uses:
                    use.operation.operands[use.index] = copy.result
        following = op
