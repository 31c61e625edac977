"""What the planner decides. Each field is an option of one pass."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Plan:
    micro_batches: int = 1
    loops: bool = False
    """Whether the micro-batches form a loop."""

    recompute: Literal["none", "cheap", "segments"] = "none"

    piece: int = 1
    """The elements in a piece of a large tensor."""

    resident: int = 0
    """The bytes of variables that stay in memory."""

    scratch: int = 0
    """The bytes for all other tensors."""

    window: int = 0
    """How many of those are kept for transfers under way."""
