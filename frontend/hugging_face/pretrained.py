"""A transformers checkpoint in a folder: its configuration, and where its tensors lie."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...support.dtypes import Array, bytes_view
from ...support.errors import ModelError, UnsupportedError
from ...support.files.destinations import real_path
from ...support.files.model_folder import json_object_in
from ...support.files.safetensors import HeaderEntry, is_shard_name, read_header, write_header
from ...support.messages import listed, reason
from ..onnx.files.weights import checked_size

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
_NEW_WEIGHTS = "new.safetensors"

PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


class StoredEntry(NamedTuple):
    """A tensor of a checkpoint: the name of its file, and its entry there."""

    file: str
    entry: HeaderEntry


@dataclass(frozen=True)
class Pretrained:
    """The configuration and the tensors of a folder, by their keys. No weight is read."""

    folder: Path
    config: dict[str, Any]
    tensors: dict[str, StoredEntry]

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = read_config(folder)
        tensors: dict[str, StoredEntry] = {}
        for file in weight_files(folder):
            tensors |= tensors_in(folder / file)
        return cls(folder, config, tensors)

    def link_into(
        self, folder: Path, keys: Collection[str], new: Mapping[str, Array]
    ) -> dict[str, StoredEntry]:
        """Gives a folder links to the files of these keys, and a file for the `new` ones.

        With new ones the files become shards, so that transformers loads them all. It reads shards
        in the order of their names, and so a new head hides the source's.
        """
        old = {key: self.tensors[key] for key in keys if key not in new}
        files = sorted({tensor.file for tensor in old.values()})
        names = {x: f"model-{n:05}.safetensors" if new else x for n, x in enumerate(files, 1)}
        for file, name in names.items():
            (folder / name).symlink_to(real_path(self.folder / file))
        tensors = {key: StoredEntry(names[file], entry) for key, (file, entry) in old.items()}
        if new:
            with (folder / _NEW_WEIGHTS).open("wb") as written:
                for key in write_header(written, new, {"format": "pt"}):
                    written.write(bytes_view(new[key]))
            tensors |= tensors_in(folder / _NEW_WEIGHTS)
            index = {"metadata": {}, "weight_map": {key: x.file for key, x in tensors.items()}}
            (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n")
        return tensors

    def are_equal(self, first: str, second: str) -> bool:
        """Whether two tensors have the same type and bytes."""
        a, b = self.tensors[first], self.tensors[second]
        if a.entry[:2] != b.entry[:2]:
            return False
        with (self.folder / a.file).open("rb") as one, (self.folder / b.file).open("rb") as other:
            one.seek(a.entry.offset)
            other.seek(b.entry.offset)
            sizes = (min(left, 1 << 20) for left in range(a.entry.nbytes, 0, -(1 << 20)))
            return all(one.read(size) == other.read(size) for size in sizes)


def read_config(folder: Path) -> dict[str, Any]:
    """The configuration of a model whose weights are floats."""
    if not (folder / CONFIG).exists():
        if (folder / "adapter_config.json").exists():
            raise ModelError(
                "it is an adapter, not a model; import its base model, and give it as --adapter"
            )
        raise ModelError(f"it has no {CONFIG}; give a folder that save_pretrained wrote")
    if (config := json_object_in(folder / CONFIG)).get("quantization_config"):
        raise UnsupportedError(
            "its weights are quantised for another library; import the model that it was made "
            "from, and then use `abele quantize`"
        )
    return config


def weight_files(folder: Path) -> list[str]:
    """The names of a checkpoint's safetensors files. Shards need not be there yet."""
    if (folder / WEIGHTS).exists() or (folder / WEIGHTS).is_symlink():
        return [WEIGHTS]
    if not (folder / INDEX).exists():
        if any((folder / name).exists() for name in PICKLES):
            raise pickled_weights()
        raise ModelError(f"it has neither {WEIGHTS} nor {INDEX}")
    try:
        names = sorted(
            {str(name) for name in json_object_in(folder / INDEX)["weight_map"].values()}
        )
    except (KeyError, AttributeError):
        raise ModelError(f"{INDEX} has no weight_map; save the model again") from None
    if bad := [x for x in names if not is_shard_name(x)]:
        raise ModelError(f"{INDEX} names {listed(bad)}, and not safetensors files beside it")
    return names


def pickled_weights() -> UnsupportedError:
    return UnsupportedError(
        "its weights are a pickle, which can run code and is not read; if you trust it, load it "
        "with transformers, and import the folder that save_pretrained then writes"
    )


def tensors_in(path: Path) -> dict[str, StoredEntry]:
    checked_size(path)
    try:
        return {key: StoredEntry(path.name, entry) for key, entry in read_header(path)[0].items()}
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None
