"""The order of the main function's ops."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.traits import IsTerminator

from ..dialects.graph import placement_of
from ..frontend.mlir.inspection import entry_function
from ..protocol.results import ScheduledOp


def schedule_of(module: ModuleOp) -> list[ScheduledOp]:
    ops = entry_function(module).body.block.ops
    return [_scheduled(op) for op in ops if not op.has_trait(IsTerminator)]


def _scheduled(op: Operation) -> ScheduledOp:
    at = placement_of(op)
    return ScheduledOp(op.name, at.phase, at.device, at.micro_batch, at.slot and str(at.slot))
