"""The folder that training writes for an imported model: a checkpoint of transformers."""

import json
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

from ....protocol.imported import COMPANIONS, RECORD
from ....protocol.model_files import FilePart, FolderFiles, Stored, Trained
from ....support.dtypes import FLOAT32
from ....support.errors import ModelError, OptionError
from ....support.files.destinations import real_path
from ....support.files.model_folder import GRAPH_NAME, ModelFolder
from ....support.files.safetensors import HeaderEntry, Typed, entries_of, read_header, write_header
from ....support.messages import listed, reason
from ...model import Model

WEIGHTS, _CONFIG, GRAPH_DATA = "model.safetensors", "config.json", f"{GRAPH_NAME}.data"

PRETRAINED_FILES = (GRAPH_NAME, GRAPH_DATA, RECORD, WEIGHTS, _CONFIG, *COMPANIONS)
"""The names that a checkpoint's folder may hold."""


def companions(folder: ModelFolder) -> dict[str, list[FilePart]]:
    """Copies of a model's tokenizer and of the like, which go into each folder made from it."""
    paths = (folder.root / name for name in COMPANIONS)
    return {x.name: [Stored(str(x), 0, x.stat().st_size)] for x in paths if x.is_file()}


def safetensors_parts(
    arrays: Mapping[str, tuple[Typed, FilePart]],
) -> tuple[list[FilePart], dict[str, HeaderEntry]]:
    """The parts of a safetensors file for PyTorch, and its entries."""
    types, header = {name: type for name, (type, _) in arrays.items()}, BytesIO()
    order = write_header(header, types, {"format": "pt"})
    entries = entries_of({name: types[name] for name in order}, header.tell())
    return [header.getvalue(), *(arrays[name][1] for name in order)], entries


def stored_tensors(model: Model, path: Path) -> dict[str, tuple[HeaderEntry, Stored]]:
    """The present value of each key of a checkpoint. Refuses a model that cannot give one."""
    folder, record = model.folder, model.record
    assert folder is not None
    assert record is not None
    found: dict[str, tuple[HeaderEntry, Stored]] = {}
    for file in (folder.root / name for name in record.files):
        try:
            entries = read_header(file)[0] if file.exists() else {}
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {file}: {reason(error)}") from None
        for key, saved in record.saved.items():
            if entry := entries.get(key) or entries.get(saved):
                found[key] = entry, Stored(str(file), entry.offset, entry.nbytes)
    if missing := [key for key in record.saved if key not in found]:
        raise OptionError(
            f"cannot write the folder {path}: the model is quantised, or has otherwise lost the "
            f"floats of {listed(missing[:1])}; train an adapter with --lora-rank, or name an "
            ".onnx file"
        )
    return found


def pretrained_files(model: Model, trained: Mapping[str, Typed], path: Path) -> FolderFiles:
    """A checkpoint with the `trained` weights, and the model's graph with its weights in that."""
    stored, folder, record = stored_tensors(model, path), model.folder, model.record
    assert folder is not None
    assert record is not None
    check_places(trained, stored, path)
    arrays: dict[str, tuple[Typed, FilePart]] = {record.saved[x]: stored[x] for x in stored}
    for key, value in trained.items():
        arrays[record.saved[key]] = value, Trained.of(key, value)
    weights, entries = safetensors_parts(arrays)
    graph = model.relinked(WEIGHTS, {key: entries[name] for key, name in record.saved.items()})
    record = replace(record, source=str(real_path(path)), files=[WEIGHTS], new=[])
    files: dict[str, list[FilePart]] = {RECORD: [record.text().encode()], GRAPH_NAME: [graph]}
    return FolderFiles(
        files | {WEIGHTS: weights} | described(folder, folder.json(_CONFIG), trained)
    )


def check_places(trained: Iterable[str], known: Container[str], path: Path) -> None:
    """Refuses trained weights that are no tensors of the checkpoint."""
    if others := [name for name in trained if name not in known]:
        raise OptionError(
            f"cannot write the folder {path}: transformers has no place for {listed(others)}; "
            "freeze that, or name an .onnx file"
        )


def described(
    folder: ModelFolder, config: Mapping[str, Any], trained: Mapping[str, Typed]
) -> dict[str, list[FilePart]]:
    """A checkpoint's configuration and companions."""
    if any(value.dtype == FLOAT32 for value in trained.values()):
        # transformers would otherwise round the weights as it loads them.
        config = {**config, "dtype": "float32"}
        config |= {"torch_dtype": "float32"} if "torch_dtype" in config else {}
    return {_CONFIG: [f"{json.dumps(config, indent=2)}\n".encode()], **companions(folder)}
