"""Filling a traced graph's skipped layers with copies of the layers that they repeat."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import ModelProto, NodeProto, ValueInfoProto

from ..onnx.files.protos import names_used_by, nested

DOMAIN = "abele.tracing"
BEGIN, END, SKIPPED = "Begin", "End", "Skipped"
"""The marker ops, each of which passes the hidden state on, and has its layer's number."""


class RepeatedLayer(NamedTuple):
    """A layer that does what an earlier one does, with its own weights and cache."""

    layer: int
    original: int
    names: Mapping[str, str]
    """This layer's inputs and outputs of the graph, by those of the original."""


def unroll(model: ModelProto, repeats: Sequence[RepeatedLayer]) -> None:
    """Replaces each skipped layer by a copy of its original's nodes, and removes the markers."""
    graph, nodes = model.graph, list(model.graph.node)
    markers = {
        (node.op_type, node.attribute[0].i): position
        for position, node in enumerate(nodes)
        if node.domain == DOMAIN
    }
    copies: dict[int, list[NodeProto]] = {}
    for repeat in repeats:
        begin, end = markers[BEGIN, repeat.original], markers[END, repeat.original]
        skipped = nodes[position := markers[SKIPPED, repeat.layer]]
        body = _body(nodes, begin, end, repeat)
        names = {x: f"{x}.{repeat.layer}" for node in body for x in node.output if x}
        names |= {nodes[begin].output[0]: skipped.input[0], **repeat.names}
        copies[position] = [_copy(node, names, repeat.layer) for node in body]
        skipped.input[0] = names[nodes[end].input[0]]
    # A skipped layer has passed its past on as its present.
    redefined = {name for repeat in repeats for name in repeat.names.values()}
    passed: dict[str, str] = {}
    unrolled: list[NodeProto] = []
    outputs = {value.name for value in graph.output}
    for position, node in enumerate(nodes):
        kept = [node] if redefined.isdisjoint(node.output) else []
        for each in (*copies.get(position, ()), *kept):
            for inner in nested([each]):
                inner.input[:] = [passed.get(name, name) for name in inner.input]
            if each.domain != DOMAIN:
                unrolled.append(each)
            elif each.output[0] in outputs:
                unrolled.append(NodeProto(op_type="Identity", input=each.input, output=each.output))
            else:
                passed[each.output[0]] = each.input[0]
    del graph.node[:]
    graph.node.extend(unrolled)
    inputs = {value.name: value for value in graph.input}
    for repeat in repeats:
        for old, new in repeat.names.items():
            if old in inputs and new not in inputs:
                graph.input.append(ValueInfoProto(name=new, type=inputs[old].type))
    for opset in [opset for opset in model.opset_import if opset.domain == DOMAIN]:
        model.opset_import.remove(opset)


def _body(
    nodes: Sequence[NodeProto], begin: int, end: int, repeat: RepeatedLayer
) -> list[NodeProto]:
    """The nodes that depend on a layer's own tensors, or draw for it. Shapes are no layer's own."""
    own, body = {nodes[begin].output[0], *repeat.names}, list[NodeProto]()
    for position, node in enumerate(nodes):
        if node.domain == DOMAIN or node.op_type in ("Shape", "Size"):
            continue
        draws = node.op_type == "Dropout" and begin < position < end
        if draws or not own.isdisjoint(names_used_by(node)):
            own.update(filter(None, node.output))
            body.append(node)
    return body


def _copy(node: NodeProto, names: Mapping[str, str], layer: int) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.name = node.name and f"{node.name}.{layer}"
    copy.output[:] = [names.get(name, name) for name in node.output]
    for inner in nested([copy]):
        inner.input[:] = [names.get(name, name) for name in inner.input]
    return copy
