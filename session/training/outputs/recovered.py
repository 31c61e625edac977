"""A checkpoint of transformers for a model that optimum exported, under its recovered names."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ....protocol.model_files import FolderFiles, Trained
from ....runtime.storage.state import ChunkedValue
from ....support.conventions.torch_names import ExportedParameter
from ....support.dtypes import Array
from ....support.errors import OptionError, UnsupportedError
from ....support.files.model_folder import GRAPH_NAME
from ....support.sizes import MIB
from ...model import Model
from ..variables import Values
from .pretrained import GRAPH_DATA, WEIGHTS, check_places, described, safetensors_parts

BAND_BYTES = 32 * MIB
"""The part of a matrix that is transposed in one pass over it."""


def recovered_parameters(model: Model, path: Path) -> dict[str, ExportedParameter]:
    """The weight of each key of a checkpoint. Refuses a model that cannot give one."""
    try:
        if not (model.folder and model.folder.json("config.json").get("model_type")):
            raise UnsupportedError("the model has no config.json with a model_type")
        return model.parameters()
    except UnsupportedError as error:
        raise OptionError(
            f"cannot write the folder {path}: {error}; train a model from `abele import`, train an "
            "adapter with --lora-rank, or name an .onnx file"
        ) from None


def recovered_files(
    model: Model, stored: Values, trained: Values, path: Path
) -> tuple[FolderFiles, Values]:
    """A checkpoint and an ONNX model with the `trained` weights, and the values for their gaps."""
    assert model.folder is not None
    parameters, config = recovered_parameters(model, path), model.folder.json("config.json")
    check_places(trained, {x.weight for x in parameters.values()}, path)
    values, present = dict(trained), {**stored, **trained}
    for key, (weight, is_transposed) in parameters.items():
        values[key] = value = _transposed(present[weight]) if is_transposed else present[weight]
        # The exporter has given the head a copy of the embedding, which has trained on its own.
        if is_transposed and value.shape[0] == config.get("vocab_size"):
            config["tie_word_embeddings"] = False
    arrays = {key: (values[key], Trained.of(key, values[key])) for key in parameters}
    graph = model.exported({name: x.nbytes for name, x in trained.items()}).named(GRAPH_DATA)
    files = {WEIGHTS: safetensors_parts(arrays)[0], GRAPH_NAME: graph.model}
    files |= {GRAPH_DATA: graph.data} if graph.data else {}
    return FolderFiles(files | described(model.folder, config, trained)), values


def _transposed(matrix: ChunkedValue) -> ChunkedValue:
    return ChunkedValue(matrix.shape[::-1], matrix.dtype, partial(_columns, matrix))


def _columns(matrix: ChunkedValue) -> Iterator[Array]:
    """The elements of a matrix's transpose, a band of its columns at a time."""
    height, width = matrix.shape
    step = max(BAND_BYTES // (height * matrix.dtype.itemsize), 1)
    buffer = np.empty((min(step, width), height), matrix.dtype)
    for first in range(0, width, step):
        band, start = buffer[: width - first], 0
        for chunk in matrix.chunks():
            # A chunk may start and end inside a row.
            for offset, column in enumerate(band):
                skipped = (first + offset - start) % width
                elements = chunk[skipped::width]
                column[(start + skipped) // width :][: elements.size] = elements
            start += chunk.size
        yield band.reshape(-1)
