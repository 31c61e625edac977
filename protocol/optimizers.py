"""The optimizers that a user chooses from. Their formulas are in `passes/training`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, cast, get_args

from ..support.checks import (
    MAX_INTEGER,
    FieldCheck,
    check_fields,
    non_negative_number,
    whole_number,
)
from ..support.errors import OptionError
from ..support.messages import listed

Decay = Literal["none", "linear", "cosine"]


def _decay(name: str, value: object) -> object:
    if value is not None and value not in get_args(Decay):
        raise OptionError(f"{name} must be one of {listed(get_args(Decay))}, got {value!r}")
    return value or "none"


def _betas(name: str, value: object) -> tuple[float, ...]:
    pair = cast(Sequence[object], value) if isinstance(value, tuple | list) else ()
    if len(pair) != 2:
        raise OptionError(f"{name} must be a pair of numbers, got {value!r}")
    return tuple(non_negative_number(f"each of {name}", beta, limit=1) for beta in pair)


_CHECKS: dict[str, FieldCheck] = {
    **dict.fromkeys(("lr", "weight_decay", "clip_norm", "momentum", "eps"), non_negative_number),
    "warmup_steps": partial(whole_number, largest=MAX_INTEGER, least=0),
    "total_steps": partial(whole_number, largest=MAX_INTEGER),
    "decay": _decay,
    "betas": _betas,
}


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
        check_fields(self, _CHECKS)
        if self.clip_norm == 0:
            raise OptionError("clip_norm must be above 0; leave it out to clip nothing")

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


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`."""

    momentum: float = 0.0
    _: KW_ONLY
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and not self.momentum:
            raise OptionError("nesterov needs a momentum above 0")

    @property
    def kind(self) -> str:
        return "sgd with momentum" if self.momentum else "sgd"

    def _own_formula(self) -> dict[str, Any]:
        return {"optimizer": "sgd", "momentum": self.momentum, "nesterov": self.nesterov}


@dataclass(frozen=True)
class _Adaptive(Optimizer, ABC):
    """The base of the optimizers that keep two moments of each gradient."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _moments(self, name: str) -> dict[str, Any]:
        beta1, beta2 = self.betas
        return {"optimizer": name, "beta1": beta1, "beta2": beta2, "epsilon": self.eps}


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
