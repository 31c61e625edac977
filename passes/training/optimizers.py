"""The optimizers' formulas, which are PyTorch's. Each is elementwise but for Lamb's two norms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...dialects.graph.tensor import Tensor
from ...support.dtypes import FLOAT64, DType


@dataclass(frozen=True)
class Settings:
    """The numbers that are fixed when compiling."""

    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Scalars:
    """The numbers that change from step to step, worked out in f64 once for all the weights."""

    settings: Settings
    exact_rate: Tensor
    steps_done: Tensor
    dtype: DType

    @cached_property
    def rate(self) -> Tensor:
        return self.exact_rate.cast(self.dtype)

    @cached_property
    def retention(self) -> Tensor:
        """What decoupled weight decay leaves of a weight."""
        return (1 - self.exact_rate * self.settings.weight_decay).cast(self.dtype)

    @cached_property
    def corrections(self) -> tuple[Tensor, Tensor]:
        """The factors that remove from the two moments their bias towards zero."""
        count = self.steps_done.cast(FLOAT64) + 1
        first, second = (
            1 / (1 - beta**count) for beta in (self.settings.beta1, self.settings.beta2)
        )
        return first.cast(self.dtype), second.cast(self.dtype)


WEIGHT = "weight"

Values = Mapping[str, Tensor]
"""The weight, and what the optimizer keeps about it, by role."""


def _decayed(s: Scalars, g: Tensor, weight: Tensor) -> Tensor:
    return g + weight * s.settings.weight_decay if s.settings.weight_decay else g


def _sgd(s: Scalars, g: Tensor, old: Values) -> Values:
    g, momentum = _decayed(s, g, old[WEIGHT]), s.settings.momentum
    if not momentum:
        return {WEIGHT: old[WEIGHT] - s.rate * g}
    velocity = old["velocity"] * momentum + g
    direction = g + velocity * momentum if s.settings.nesterov else velocity
    return {WEIGHT: old[WEIGHT] - s.rate * direction, "velocity": velocity}


def _adaptive(s: Scalars, g: Tensor, old: Values) -> tuple[Tensor, Values]:
    """Adam's direction, and its new moments."""
    beta1, beta2 = s.settings.beta1, s.settings.beta2
    first = old["first_moment"] * beta1 + g * (1 - beta1)
    second = old["second_moment"] * beta2 + g * g * (1 - beta2)
    spread = (second * s.corrections[1]).sqrt() + s.settings.epsilon
    return first * s.corrections[0] / spread, {"first_moment": first, "second_moment": second}


def _adam(s: Scalars, g: Tensor, old: Values) -> Values:
    direction, moments = _adaptive(s, _decayed(s, g, old[WEIGHT]), old)
    return {WEIGHT: old[WEIGHT] - s.rate * direction, **moments}


def _adamw(s: Scalars, g: Tensor, old: Values) -> Values:
    direction, moments = _adaptive(s, g, old)
    weight = old[WEIGHT] * s.retention if s.settings.weight_decay else old[WEIGHT]
    return {WEIGHT: weight - s.rate * direction, **moments}


def squared_norm(x: Tensor) -> Tensor:
    return (x * x).total()


def _lamb(s: Scalars, g: Tensor, old: Values) -> Values:
    direction, moments = _adaptive(s, g, old)
    direction = _decayed(s, direction, old[WEIGHT])
    size, length = squared_norm(old[WEIGHT]).sqrt(), squared_norm(direction).sqrt()
    trust = (size / length).where((size > 0) & (length > 0), 1)
    return {WEIGHT: old[WEIGHT] - s.rate * trust * direction, **moments}


@dataclass(frozen=True)
class Optimizer:
    update: Callable[[Scalars, Tensor, Values], Values]
    """Takes the gradient and the old values, and gives the new ones."""

    roles: Callable[[Settings], tuple[str, ...]] = lambda _: ("first_moment", "second_moment")
    """What it keeps about each weight."""


OPTIMIZERS = {
    "sgd": Optimizer(_sgd, lambda settings: ("velocity",) if settings.momentum else ()),
    "adam": Optimizer(_adam),
    "adamw": Optimizer(_adamw),
    "lamb": Optimizer(_lamb),
}
