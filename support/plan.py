"""The plan: the planner's choices for the passes that make a program fit its budget."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

Recomputation = Literal["none", "cheap", "segments"]


@dataclass(frozen=True)
class Plan:
    """The choices that make a program fit a budget. Each field is an option of one pass."""

    micro_batches: int = 1
    loops: bool = False
    """Whether the micro-batches form a loop."""

    recompute: Recomputation = "none"

    winograd: bool = False
    """Whether there is room for convolutions whose kernels grow fourfold."""

    outline: bool = False
    """Whether to outline. Between transfers, sequences are too short to be worth the time."""

    piece: int = 1
    """The elements in a piece of a large tensor."""

    resident: int = 0
    """The bytes of variables that stay in memory."""

    scratch: int = 0
    """The bytes for all other tensors."""

    window: int = 0
    """The part of `scratch` that is kept for transfers in flight."""

    deferred: bool = False
    """Whether the updates wait for all gradients, so that no write has to be taken back."""

    def __post_init__(self) -> None:
        sizes = self.micro_batches - 1, self.piece - 1, self.resident, self.scratch, self.window
        is_known = self.recompute in get_args(Recomputation)
        is_known &= all(
            type(x) is bool for x in (self.loops, self.winograd, self.outline, self.deferred)
        )
        if not (is_known and all(type(size) is int and size >= 0 for size in sizes)):
            raise ValueError(f"{self} is no plan")

    def to_record(self) -> dict[str, Any]:
        """The fields as a checkpoint holds them. `deferred` is optional, and there only if set."""
        return {key: value for key, value in asdict(self).items() if key != "deferred" or value}
