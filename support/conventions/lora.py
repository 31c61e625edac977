"""The names and the records of low-rank adaptation, which the passes and sessions share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ..dtypes import DType

FACTORS = ("lora_A.weight", "lora_B.weight")
"""The endings of the names of A[rank, inputs] and B[outputs, rank], which are PEFT's."""


def factor_names(module: str) -> tuple[str, str]:
    return f"{module}.{FACTORS[0]}", f"{module}.{FACTORS[1]}"


def parameter_name(tensor: str) -> str:
    """The model's name for a tensor of an adapter. PEFT wraps each layer that it adapts."""
    return tensor.replace(".base_layer.", ".")


def is_target(name: str, glob: str) -> bool:
    """Whether a glob matches a dotted name, or its last components."""
    return name == glob or fnmatchcase(name, glob) or fnmatchcase(name, f"*.{glob}")


@dataclass(frozen=True)
class AdaptedLayer:
    """A linear layer whose matrix W[outputs, inputs] has become `W + scale * B @ A`."""

    module: str
    factors: tuple[str, str]
    """The variables A and B. Modules that share a weight may share them too."""

    shape: tuple[int, int]
    rank: int
    scale: float
    nodes: tuple[tuple[str, int], ...]
    """The label of each of the layer's products, and the position of the matrix in it."""

    dtype: DType
    """The type in which the products are computed."""

    weight: str
    is_transposed: bool
    """Whether the weight is stored as [inputs, outputs]."""

    is_mergeable: bool
    """Whether the weight is just the matrix as floats, and all its uses have these factors."""


@dataclass(frozen=True)
class Adaptation:
    """The changes that an adapter has made to a model."""

    layers: tuple[AdaptedLayer, ...]
    saved: Mapping[str, str] = field(default_factory=dict[str, str])
    """The variable of each tensor that the adapter holds in full, by its name there."""

    rewired: tuple[str, ...] = ()
    """The layers that those tensors have parted from the model's own weights."""
