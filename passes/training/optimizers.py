"""The optimizers' formulas, which are PyTorch's. Each is elementwise but for Lamb's two norms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ...dialects.graph.expr import Expr
from ...support.conventions.training import Role
from ...support.dtypes import FLOAT64, DType


@dataclass(frozen=True)
class Hyperparameters:
    """The optimizer's settings that are fixed when compiling."""

    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class StepScalars:
    """The numbers that change from step to step, worked out in f64 once for all the weights."""

    settings: Hyperparameters
    exact_rate: Expr
    steps_done: Expr
    dtype: DType

    @cached_property
    def rate(self) -> Expr:
        return self.exact_rate.cast(self.dtype)

    @cached_property
    def retention(self) -> Expr:
        """The fraction of a weight that decoupled weight decay leaves."""
        return (1 - self.exact_rate * self.settings.weight_decay).cast(self.dtype)

    @cached_property
    def corrections(self) -> tuple[Expr, Expr]:
        """Adam's bias corrections, as factors for the two moments."""
        count = self.steps_done.cast(FLOAT64) + 1
        first, second = (
            1 / (1 - beta**count) for beta in (self.settings.beta1, self.settings.beta2)
        )
        return first.cast(self.dtype), second.cast(self.dtype)


UpdateState = Callable[[Role, Callable[[Expr], Expr]], Expr]
"""A function that updates the optimizer state of one role by `new = f(old)`, and gives `new`."""

UpdateRule = Callable[[StepScalars, Expr, Expr, UpdateState], Expr]
"""An optimizer's formula: a function from a weight and its gradient to the new weight."""


def _decayed(s: StepScalars, w: Expr, g: Expr) -> Expr:
    return g + w * s.settings.weight_decay if s.settings.weight_decay else g


def _sgd(s: StepScalars, w: Expr, g: Expr, update_state: UpdateState) -> Expr:
    g, momentum = _decayed(s, w, g), s.settings.momentum
    if not momentum:
        return w - s.rate * g
    velocity = update_state("velocity", lambda old: old * momentum + g)
    return w - s.rate * (g + velocity * momentum if s.settings.nesterov else velocity)


def _adaptive_direction(s: StepScalars, g: Expr, update_state: UpdateState) -> Expr:
    beta1, beta2, (unbias1, unbias2) = s.settings.beta1, s.settings.beta2, s.corrections
    first = update_state("first_moment", lambda old: old * beta1 + g * (1 - beta1))
    second = update_state("second_moment", lambda old: old * beta2 + g * g * (1 - beta2))
    return first * unbias1 / ((second * unbias2).sqrt() + s.settings.epsilon)


def _adam(s: StepScalars, w: Expr, g: Expr, update_state: UpdateState) -> Expr:
    return w - s.rate * _adaptive_direction(s, _decayed(s, w, g), update_state)


def _adamw(s: StepScalars, w: Expr, g: Expr, update_state: UpdateState) -> Expr:
    step = s.rate * _adaptive_direction(s, g, update_state)
    return (w * s.retention if s.settings.weight_decay else w) - step


def squared_norm(x: Expr) -> Expr:
    return (x * x).total()


def _lamb(s: StepScalars, w: Expr, g: Expr, update_state: UpdateState) -> Expr:
    direction = _decayed(s, w, _adaptive_direction(s, g, update_state))
    size, length = squared_norm(w).sqrt(), squared_norm(direction).sqrt()
    trust = (size / length).where((size > 0) & (length > 0), 1)
    return w - s.rate * trust * direction


OPTIMIZERS: dict[str, UpdateRule] = {"sgd": _sgd, "adam": _adam, "adamw": _adamw, "lamb": _lamb}
