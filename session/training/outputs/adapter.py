"""The folder that training writes for an adapter, in PEFT's format."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ....protocol.adapter import CONFIG, PREFIX, TENSORS
from ....protocol.imported import CLASSIFIERS, COMPANIONS
from ....protocol.lora import LoRA
from ....protocol.model_files import FilePart, FolderFiles, Trained
from ....support.conventions.lora import Adaptation, factor_names
from ....support.conventions.torch_names import in_full
from ....support.errors import OptionError
from ...model import Model
from ..variables import AdaptedWeights, Values
from .pretrained import companions, safetensors_parts

ADAPTER_FILES = (CONFIG, TENSORS, *COMPANIONS)
"""The names that an adapter's folder may hold."""

_TASK_TYPES = {
    "text-generation": "CAUSAL_LM",
    "text-classification": "SEQ_CLS",
    "feature-extraction": "FEATURE_EXTRACTION",
}


def adapter_files(model: Model, adapted: AdaptedWeights, path: Path) -> tuple[FolderFiles, Values]:
    """The folder's files, and the values that fill their gaps."""
    lora, adaptation, stored, present = adapted
    if lora and model.record is None:
        layers = (replace(x, module=in_full(x.module, stored)) for x in adaptation.layers)
        adaptation = replace(adaptation, layers=tuple(layers))
    variables = dict(adaptation.saved)
    for layer in adaptation.layers:
        variables |= zip(factor_names(layer.module), layer.factors, strict=True)
    trained = present.keys() - variables.values()
    if lora and (record := model.record):
        # PEFT looks for a head even if it has been frozen.
        trained |= {record.keys.get(name, name) for name in record.head_parameters} & stored.keys()
    modules, whole = _whole_modules(model, adaptation, stored, trained, path)
    variables = whole | variables
    if lora:
        config = _new_config(model, lora, adaptation)
    else:
        assert model.adapter is not None
        config = dict(model.adapter.config)
    config["modules_to_save"] = sorted({*(config.get("modules_to_save") or ()), *modules}) or None
    values = {**stored, **present}
    arrays = {PREFIX + x: (values[y], Trained.of(y, values[y])) for x, y in variables.items()}
    files: dict[str, list[FilePart]] = {
        CONFIG: [f"{json.dumps(config, indent=2)}\n".encode()],
        TENSORS: safetensors_parts(arrays)[0],
    }
    return FolderFiles(files | (companions(model.folder) if model.folder else {})), values


def _whole_modules(
    model: Model, adaptation: Adaptation, stored: Values, trained: set[str], path: Path
) -> tuple[set[str], dict[str, str]]:
    """The modules that hold the `trained` weights, and the variable of each of their parameters.

    PEFT replaces a module with all that is in it, and a classifier's head as one module.
    """

    def refuse(weight: str, cause: str) -> NoReturn:
        raise OptionError(
            f"cannot write the adapter {path}: {weight!r} trains in full, but {cause}; freeze it, "
            "or name an .onnx file"
        )

    record = model.record
    keys: Mapping[str, str] = record.keys if record else {name: name for name in stored}
    for weight in sorted(trained.difference(keys.values())):
        refuse(weight, "is no parameter of the model in transformers")
    modules = {_module_of(name): key for name, key in keys.items() if key in trained}
    parameters: dict[str, str] = {}
    for module, weight in modules.items():
        inside = {name: key for name, key in keys.items() if name.startswith(f"{module}.")}
        if not module:
            refuse(weight, "its name tells of no module")
        if any(f"{layer.module}.".startswith(f"{module}.") for layer in adaptation.layers):
            refuse(weight, f"PEFT cannot both replace {module!r} and adapt it")
        if not stored.keys() >= {*inside.values()}:
            refuse(weight, f"the model has lost the floats of the rest of {module!r}")
        parameters |= inside
    outermost = {x for x in modules if not any(x.startswith(f"{other}.") for other in modules)}
    return outermost, parameters


def _module_of(parameter: str) -> str:
    *path, _ = parameter.split(".")
    ends = (n + 1 for n, part in enumerate(path) if part in CLASSIFIERS)
    return ".".join(path[: next(ends, len(path))])


def _new_config(model: Model, lora: LoRA, adaptation: Adaptation) -> dict[str, Any]:
    folder, record = model.folder, model.record
    known = folder.json("config.json") if folder else {}
    task, base = None, known.get("_name_or_path")
    if folder and record:
        task, base = _TASK_TYPES.get(record.task), record.source
        # A folder with a new head is its own source, and may have been moved.
        if record.new and all((folder.root / name).exists() for name in record.files):
            base = str(folder.root.absolute())
    match known.get("architectures"):
        case [str(name)] if task is None:
            mapping = {"base_model_class": name, "parent_library": "transformers"}
        case _:
            mapping = None
    # An exporter that transposes a weight also renames it.
    transposed = {
        x.module for x in adaptation.layers if x.is_transposed and x.weight.endswith(".weight")
    }
    if record:
        transposed = {name for name, layer in record.layers.items() if layer.is_transposed}
    return {
        "peft_type": "LORA",
        "task_type": task,
        "auto_mapping": mapping,
        "base_model_name_or_path": base,
        "r": lora.rank,
        "lora_alpha": int(lora.alpha) if lora.alpha % 1 == 0 else lora.alpha,
        "lora_dropout": lora.dropout,
        "target_modules": [layer.module for layer in adaptation.layers],
        "fan_in_fan_out": any(layer.module in transposed for layer in adaptation.layers),
        "bias": "none",
        "inference_mode": True,
    }
