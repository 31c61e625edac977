"""The last edits of a traced graph: its weights' places, its inputs' defaults, and its names."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

from ...protocol.imported import LinearLayer
from ...support.conventions.training import IS_TRAINING
from ...support.dtypes import Array
from ..onnx.definitions.roles import mark_kind, mark_narrow
from ..onnx.files.protos import nested, new_node
from ..onnx.files.weights import point_to
from .pretrained import StoredEntry
from .tasks import PASTS


def strip(model: ModelProto) -> None:
    """Removes the exporter's notes and inferred types, which are most of its file."""
    graph = model.graph
    del graph.value_info[:]
    for item in (model, graph, *nested(graph.node), *graph.input, *graph.output):
        del item.metadata_props[:]
        item.ClearField("doc_string")
    for tensor in graph.initializer:
        del tensor.metadata_props[:]
        mark_kind(tensor, "CONSTANT_TENSOR")


def name_sizes(value: ValueInfoProto, names: Sequence[int | str]) -> None:
    for dimension, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
        if isinstance(name, str):
            dimension.dim_param = name


def name_layers(graph: GraphProto, layers: Collection[str]) -> set[str]:
    """Names the product of each linear layer after its module, and returns those that have one.

    A layer that is called again has `#2` and so on after its name.
    """
    owners, calls = {f"{name}.weight": name for name in layers}, Counter[str]()
    for node in graph.node:
        if node.op_type in ("Transpose", "Identity") and node.input[0] in owners:
            owners[node.output[0]] = owners[node.input[0]]
        elif node.op_type in ("MatMul", "Gemm") and (name := owners.get(node.input[1])):
            calls[name] += 1
            node.name = LinearLayer.node_name(name, calls[name])
    return set(calls)


def link_weights(
    graph: GraphProto,
    keys: Mapping[str, str],
    tensors: Mapping[str, StoredEntry],
    buffers: Collection[str],
) -> None:
    """Turns the inputs that `keys` names into external data, cast to the type that they had."""
    renamed: dict[str, str] = {}
    linked: dict[str, str] = {}
    casts: list[NodeProto] = []
    for value in [value for value in graph.input if value.name in keys]:
        graph.input.remove(value)
        if (key := keys[value.name]) not in linked:
            tensor = graph.initializer.add(name=key)
            point_to(tensor, *tensors[key])
            mark_kind(tensor, "BUFFER" if value.name in buffers else "PARAMETER")
            linked[key], wanted = key, value.type.tensor_type.elem_type
            if tensor.data_type != wanted:
                mark_narrow(tensor)
                linked[key] = f"{key}.cast"
                casts.append(new_node("Cast", [key], linked[key], {"to": wanted}))
        renamed[value.name] = linked[key]
    _prepend(graph, casts, renamed)


def add_defaults(graph: GraphProto) -> None:
    """Makes all inputs optional but the tokens, their mask and pixels.

    The past is then empty, positions count on from the past, and token types are 0.
    """
    inputs = {value.name: value for value in graph.input}
    nodes: list[NodeProto] = []
    renamed: dict[str, str] = {}

    def initializer(name: str, array: Array) -> str:
        graph.initializer.append(from_array(array, name))
        mark_kind(graph.initializer[-1], "CONSTANT_TENSOR")
        return name

    def integers(name: str, value: int | list[int]) -> str:
        return initializer(f"default.{name}", np.array(value, np.int64))

    def add(op_type: str, operands: list[str], name: str, **attributes: int | GraphProto) -> str:
        nodes.append(new_node(op_type, operands, f"default.{name}", attributes))
        return f"default.{name}"

    if IS_TRAINING in inputs:
        graph.input.remove(inputs[IS_TRAINING])
        initializer(IS_TRAINING, np.array(False))
    shape = add("Shape", ["input_ids"], "shape") if "input_ids" in inputs else ""
    if "token_type_ids" in inputs:
        types = initializer("token_type_ids", np.zeros((1, 1), np.int64))
        renamed[types] = add("Expand", [types, shape], types)
    if pasts := [name for name in inputs if name.startswith(PASTS)]:
        batch = add("Shape", ["input_ids"], "batch", end=1)
        rows = add("Concat", [batch, integers("ones", [1, 1, 1])], "rows", axis=0)
        for name in pasts:
            _, heads, _, size = (x.dim_value for x in inputs[name].type.tensor_type.shape.dim)
            initializer(name, np.zeros((1, heads, 0, size), np.float32))
            renamed[name] = add("Expand", [name, rows], name)
    if "position_ids" in inputs:
        given = initializer("position_ids", np.zeros((1, 0), np.int64))
        zero, one, two = integers("zero", 0), integers("one", 1), integers("two", 2)
        past = add("Gather", [add("Shape", [pasts[0]], "past_shape"), two], "past")
        end = add("Add", [past, add("Gather", [shape, one], "length")], "end")
        width = add("Gather", [add("Shape", [given], "given_shape"), one], "width")
        counted = [
            new_node("Range", [past, end, one], "default.range"),
            new_node("Expand", ["default.range", shape], "default.counted"),
        ]
        renamed[given] = add(
            "If",
            [add("Equal", [width, zero], "is_empty")],
            given,
            then_branch=_branch(counted),
            else_branch=_branch([new_node("Identity", [given], "default.given")]),
        )
    _prepend(graph, nodes, renamed)


def _branch(nodes: list[NodeProto]) -> GraphProto:
    name = nodes[-1].output[0]
    result = helper.make_tensor_value_info(name, TensorProto.INT64, None)
    return helper.make_graph(nodes, name, [], [result])


def _prepend(graph: GraphProto, nodes: Sequence[NodeProto], renamed: Mapping[str, str]) -> None:
    """Puts nodes before all others, whose inputs are `renamed`."""
    for node in nested(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for node in reversed(nodes):
        graph.node.insert(0, node)
