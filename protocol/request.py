"""The one request that travels from a session to the passes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from ..support.conventions.training import GRADIENT_SUFFIX, LOSS
from ..support.dims import Dim, Size, is_static, substitute, symbols_in
from ..support.dtypes import Shape, StaticShape
from ..support.plan import Plan
from .computed import ComputedRanges
from .decoding import DecodingSpec, ragged_shapes
from .feeds import Shapes
from .lora import LoRA
from .optimizers import Optimizer
from .options import Options
from .reserves import capacity_of
from .restarts import Obstacle, Restart, Substitution, way_past
from .signature import Signature


@dataclass(frozen=True)
class TrainingSpec:
    """The settings of a training step or, without an optimizer, of the evaluation beside one."""

    loss: str
    optimizer: Optimizer | None
    train: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()
    fetch: tuple[str, ...] = ()
    """The tensors, and the gradients as `w.grad`, to give beside the loss."""

    replicas: int = 1
    shard_limit: int = 0
    """The elements of the largest weight whose optimizer state the budget has replicas shard."""

    plans: tuple[tuple[str, Plan], ...] = ()
    """The plans that a checkpoint has recorded, by their rungs."""

    lora: LoRA | None = None
    """The settings of a new adapter."""

    seed: int = 0
    """The seed of a new adapter's initial values. The seed of a step's draws is a variable."""

    @property
    def evaluation(self) -> Self:
        """The spec of the program that shares this one's variables, and changes none of them."""
        return replace(self, optimizer=None, fetch=(), plans=())

    def lasting(self, steps: int) -> Self:
        """The spec with the optimizer's decay, if it has one, spread over `steps`."""
        if self.optimizer is None or self.optimizer.decay == "none":
            return self
        return replace(self, optimizer=replace(self.optimizer, total_steps=steps))

    @property
    def tensors(self) -> list[str]:
        """The forward tensors in `fetch`."""
        return [name for name in self.fetch if name != LOSS and not name.endswith(GRADIENT_SUFFIX)]

    @property
    def gradients(self) -> list[str]:
        """The tensors whose gradients are in `fetch`."""
        names = (name for name in self.fetch if name.endswith(GRADIENT_SUFFIX))
        return [name.removesuffix(GRADIENT_SUFFIX) for name in names]


@dataclass(frozen=True)
class CompileRequest:
    """One of a model's programs: its input shapes, its options, and whether it trains."""

    shapes: Shapes = field(default_factory=dict[str, Shape])
    options: Options = field(default_factory=Options)
    training: TrainingSpec | None = None
    fetch: tuple[str, ...] = ()
    """The tensors that take the place of the model's outputs, in inference."""

    label_shape: StaticShape = ()
    """The shape of one example's labels, which tells cross-entropy where the classes are."""

    signature: Signature | None = None
    """A looser signature than the model's own, which the inputs are held to instead."""

    sizes: Mapping[str, int] = field(default_factory=dict[str, int])
    """The symbols' values in the call at hand. They choose a restart, and no pass sees them."""

    restarts: tuple[Restart, ...] = ()
    """The changes that led from the call's rung to these shapes."""

    computed: ComputedRanges = field(default_factory=ComputedRanges)
    decoding: DecodingSpec | None = None

    @classmethod
    def to_decode(cls, spec: DecodingSpec, tokens: Size, wanted: Size, options: Options) -> Self:
        """The request for a decoder's program on so many tokens, and so many rows of logits."""
        return cls(ragged_shapes(tokens, wanted), options, decoding=spec)

    def under(self, substitution: Substitution, more: Mapping[str, int] | None = None) -> Self:
        """The request with other sizes for some symbols. `more` has the values of new ones."""
        dims = {size for shape in self.shapes.values() for size in shape if isinstance(size, Dim)}
        new = {dim: substitute(dim, substitution) for dim in dims}
        shapes = {
            name: x if is_static(x) else tuple([new[n] if isinstance(n, Dim) else n for n in x])
            for name, x in self.shapes.items()
        }
        values = {**self.sizes, **(more or {})}
        sizes = {each.name: values[each.name] for each in symbols_in(new.values())}
        return replace(self, shapes=shapes, sizes=sizes)

    def past(self, obstacle: Obstacle) -> Self:
        """The request with which compiling starts again."""
        symbols = symbols_in({size for shape in self.shapes.values() for size in shape})
        substitution, more = way_past(obstacle, symbols, self.sizes, len(self.restarts))
        restarts = (Restart(name, size, obstacle) for name, size in substitution.items())
        return replace(self.under(substitution, more), restarts=(*self.restarts, *restarts))

    def within(self, memory: int | None) -> Self:
        """The request under another budget."""
        return replace(self, options=replace(self.options, memory=memory))

    def for_batch(self, shapes: Shapes, full_batch: Shapes) -> Self:
        """The request for other shapes. A short batch has at most one micro-batch for each row."""
        count = self.options.micro_batches or 1
        for name, full in full_batch.items():
            if (shape := shapes.get(name)) and full and 0 < shape[0] < min(count, full[0]):
                options = replace(self.options, micro_batches=int(shape[0]))
                return replace(self, shapes=shapes, options=options)
        return replace(self, shapes=shapes)

    @property
    def key(self) -> str:
        """A text that is the same for two requests if one executable serves both.

        An executable runs on any number of threads, and its rate and schedule are variables.
        """
        options = replace(self.options, memory=None, threads=None, spill_dir=None, bounds={})
        training = self.training and replace(self.training, optimizer=None)
        formula = self.training and self.training.optimizer and self.training.optimizer.formula
        capacity = capacity_of(self.options)
        plain = replace(self, options=options, training=training, sizes={}, restarts=())
        symbols = symbols_in(size for shape in self.shapes.values() for size in shape)
        return repr((plain, [(x.name, x.low, x.high) for x in symbols], formula, capacity))
