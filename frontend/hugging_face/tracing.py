"""Tracing a model without weights to an ONNX graph, in which its stored tensors are inputs."""

import inspect
from collections.abc import Collection
from typing import Any

from onnx import ModelProto

from ...support.conventions.training import IS_TRAINING
from ...support.errors import UnsupportedError
from .equal_layers import dry_run, skip_repeats
from .libraries import exporters, ir, optimizer, torch, transformers
from .tasks import BATCH, GENERATION, IMAGES, PAST, PASTS, SEQUENCE, TASKS, TOTAL
from .unrolling import unroll

_OPSET = 18

_EXAMPLE_SIZES = {BATCH: 2, SEQUENCE: 5, PAST: 3, "height": 96, "width": 128}

Axes = tuple[int | str, ...]
"""A shape, with names for its open sizes."""


def input_axes(model: Any, task: str) -> dict[str, Axes]:
    """The graph's inputs, under optimum's names."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    if task == IMAGES:
        size: Any = getattr(config, "image_size", None) or ("height", "width")
        sizes = (size, size) if isinstance(size, int) else size
        return {"pixel_values": (BATCH, getattr(config, "num_channels", 3), *sizes)}
    if model.main_input_name != "input_ids":
        raise UnsupportedError(f"it takes {model.main_input_name!r}, and {task} is for text")
    axes: dict[str, Axes] = {"input_ids": (BATCH, SEQUENCE), "attention_mask": (BATCH, SEQUENCE)}
    if task != GENERATION:
        has_types = "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 0
        return axes | ({"token_type_ids": (BATCH, SEQUENCE)} if has_types else {})
    if not getattr(config, "is_decoder", True) and hasattr(config, "type_vocab_size"):
        raise UnsupportedError(f"{config.model_type} is an encoder; choose another --task")
    axes["attention_mask"] = (BATCH, TOTAL)
    if "position_ids" in takes:
        axes["position_ids"] = (BATCH, SEQUENCE)
    token, cache = torch.ones(1, 1, dtype=torch.int64), transformers.DynamicCache()
    with dry_run(model):
        model(input_ids=token, attention_mask=token, past_key_values=cache, use_cache=True)
    if not cache.layers:
        raise UnsupportedError(f"{config.model_type} keeps no cache of keys and values")
    for number, layer in enumerate(cache.layers):
        for kind, x in (("key", layer.keys), ("value", layer.values)):
            axes[f"{PASTS}.{number}.{kind}"] = (BATCH, x.shape[1], PAST, x.shape[3])
    return axes


class _Traced(torch.nn.Module):
    """A model with plain tensors for its inputs and outputs."""

    def __init__(self, model: Any, task: str, names: Collection[str]):
        torch.nn.Module.__init__(self)
        self.model, self.config, self._task, self._names = model, model.config, task, names

    def forward(self, tensors: list[Any]) -> list[Any]:
        given = dict(zip(self._names, tensors, strict=True))
        past = [given.pop(name) for name in self._names if name.startswith(PASTS)]
        if not past:
            if hasattr(self.config, "use_cache"):
                given["use_cache"] = False
            return [self.model(**given, return_dict=True)[TASKS[self._task].output]]
        length = past[0].shape[2] + given["input_ids"].shape[1]
        torch._check(given["attention_mask"].shape[1] == length)
        # Without a configuration no layer drops what leaves its window. The mask still hides it.
        cache = transformers.DynamicCache()
        for keys, values in zip(past[::2], past[1::2], strict=True):
            cache.layers.append(layer := transformers.DynamicLayer())
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        results = self.model(**given, past_key_values=cache, use_cache=True, return_dict=True)
        return [results.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def fix_frequencies(model: Any) -> int | None:
    """Keeps rotary embeddings to their frequencies for short texts, and refuses later positions.

    Some change their frequencies once a text passes a length, which is returned. A cache of keys
    that are rotated already cannot follow that.
    """
    longest = None
    for module in model.modules():
        if (kind := getattr(module, "rope_type", None)) == "longrope":
            longest = module.config.rope_parameters["original_max_position_embeddings"]
        elif kind == "dynamic":
            longest = module.original_max_seq_len
        else:
            continue

        def checked(
            x: Any, position_ids: Any, forward: Any = module.forward, longest: int = longest
        ) -> Any:
            allowed = torch.arange(longest).index_select(0, position_ids.flatten())
            return forward(x, allowed.view_as(position_ids))

        module.rope_type, module.forward = "default", checked
    return longest


def _enable_dropout(model: Any) -> None:
    """Puts the model in training mode, but for what would then differ by more than dropout."""
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.eval()
        elif hasattr(module, "layerdrop"):
            module.training = False
        elif type(module).__name__.endswith("DropPath") and module.drop_prob:
            # Stochastic depth is dropout with one draw for each example.
            def drop_path(x: Any, rate: float = module.drop_prob) -> Any:
                return x * torch.dropout(x.new_ones(x.shape[0], *[1] * (x.ndim - 1)), rate, True)

            module.forward = drop_path


def trace(model: Any, task: str, axes: dict[str, Axes], stored: Collection[str]) -> ModelProto:
    """The model's graph. Its inputs are those of `axes`, the `stored` tensors and `IS_TRAINING`."""
    sizes = _EXAMPLE_SIZES | {TOTAL: _EXAMPLE_SIZES[PAST] + _EXAMPLE_SIZES[SEQUENCE]}
    # A named size would be refused for any limit that the model puts on it.
    dims = dict.fromkeys(sizes, torch.export.Dim.DYNAMIC) | {PAST: torch.export.Dim(PAST)}
    examples = [
        torch.ones(
            [sizes[size] if isinstance(size, str) else size for size in shape],
            dtype=torch.int64 if len(shape) == 2 else torch.float32,
        )
        for shape in axes.values()
    ]
    open_axes = [
        {axis: dims[size] for axis, size in enumerate(shape) if isinstance(size, str)}
        for shape in axes.values()
    ]
    _enable_dropout(model)
    config = exporters.OnnxConfig(
        dynamic=True, dynamic_shapes={"tensors": open_axes}, opset_version=_OPSET, optimize=False
    )
    traced = _Traced(model, task, [*axes])
    pasts = {x: tensor for x, tensor in zip(axes, examples, strict=True) if x.startswith(PASTS)}
    outputs = [TASKS[task].output, *(name.replace(PASTS, "present") for name in pasts)]
    weights = {x: tensor for x, tensor in model.state_dict(keep_vars=True).items() if x in stored}
    repeats = skip_repeats(
        model, lambda: dict(zip(outputs, traced(examples), strict=True)), weights | pasts
    )
    program = exporters.OnnxExporter().export(traced, {"tensors": examples}, config=config).program
    graph = program.graph
    for value, name in zip(graph.inputs, axes, strict=True):
        value.name = name
    for value, name in zip(graph.outputs, outputs, strict=True):
        value.name = name
    # As inputs they are not folded, nor are those merged that look equal.
    for name in stored:
        if (value := graph.initializers.pop(f"model.{name}", None)) is not None and value.uses():
            value.name, value.const_value = name, None
            graph.inputs.append(value)
    _switch_dropout(graph)
    optimizer.optimize_ir(program)
    unroll(proto := ir.to_proto(program), repeats)
    return proto


def _switch_dropout(graph: Any) -> None:
    """Makes each Dropout node drop only if `IS_TRAINING` is set."""
    switch = ir.val(IS_TRAINING, ir.DataType.BOOL, [])
    for number, node in enumerate(graph):
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise UnsupportedError("in training it draws random numbers for more than dropout")
        if node.op_type == "Dropout" and len(node.inputs) == 3:
            node.replace_input_with(2, switch)
            # Two draws on one input must not be merged.
            node.attributes["seed"] = ir.AttrInt64("seed", number)
    if switch.uses():
        graph.inputs.append(switch)
