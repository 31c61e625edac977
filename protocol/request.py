"""What a user asks to train, and what that comes to for a model. Both are plain data."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..support.plan import Plan
from .optimizers import Optimizer

if TYPE_CHECKING:
    from ..compiler.pipeline import Training


@dataclass(frozen=True)
class Recipe:
    """The pipeline's `Training`, in a form that needs no compiler."""

    loss: str
    optimizer: Optimizer | None
    train: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()
    fetch: tuple[str, ...] = ()
    replicas: int = 1
    shard_limit: int = 0
    plans: tuple[tuple[str, Plan], ...] = ()

    @property
    def evaluation(self) -> "Recipe":
        return replace(self, optimizer=None, fetch=(), plans=())

    def lasting(self, steps: int) -> "Recipe":
        """With the optimizer's decay, if it has one, spread over `steps`."""
        if self.optimizer is None or self.optimizer.decay == "none":
            return self
        return replace(self, optimizer=replace(self.optimizer, total_steps=steps))

    @property
    def key(self) -> str:
        """What shapes an executable. The rate and its schedule's lengths are variables."""
        formula = self.optimizer and self.optimizer.formula
        return repr((self.loss, formula, *self._rest))

    @property
    def training(self) -> "Training":
        from ..compiler.pipeline import Training
        from ..passes.training.add_optimizer import AddOptimizerPass

        update = self.optimizer and AddOptimizerPass(
            rate=self.optimizer.lr, **self.optimizer.formula
        )
        return Training(self.loss, update, *self._rest)

    @property
    def _rest(self) -> tuple[Any, ...]:
        return self.train, self.freeze, self.fetch, self.replicas, self.shard_limit, self.plans
