"""An adapter merged into its ONNX model: into the weights where that is exact, or else as nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ....protocol.model_files import ModelFiles
from ....runtime.storage.state import ChunkedValue
from ....support.conventions.lora import AdaptedLayer
from ....support.dtypes import Array, DType, widened
from ....support.errors import UnsupportedError
from ....support.messages import listed
from ....support.sizes import ceil_div
from ...model import Model
from ..variables import AdaptedWeights, Values

_MERGED_AT_ONCE = 1 << 17


def merged_files(
    model: Model, adapted: AdaptedWeights, data_name: str
) -> tuple[ModelFiles, Values]:
    """The model's files, and the values that fill their gaps."""
    _, adaptation, stored, present = adapted
    if adaptation.rewired:
        raise UnsupportedError(
            f"cannot merge the adapter: it parts {listed(adaptation.rewired)} from a weight that "
            "is tied, quantised or renamed in the model; name a folder as the output"
        )
    values = {name: value for name, value in present.items() if name in stored}
    # An imported graph casts its weights, and so takes them in any type.
    for name in adaptation.saved.values():
        if model.record is None or present[name].nbytes <= stored[name].nbytes:
            values[name] = _cast(present[name], stored[name].dtype)
    old = {**stored, **values}
    for layer in adaptation.layers:
        if layer.is_mergeable:
            weight = old[layer.weight]
            # What the graph widens anyway is written wide, so that rounding loses nothing.
            dtype = layer.dtype if layer.dtype == widened(weight.dtype) else weight.dtype
            chunks = partial(_merged, layer, weight, present, dtype)
            values[layer.weight] = ChunkedValue(weight.shape, dtype, chunks)
        else:
            values |= {name: present[name] for name in layer.factors}
    sizes = {name: value.nbytes for name, value in values.items()}
    branches = tuple(layer for layer in adaptation.layers if not layer.is_mergeable)
    return model.exported(sizes, branches).named(data_name), values


def _cast(value: ChunkedValue, dtype: DType) -> ChunkedValue:
    return replace(
        value, dtype=dtype, chunks=lambda: (x.astype(dtype) for x in _small_chunks(value))
    )


def _small_chunks(value: ChunkedValue) -> Iterator[Array]:
    for chunk in value.chunks():
        yield from (chunk[n : n + _MERGED_AT_ONCE] for n in range(0, chunk.size, _MERGED_AT_ONCE))


def _merged(
    layer: AdaptedLayer, weight: ChunkedValue, factors: Mapping[str, ChunkedValue], dtype: DType
) -> Iterator[Array]:
    """The elements of `W + scale * B @ A`, in the order in which W is stored."""
    a, b = (factors[name].copy() for name in layer.factors)
    b *= layer.scale
    left, right = (a.T, np.ascontiguousarray(b.T)) if layer.is_transposed else (b, a)
    width, start = right.shape[1], 0
    for chunk in _small_chunks(weight):
        rows = left[start // width : ceil_div(start + chunk.size, width)]
        # BLAS would start threads, with buffers that no budget counts.
        change = np.einsum("ir,rj->ij", rows, right).reshape(-1)[start % width :][: chunk.size]
        yield (change + chunk.astype(change.dtype)).astype(dtype)
        start += chunk.size
