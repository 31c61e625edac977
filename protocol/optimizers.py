"""The optimizers that a user chooses from. Their formulas are in `passes/training`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast, get_args

from ..support.checks import MAX_INTEGER, check_switch, non_negative_number, whole_number
from ..support.errors import OptionError
from ..support.messages import listed

Decay = Literal["none", "linear", "cosine"]


@dataclass(frozen=True)
class Optimizer(ABC):
    """The base of the optimizers, with the settings that all of them take."""

    lr: float = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    clip_norm: float | None = None
    """The largest global norm of the gradients, which are scaled down together to meet it."""

    warmup_steps: int = 0
    """The number of steps over which the rate rises evenly to `lr`."""

    decay: Decay | None = "none"
    """The curve on which the rate falls after the warm-up, to reach zero after `total_steps`."""

    total_steps: int | None = None

    def __post_init__(self) -> None:
        self._set(
            lr=non_negative_number("lr", self.lr),
            weight_decay=non_negative_number("weight_decay", self.weight_decay),
            warmup_steps=whole_number("warmup_steps", self.warmup_steps, MAX_INTEGER, least=0),
            decay="none" if self.decay is None else self.decay,
        )
        if self.clip_norm is not None:
            self._set(clip_norm=non_negative_number("clip_norm", self.clip_norm))
        if self.clip_norm == 0:
            raise OptionError("clip_norm must be above 0; leave it out to clip nothing")
        if self.decay not in get_args(Decay):
            raise OptionError(f"decay must be one of {listed(get_args(Decay))}, got {self.decay!r}")
        if self.total_steps is not None:
            self._set(total_steps=whole_number("total_steps", self.total_steps, MAX_INTEGER))

    @property
    def kind(self) -> str:
        """A name that optimizers share if they keep the same state."""
        return str(self.formula["optimizer"])

    @property
    def formula(self) -> dict[str, Any]:
        """The options of `graph-add-optimizer` that are compiled in."""
        shared = {"weight_decay": self.weight_decay, "clip_norm": self.clip_norm}
        return {**self._own_formula(), **shared, "decay": self.decay}

    @abstractmethod
    def _own_formula(self) -> dict[str, Any]: ...

    def _set(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`."""

    momentum: float = 0.0
    _: KW_ONLY
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=non_negative_number("momentum", self.momentum))
        check_switch("nesterov", self.nesterov)
        if self.nesterov and not self.momentum:
            raise OptionError("nesterov needs a momentum above 0")

    @property
    def kind(self) -> str:
        return "sgd with momentum" if self.momentum else "sgd"

    def _own_formula(self) -> dict[str, Any]:
        return {"optimizer": "sgd", "momentum": self.momentum, "nesterov": self.nesterov}


@dataclass(frozen=True)
class _Adaptive(Optimizer, ABC):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(betas=_betas(self.betas), eps=non_negative_number("eps", self.eps))

    def _moments(self, name: str) -> dict[str, Any]:
        beta1, beta2 = self.betas
        return {"optimizer": name, "beta1": beta1, "beta2": beta2, "epsilon": self.eps}


def _betas(value: object) -> tuple[float, ...]:
    pair = cast(Sequence[object], value) if isinstance(value, tuple | list) else ()
    if len(pair) != 2:
        raise OptionError(f"betas must be a pair of numbers, got {value!r}")
    return tuple(non_negative_number("each of betas", beta, limit=1) for beta in pair)


class Adam(_Adaptive):
    """Adam, as `torch.optim.Adam`: weight decay is added to the gradient."""

    def _own_formula(self) -> dict[str, Any]:
        return self._moments("adam")


class AdamW(_Adaptive):
    """AdamW, as `torch.optim.AdamW`, but with no weight decay unless it is asked for."""

    def _own_formula(self) -> dict[str, Any]:
        return self._moments("adamw")


class Lamb(_Adaptive):
    """LAMB: AdamW's update, scaled for each weight by the ratio of the weight's norm to its own."""

    def _own_formula(self) -> dict[str, Any]:
        return self._moments("lamb")


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW, "lamb": Lamb}
