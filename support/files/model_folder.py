"""A model's folder: the graph, and the configuration and tokenizer that lie beside it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..errors import ModelError
from ..messages import listed, reason
from .folders import is_checkpoint
from .text import decode

GRAPH_NAME = "model.onnx"
_HUB_SUBFOLDER = "onnx"
"""The folder in which a repository on the hub keeps its graphs, below its configuration."""
_COMPANIONS = ("config.json", "genai_config.json", "tokenizer.json")


@dataclass(frozen=True)
class ModelFolder:
    """The files that a MODEL argument stands for."""

    graph: Path
    """The `.onnx` or `.mlir` file."""
    root: Path
    """The folder of the configuration and the tokenizer, which need not exist."""

    @classmethod
    def of(cls, model: str | os.PathLike[str]) -> Self:
        """Resolves a folder or a file. Links are not followed: a hub snapshot consists of them."""
        path = Path(model)
        graph = _graph_in(path) if os.path.isdir(path) else path
        root = graph.parent
        if not any(os.path.exists(root / name) for name in _COMPANIONS):
            if graph != path and root != path:
                root = path
            elif root.absolute().name == _HUB_SUBFOLDER:
                root = root.absolute().parent
        return cls(graph, root)

    @property
    def has_tokenizer(self) -> bool:
        return os.path.lexists(self.root / "tokenizer.json")

    def text(self, name: str) -> str | None:
        """The text of a file in the folder, or None if there is no such file."""
        return _text_of(self.root / name)

    def json(self, name: str) -> dict[str, Any]:
        """The object in a JSON file of the folder, which is empty if there is no such file."""
        return json_object_in(self.root / name)


def holds_no_graph(folder: Path) -> ModelError:
    """The error for a folder without an ONNX file, with the remedy for what it holds instead."""
    if (folder / "adapter_config.json").exists():
        return ModelError(
            f"{folder} holds an adapter and no model; give the model that it was trained on, "
            f"and --adapter {folder}"
        )
    if any(map(is_checkpoint, folder.glob("*"))):
        return ModelError(
            f"{folder} holds no .onnx file, but a checkpoint of transformers; convert it with "
            f"'abele import {folder} --task TASK --output DIR'"
        )
    return ModelError(f"{folder} holds no .onnx file; export the model to ONNX first")


def _graph_in(folder: Path) -> Path:
    match json_object_in(folder / "genai_config.json"):
        case {"model": {"decoder": {"filename": str(name)}}}:
            if not name or not name.isprintable():
                raise ModelError(
                    f"{folder / 'genai_config.json'} names {name!r}, which is no file's name; "
                    "give the .onnx file itself"
                )
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ModelError(
                    f"{folder / 'genai_config.json'} names {name!r}, which is outside its folder; "
                    "give the .onnx file itself"
                )
            return folder / name
        case _:
            pass
    for place in (folder, folder / _HUB_SUBFOLDER):
        if os.path.lexists(place / GRAPH_NAME):
            return place / GRAPH_NAME
        try:
            names = os.listdir(place) if place.is_dir() else []
        except OSError as error:
            raise ModelError(f"cannot read {place}: {reason(error)}") from None
        graphs = sorted(x for x in names if x.lower().endswith(".onnx") and x[0] != ".")
        if len(graphs) > 1:
            raise ModelError(
                f"{place} holds several models ({listed(graphs)}), and none is {GRAPH_NAME}; "
                "give the file that you mean"
            )
        if graphs:
            return place / graphs[0]
    raise holds_no_graph(folder)


def _text_of(path: Path) -> str | None:
    if not os.path.lexists(path):
        return None
    try:
        return decode(path.read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None


def json_object_in(path: Path) -> dict[str, Any]:
    """The object in a JSON file, which is empty if there is no such file."""
    if (text := _text_of(path)) is None:
        return {}
    try:
        if not text.lstrip().startswith("{"):
            raise ValueError("it does not start with '{'")
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is no JSON object: {reason(error)}; mend or replace it") from None
