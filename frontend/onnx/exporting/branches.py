"""Writing the low-rank branches of an adapter into an ONNX graph, as nodes of their own."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ....support.conventions.lora import AdaptedLayer
from ....support.dtypes import DType, widened
from ....support.errors import UnsupportedError
from ..files.protos import FIRST_IR_WITH_CONSTANTS, labelled, new_node, op_type_of, subgraphs_of
from ..model import OnnxModel

_PRODUCTS = ("MatMul", "Gemm", "com.microsoft.MatMulNBits")


def with_branches(model: OnnxModel, layers: Sequence[AdaptedLayer]) -> OnnxModel:
    """A copy of the model with these layers' branches. The factors' elements are left to give."""
    skeleton, store = ModelProto(), copy(model.store)
    skeleton.CopyFrom(model.skeleton)
    store.weights = dict(store.weights)
    for layer in layers:
        (outputs, inputs), dtype = layer.shape, widened(layer.dtype)
        for name, shape in zip(
            layer.factors, [(layer.rank, inputs), (outputs, layer.rank)], strict=True
        ):
            if name not in store.weights:
                skeleton.graph.initializer.append(store.declare(name, shape, dtype))
                skeleton.ir_version = max(skeleton.ir_version, FIRST_IR_WITH_CONSTANTS)
    wanted = {label: (layer, side) for layer in layers for label, side in layer.nodes}
    found = Counter(_add_nodes(skeleton.graph, wanted))
    for label in (label for label in wanted if found[label] != 1):
        raise UnsupportedError(
            f"cannot write the adapter into the graph: the product of {wanted[label][0].module!r} "
            "is no MatMul, Gemm or MatMulNBits with a name of its own; name a folder as the output"
        )
    return replace(model, skeleton=skeleton, store=store)


def _add_nodes(graph: GraphProto, wanted: dict[str, tuple[AdaptedLayer, int]]) -> list[str]:
    """Puts a branch behind each wanted node, in subgraphs too. Returns the labels of those."""
    found = [x for node in graph.node for g in subgraphs_of(node) for x in _add_nodes(g, wanted)]
    for position, (label, node) in reversed([*enumerate(labelled(graph.node))]):
        if label in wanted and op_type_of(node) in _PRODUCTS:
            found.append(label)
            for new in reversed(_branch(node, *wanted[label])):
                graph.node.insert(position + 1, new)
    return found


def _branch(product: NodeProto, layer: AdaptedLayer, side: int) -> list[NodeProto]:
    """y = product(x, W) -> y = product(x, W) + (x @ A.T * scale) @ B.T"""
    nodes, result, wide = list[NodeProto](), product.output[0], widened(layer.dtype)
    settings = {x.name: helper.get_attribute_value(x) for x in product.attribute}

    def add(op_type: str, *inputs: str, **attributes: int | TensorProto) -> str:
        name = f"{result}.lora.{len(nodes)}"
        nodes.append(new_node(op_type, inputs, name, attributes))
        nodes[-1].name = name
        return name

    def cast(x: str, dtype: DType) -> str:
        is_wide = layer.dtype == wide
        return x if is_wide else add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    x = cast(product.input[1 - side], wide)
    x = add("Transpose", x) if settings.get("transA" if side else "transB") else x
    scale = np.array(layer.scale * settings.get("alpha", 1.0), wide)
    for factor in layer.factors:
        x = add("MatMul", x, add("Transpose", factor)) if side else add("MatMul", factor, x)
        if factor == layer.factors[0]:
            x = add("Mul", x, add("Constant", value=numpy_helper.from_array(scale)))
    product.output[0] = f"{result}.base"
    cast(add("Add", cast(product.output[0], wide), x), layer.dtype)
    nodes[-1].output[0] = result
    return nodes
