"""Walking ONNX's messages, and making nodes."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from onnx import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto, helper

Opsets = dict[str, int]
"""The version of each domain. ONNX's own domain is the empty string."""


FIRST_IR_WITH_CONSTANTS = 4
"""The IR version before which every initializer had to be an input too."""


def new_node(
    op_type: str,
    inputs: Sequence[str],
    output: str,
    attributes: Mapping[str, int | list[int] | TensorProto | GraphProto] = {},
) -> NodeProto:
    node = NodeProto(op_type=op_type, input=inputs, output=[output])
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    return node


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


def graphs_in(graph: GraphProto) -> list[GraphProto]:
    """The graph, and its subgraphs at any depth."""
    return [graph, *(inner for node in nested(graph.node) for inner in subgraphs_of(node))]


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


def _free_names(node: NodeProto) -> Iterator[str]:
    """The names that the node takes from the graph around it."""
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _free_names(inner)]
        yield from (name for name in (*used, *(x.name for x in graph.output)) if name not in own)


def in_order(
    nodes: Sequence[tuple[str, NodeProto]], defined: Container[str] = ()
) -> list[tuple[str, NodeProto]]:
    """The nodes in a topological order, by depth-first search. Sorted nodes keep their order.

    onnxruntime runs unsorted graphs, and its tools write them. The names that are `defined` need
    no node. A cycle stays, and leaves one of its names undefined.
    """
    makers = {name: n for n, (_, node) in reversed([*enumerate(nodes)]) for name in node.output}
    ordered: list[tuple[str, NodeProto]] = []
    seen: set[int] = set()
    pending = [(n, False) for n in reversed(range(len(nodes)))]
    while pending:
        position, is_ready = pending.pop()
        if is_ready:
            ordered.append(nodes[position])
        elif position not in seen:
            seen.add(position)
            names = [x for x in _free_names(nodes[position][1]) if x in makers and x not in defined]
            pending += [(position, True), *((makers[name], False) for name in reversed(names))]
    return ordered
