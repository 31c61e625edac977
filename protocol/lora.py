"""The settings of a new low-rank adapter."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from ..support.checks import FieldCheck, check_fields, non_negative_number, whole_number, words
from ..support.errors import OptionError

_CHECKS: dict[str, FieldCheck] = {
    "rank": partial(whole_number, largest=1 << 16),
    "alpha": non_negative_number,
    "targets": words,
    "dropout": partial(non_negative_number, limit=1),
}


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
        check_fields(self, _CHECKS, prefix="LoRA's ")
        if self.alpha == 0:
            raise OptionError("LoRA's alpha must be above 0, or the adapter has no effect")
        if self.targets == ():
            raise OptionError("LoRA's targets are empty; leave them out to adapt all linear layers")

    @property
    def description(self) -> str:
        """The settings that the factors' names and values do not tell."""
        return described(self.rank, self.alpha, self.dropout)


def described(rank: int, alpha: float, dropout: float) -> str:
    """The text by which a checkpoint tells one adapter's settings from another's."""
    return f"rank {rank}, alpha {alpha:.12g} and dropout {dropout:.12g}"
