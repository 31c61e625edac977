"""A model's inputs and outputs, as the model declares them."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..support.dtypes import DType, Shape

Dimension = int | str | None
"""A fixed size, the name of a symbolic one, or None where the model says nothing."""


@dataclass(frozen=True)
class TensorInfo:
    """One input or output, as the model declares it."""

    name: str
    dtype: DType | None
    shape: tuple[Dimension, ...] | None
    """The dimensions, or None where even the rank is not stated."""

    sizes: Shape | None = None
    """The shape with its ranges, in IR that has open sizes."""


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    overridable: tuple[TensorInfo, ...] = ()
    """Inputs that have an initializer as their default."""


@dataclass(frozen=True)
class ModelMetadata:
    """An ONNX model's description of itself, under onnxruntime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Declarations:
    """An ONNX model's metadata and signature, as onnxruntime reports them."""

    metadata: ModelMetadata
    signature: Signature
    """Placeholders such as `?` stay as names, and shape inference has added to the outputs."""

    denotations: Mapping[tuple[str, int], str]
    """The meaning that an axis of an input is marked with, such as `DATA_BATCH`."""
