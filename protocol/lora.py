"""The settings of a new low-rank adapter."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..support.checks import non_negative_number, whole_number, words
from ..support.errors import OptionError

MAX_RANK = 1 << 16


@dataclass(frozen=True)
class LoRA:
    """Low-rank adaptation: a linear layer's W stays, and `alpha / rank * B @ A` trains beside it.

    `targets` has globs on the names of modules or weights. By default every linear layer but the
    head is adapted. `dropout` is on the input of A.
    """

    rank: int = 8
    alpha: float = 16
    targets: Iterable[str] | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        checked = {
            "rank": whole_number("LoRA's rank", self.rank, MAX_RANK),
            "alpha": non_negative_number("LoRA's alpha", self.alpha),
            "targets": None if self.targets is None else words("LoRA's targets", self.targets),
            "dropout": non_negative_number("LoRA's dropout", self.dropout, limit=1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.alpha == 0:
            raise OptionError("LoRA's alpha must be above 0, or the adapter has no effect")
        if self.targets == ():
            raise OptionError("LoRA's targets are empty; leave them out to adapt all linear layers")

    @property
    def description(self) -> str:
        """The settings that the factors' names and values do not tell."""
        return f"rank {self.rank}, alpha {self.alpha:.12g} and dropout {self.dropout:.12g}"
