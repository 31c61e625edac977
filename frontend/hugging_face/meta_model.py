"""A transformers model on PyTorch's meta device, and each weight's key in its checkpoint."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ...protocol.imported import LinearLayer
from ...support.dtypes import Array
from ...support.errors import ModelError, UnsupportedError
from ...support.messages import listed
from .libraries import conversions, loading, torch, transformers
from .pretrained import Pretrained
from .tasks import TASKS

_SEED = 0
_FLOATS = ("F32", "BF16", "F16", "F64")


class MetaModel:
    """The model of a checkpoint, for a task. Only its buffers and new parameters get elements."""

    def __init__(
        self, checkpoint: Pretrained, task: str, labels: Sequence[str], tell: Callable[[str], None]
    ):
        self._checkpoint = checkpoint
        self.module = _on_meta_device(_config(checkpoint, task, labels, tell), task)
        self._state: dict[str, Any] = self.module.state_dict(keep_vars=True)
        self._prefixed: dict[str, str] = {}
        self.keys = self._stored_keys()
        """The key of each parameter and stored buffer. A new parameter's is its name."""

        self._tie()
        body = self.module.base_model
        inner = {id(x) for x in body.modules()}
        outer = [x for x, module in self._linear_modules().items() if id(module) not in inner]
        self.head = outer[-1] if outer else None
        if labels:
            self.keys = {x: key for x, key in self.keys.items() if _owner(x) != self.head}
        missing = [name for name, _ in self.module.named_parameters() if name not in self.keys]
        self._check(missing, task, bool(labels))
        self.new = missing
        self.keys |= {name: name for name in missing}

    def _stored_keys(self) -> dict[str, str]:
        """The key of each tensor that the checkpoint has, by transformers' own renamings."""
        transforms = conversions.get_model_conversion_mapping(self.module)
        renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
        converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]
        prefix, keys = f"{self.module.base_model_prefix}.", dict[str, str]()
        for key in sorted(self._checkpoint.tensors, key=loading.dot_natural_key):
            renamed, converted = loading.rename_source_key(key, renamings, converters)
            # A body's checkpoint may serve a model with a head, and the reverse.
            names = {renamed: key, prefix + renamed: prefix + key}
            names.setdefault(renamed.removeprefix(prefix), key.removeprefix(prefix))
            if name := next((name for name in names if name in self._state), None):
                if converted:
                    raise UnsupportedError(
                        f"transformers rearranges {key!r} as it loads, as it does a mixture's "
                        "experts, so the weight cannot be used where it lies"
                    )
                keys[name], self._prefixed[key] = key, names[name]
            elif key in self._state:
                keys[key] = key
        return keys

    def _tie(self) -> None:
        """Gives tied parameters one key. Those that the checkpoint holds apart are untied."""
        groups = defaultdict[int, list[str]](list)
        for name, tensor in self._state.items():
            groups[id(tensor)].append(name)
        for names in groups.values():
            if not (stored := [self.keys[name] for name in names if name in self.keys]):
                continue
            for name in names:
                key = self.keys.get(name, stored[0])
                if key == stored[0] or self._checkpoint.are_equal(key, stored[0]):
                    self.keys[name] = stored[0]
                else:
                    self._set(name, torch.empty_like(self._state[name]))
                    self.module.config.tie_word_embeddings = False

    def _check(self, missing: Sequence[str], task: str, has_labels: bool) -> None:
        """Refuses a checkpoint that does not fit. Only a head and a pooler may be missing."""
        body = {id(x) for x in self.module.base_model.parameters()}
        optional = [r"(^|\.)pooler\.", *(self.module._keys_to_ignore_on_load_missing or ())]
        needed = [x for x in missing if not any(re.search(pattern, x) for pattern in optional)]
        if lost := [name for name in needed if id(self._state[name]) in body]:
            raise ModelError(f"its weights do not fit its config.json: they lack {listed(lost)}")
        if needed and not has_labels:
            remedy = "name the classes with --labels" if TASKS[task].has_labels else None
            raise ModelError(
                f"it has no head for {task}, since it lacks {listed(needed)}; "
                f"{remedy or 'choose another --task'}"
            )
        for name, key in self.keys.items():
            wanted, entry = [*self._state[name].shape], self._checkpoint.tensors[key].entry
            if wanted != [*entry.shape]:
                raise ModelError(
                    f"its weights do not fit its config.json: {key!r} is {[*entry.shape]}, "
                    f"and not {wanted}"
                )
            if self._state[name].is_floating_point() and entry.element not in _FLOATS:
                raise UnsupportedError(f"{key!r} is {entry.element}, not one of {listed(_FLOATS)}")

    def fill(self) -> dict[str, Array]:
        """Moves the model to the CPU, ready to trace, and returns the new parameters' values."""
        for name, buffer in list(self.module.named_buffers(remove_duplicate=False)):
            self._set(name, torch.zeros_like(buffer, device="cpu"))
        for name in self.new:
            self._set(name, torch.zeros_like(self._state[name], device="cpu"))
        with torch.random.fork_rng():
            torch.manual_seed(_SEED)
            self.module.initialize_weights()
        values = {name: self.module.get_parameter(name).detach().numpy() for name in self.new}
        for name, parameter in list(self.module.named_parameters(remove_duplicate=False)):
            # Tracing reads no element, so one stands for them all.
            self._set(name, torch.zeros(()).expand(parameter.shape))
        return values

    def _set(self, name: str, tensor: Any) -> None:
        module, attribute = self.module.get_submodule(_owner(name)), name.rpartition(".")[2]
        is_parameter = isinstance(getattr(module, attribute), torch.nn.Parameter)
        setattr(module, attribute, torch.nn.Parameter(tensor) if is_parameter else tensor)

    def _linear_modules(self) -> dict[str, Any]:
        kinds = torch.nn.Linear, transformers.Conv1D
        return {name: x for name, x in self.module.named_modules() if isinstance(x, kinds)}

    @property
    def layers(self) -> dict[str, LinearLayer]:
        return {
            name: LinearLayer(self.keys[f"{name}.weight"], isinstance(module, transformers.Conv1D))
            for name, module in self._linear_modules().items()
            if f"{name}.weight" in self.keys
        }

    @property
    def saved(self) -> dict[str, str]:
        """The name of each key in a checkpoint of this class, which may differ by a prefix."""
        return {key: self._prefixed.get(key, key) for key in self.keys.values()}


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _config(
    checkpoint: Pretrained, task: str, labels: Sequence[str], tell: Callable[[str], None]
) -> Any:
    if (kind := checkpoint.config.get("model_type")) not in transformers.CONFIG_MAPPING:
        if "auto_map" in checkpoint.config:
            raise UnsupportedError("it needs code from its own repository, which is never run")
        raise UnsupportedError(
            f"transformers {transformers.__version__} knows no model_type {kind!r}; upgrade it"
        )
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if labels:
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: number for number, label in enumerate(labels)}
        config.problem_type = None
    # A decoder classifies by its last token, which it finds by the padding.
    if task == "text-classification" and getattr(config, "pad_token_id", None) is None:
        ends: Any = getattr(config, "eos_token_id", None)
        config.pad_token_id = ends if ends is None or isinstance(ends, int) else ends[0]
        tell(
            f"the model has no padding token, so its end-of-text token, {config.pad_token_id}, pads"
        )
    return config


def _on_meta_device(config: Any, task: str) -> Any:
    auto_class = getattr(transformers, TASKS[task].auto_class)
    if type(config) not in auto_class._model_mapping:
        raise UnsupportedError(
            f"transformers has no {config.model_type} model for {task}; choose another --task"
        )
    if config.is_encoder_decoder:
        raise UnsupportedError(f"{config.model_type} is an encoder-decoder, which no task takes")
    # Eager attention spells out every product, and keeps soft caps and dropout.
    settings = {"dtype": torch.float32, "attn_implementation": "eager", "trust_remote_code": False}
    with torch.device("meta"):
        return auto_class.from_config(config, **settings).eval()
