"""What a user asks to train, and what that comes to for a model. Both are plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ...runtime.executable import Variable
from ...support.plan import Plan
from ..feeds import Shapes
from .optimizers import Optimizer

if TYPE_CHECKING:
    from ..pipeline import Training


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
        from ...passes.training import AddOptimizerPass
        from ..pipeline import Training

        update = self.optimizer and AddOptimizerPass(
            rate=self.optimizer.lr, **self.optimizer.formula
        )
        return Training(self.loss, update, *self._rest)

    @property
    def _rest(self) -> tuple[Any, ...]:
        return self.train, self.freeze, self.fetch, self.replicas, self.shard_limit, self.plans


class Classes(NamedTuple):
    """What an array of labels may hold."""

    size: int
    ignored: int | None


@dataclass(frozen=True)
class Survey:
    """What is known about a model's training without compiling it."""

    shapes: Shapes
    """Those at which the model was imported."""

    state: tuple[Variable, ...]
    """The model's own variables that training changes: weights and running statistics."""

    fixed: Mapping[str, str]
    """A checksum of the first elements of each other float weight."""

    initial: Mapping[str, str]
    """The same for the weights of the state, as the model has them."""

    graph: str
    """A hash of the model, less its weights' values."""

    adds_labels: bool
    """Whether the loss reads an input `labels` that the model does not have."""

    classes: Mapping[str, Classes]
    """For each input that goes straight to a cross-entropy."""

    warnings: tuple[str, ...]
    is_onnx: bool
