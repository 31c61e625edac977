"""The record `abele.json`, in which `abele import` keeps what a model has beyond its graph."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ..support.errors import ModelError
from ..support.files.model_folder import GRAPH_NAME
from ..support.files.safetensors import is_shard_name
from ..support.messages import reason

RECORD = "abele.json"

COMPANIONS = (
    "generation_config.json",
    "preprocessor_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "vocab.json",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
)
"""The files beside a model's configuration that go wherever the model does."""

CLASSIFIERS = ("classifier", "score")
"""The names of the modules that PEFT takes for a classifier's head."""

_FORMAT = 1


@dataclass(frozen=True)
class LinearLayer:
    """A module that multiplies by a matrix. The node of its product has the module's name."""

    weight: str
    is_transposed: bool
    """Whether the weight is [inputs, outputs], as in GPT-2. PEFT calls that `fan_in_fan_out`."""

    @staticmethod
    def node_name(module: str, call: int) -> str:
        """The name of the product in a module's first call, or its second, and so on."""
        return module if call == 1 else f"{module}#{call}"


@dataclass(frozen=True)
class ImportRecord:
    """The link between an imported graph and its model in transformers.

    The graph's weights have the names that they have in the source's files, here called keys.
    Those may differ from the names of transformers' modules and parameters.
    """

    task: str
    source: str
    """The model's name on the hub, or the absolute path of its checkpoint.

    With `new` parameters it is the imported folder, as no other checkpoint has them.
    """

    files: list[str]
    """The safetensors files in the folder. A later one's tensor hides an earlier one's."""

    keys: dict[str, str]
    """The key of each parameter and stored buffer, by its name. Tied parameters share a key."""

    saved: dict[str, str]
    """Each key that a checkpoint of this task must hold, and what that checkpoint calls it."""

    layers: dict[str, LinearLayer]
    """The linear layers of the graph, by the names of their modules."""

    head: str | None
    """The linear layer that gives the logits."""

    new: list[str]
    """The parameters that the source lacks, and that start from random values."""

    longest: int | None = None
    """The most tokens that the graph takes, if that is fewer than the configuration says."""

    @property
    def head_parameters(self) -> list[str]:
        """The parameters that train in full beside a new adapter.

        They are the new ones and, as in PEFT, all of a text classifier's head.
        """
        heads = CLASSIFIERS if self.task == "text-classification" else ()
        old = (name for name in self.keys if any(x in name.split(".")[:-1] for x in heads))
        return list(dict.fromkeys([*self.new, *old]))

    def text(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def beside(cls, graph: Path) -> Self | None:
        """The record of an ONNX file, if that is the graph of an imported folder."""
        return cls.of(graph.parent) if graph.name == GRAPH_NAME else None

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """The record in a model's folder, if it has one."""
        if not os.path.lexists(path := folder / RECORD):
            return None
        try:
            fields: Any = json.loads(path.read_bytes())
            if (version := fields.pop("format")) > _FORMAT:
                raise ModelError(f"{path} has the format {version!r}; upgrade abele to read it")
            layers = {name: LinearLayer(**layer) for name, layer in fields.pop("layers").items()}
            if (record := cls(**fields, layers=layers))._is_sound():
                return record
        except OSError as error:
            raise ModelError(f"cannot read {path}: {reason(error)}") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        raise ModelError(f"{path} is damaged; import the model again")

    def _is_sound(self) -> bool:
        """Whether the fields, as read from JSON, have their types and agree with each other."""
        names = [self.task, self.source, *self.new, *self.keys.values(), *self.saved.values()]
        names += [layer.weight for layer in self.layers.values()]
        return (
            all(type(name) is str for name in names)
            and type(self.files) is type(self.new) is list
            and all(map(is_shard_name, self.files))
            and all(type(layer.is_transposed) is bool for layer in self.layers.values())
            and (self.head is None or type(self.head) is str)
            and (self.longest is None or (type(self.longest) is int and self.longest > 0))
            and self.saved.keys() == set(self.keys.values())
            and len(set(self.saved.values())) == len(self.saved)
        )
