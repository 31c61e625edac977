"""The order of the main function's ops, for tests and tools that should not parse IR."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.traits import IsTerminator

from ...dialects.graph import placement_of
from .inspection import entry_function


@dataclass(frozen=True)
class ScheduledOp:
    """An op's name in the IR, and its placement. A part that no pass has chosen is None."""

    op: str
    phase: int | None = None
    device: int | None = None
    micro_batch: int | None = None
    slot: str | None = None


def schedule_of(module: ModuleOp) -> list[ScheduledOp]:
    ops = entry_function(module).body.block.ops
    return [_scheduled(op) for op in ops if not op.has_trait(IsTerminator)]


def _scheduled(op: Operation) -> ScheduledOp:
    at = placement_of(op)
    return ScheduledOp(op.name, at.phase, at.device, at.micro_batch, at.slot and str(at.slot))
