"""A model's inputs and outputs, as the model declares them."""

from dataclasses import dataclass

from ..support.dtypes import DType

Dimension = int | str | None
"""A fixed size, the name of a symbolic one, or None where the model says nothing."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DType | None
    shape: tuple[Dimension, ...] | None
    """The dimensions, or None where even the rank is not stated."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    overridable: tuple[TensorInfo, ...] = ()
    """Inputs that have an initializer as their default."""
