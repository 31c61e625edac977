"""Walking ONNX's messages."""

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto

Opsets = dict[str, int]
"""The version of each domain. ONNX's own domain is the empty string."""


def domain_of(item: NodeProto | OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> Opsets:
    """The highest imported version of each domain, to which its nodes bind."""
    ascending = sorted(imports, key=lambda entry: entry.version)
    return {domain_of(entry): entry.version for entry in ascending}


def op_type_of(node: NodeProto) -> str:
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else node.op_type


def labelled(nodes: Iterable[NodeProto]) -> list[tuple[str, NodeProto]]:
    """Each node with its name, or else its op type and index."""
    return [(node.name or f"{node.op_type}_{index}", node) for index, node in enumerate(nodes)]


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from nested(graph.node)


def names_used_by(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and the names that its subgraphs read or give back."""
    for inner in nested([node]):
        yield from filter(None, inner.input)
        yield from (output.name for graph in subgraphs_of(inner) for output in graph.output)
