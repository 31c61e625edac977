"""The pass that adds a new adapter, and the base that it shares with the one that loads one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.graph.marks import ADAPTER
from ...dialects.names import from_words
from ...support.conventions.draws import Uniform
from ...support.conventions.lora import Adaptation, factor_names
from ...support.errors import ModelError, OptionError
from ...support.messages import suggestion
from ..analysis.blocks import main_block
from ..base import Pass
from ..needs import BEFORE_GRADIENTS, PROGRAM, once
from ..training.trainables.uses import Uses
from ..utils.inline import inline_calls
from .branch import Branch, adapter_variable, add_branches, stream_of, working_dtype
from .layers import Linear, by_matrix, is_head, linear_layers


@dataclass(frozen=True)
class AdaptingPass(Pass, ABC):
    """A pass that gives a model an adapter. `dropout` is on the input of each branch."""

    needs = (*PROGRAM, BEFORE_GRADIENTS, once("adapter", lambda ir: ir.marked(ADAPTER)))
    is_essential = True

    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1:
            raise OptionError(f"dropout must lie in [0, 1), got {self.dropout}")

    @abstractmethod
    def adapt(self, module: ModuleOp) -> Adaptation:
        """Does the work, and says what it has changed."""

    def rewrite(self, module: ModuleOp) -> None:
        self.adapt(module)


@dataclass(frozen=True)
class AddLoraPass(AdaptingPass):
    """Afterwards a linear layer computes `x @ W.T + (x @ A.T * alpha / rank) @ B.T`.

    A linear layer is the products of one module with a stored matrix, which may be narrow,
    quantised or transposed, and stays as it is. Layers that share a matrix share A and B too. Those
    are new variables marked `adapter`: A is uniform within `1 / sqrt(inputs)` and drawn by `seed`,
    and B is zero. `dropout` is on the input of A.

    `targets` has percent-encoded globs, each of which must match the name of a layer's module,
    weight or node, or its last components. By default all layers that reach the loss, or else an
    output, are taken but the heads. A head feeds no other layer and joins no skip connection. The
    weights that `skip` matches get no adapter in either case.
    """

    name = "graph-add-lora"

    rank: int = 8
    alpha: float = 16.0
    targets: str = ""
    skip: str = ""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank < 1:
            raise OptionError(f"rank must be at least 1, got {self.rank}")

    def adapt(self, module: ModuleOp) -> Adaptation:
        inline_calls(module, main_block(module))
        uses = Uses.of(module)
        layers = self._chosen(linear_layers(module, uses), uses)
        branches = [self._branch(group) for group in by_matrix(layers)]
        return Adaptation(add_branches(module, uses, branches, self.dropout))

    def _chosen(self, every: Sequence[Linear], uses: Uses) -> list[Linear]:
        skipped = from_words(self.skip)
        used = [x for x in every if not uses.differentiable.isdisjoint(_results(x))]
        # A hand-written function has results in place of outputs.
        used = used if uses.differentiable else list(every)
        free = [x for x in used if not any(_is_named(x.weight, glob) for glob in skipped)]
        if not free:
            cause = "all its linear layers train in full" if used else "it has no linear layer"
            raise ModelError(f"LoRA has nothing to adapt in this model: {cause}; train without it")
        if not (globs := from_words(self.targets)):
            # A lone layer is the model's body.
            return [layer for layer in free if not is_head(layer, uses)] or free
        for glob in globs:
            if any(layer.is_matched_by(glob) for layer in free):
                continue
            if other := next((layer for layer in every if layer.is_matched_by(glob)), None):
                why = "trains in full" if other in used else "has no effect on the loss"
                raise ModelError(
                    f"the LoRA target {glob!r} matches {other.name!r}, which {why}; leave it out"
                )
            kinds = dict.fromkeys(layer.name.rpartition(".")[2] for layer in free)
            remedy = suggestion(glob.strip("*."), kinds)
            raise ModelError(f"the LoRA target {glob!r} matches no linear layer; {remedy}")
        return [layer for layer in free if any(map(layer.is_matched_by, globs))]

    def _branch(self, layers: Sequence[Linear]) -> Branch:
        (outputs, inputs), dtype = layers[0].shape, working_dtype(layers[0])
        a, b = factor_names(layers[0].name)
        drawn = graph.UniformAttr(Uniform(stream_of(self.seed, a), inputs**-0.5))
        zeros = graph.LiteralAttr.of(np.zeros((), dtype))
        return Branch(
            layers,
            adapter_variable(a, (self.rank, inputs), dtype, drawn),
            adapter_variable(b, (outputs, self.rank), dtype, zeros),
            self.alpha / self.rank,
        )


def _results(layer: Linear) -> list[SSAValue]:
    return [product.op.result for product in layer.products]


def _is_named(weight: str, glob: str) -> bool:
    return weight == glob or fnmatchcase(weight, glob)
