"""An op's place in a schedule, for tests and tools that should not parse IR."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScheduledOp:
    """An op's name in the IR, and its placement. A part that no pass has chosen is None."""

    op: str
    phase: int | None = None
    device: int | None = None
    micro_batch: int | None = None
    slot: str | None = None
