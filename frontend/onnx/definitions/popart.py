"""What PopART adds to ONNX: attributes that place and order nodes, and keep their outputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from math import isfinite

from onnx import AttributeProto, ModelProto, NodeProto

from ....dialects.graph import LOCATION, Placement
from ....dialects.graph.marks import KEEP, RECOMPUTE
from ....support.conventions.location import Location, TileSet
from ....support.errors import ModelError
from ....support.messages import listed
from ..files.protos import labelled, names_used_by, op_type_of, subgraphs_of

GRAPHCORE = "ai.graphcore"

_PLACEMENT_PARTS = {"__execution_phase": "phase", "__ipu_number": "device"}
_PRIORITY = "__schedule_priority"
_RECOMPUTE_OUTPUT = "__recompute_output_in_backward_pass"
_OUTPUT_LOCATION = "__output_tensor_location"
_HONOURED = {*_PLACEMENT_PARTS, _PRIORITY, _RECOMPUTE_OUTPUT, _OUTPUT_LOCATION}

_RECOMPUTE_TYPES = {0: None, 1: KEEP, 2: RECOMPUTE}
"""The mark for each of PopART's `RecomputeType`s: undefined, checkpoint and recompute."""

_TILE_SETS: dict[int, TileSet] = {0: "compute", 1: "io", 2: "compute"}
"""PopART's `TileSet`s, of which the last is undefined."""

_HARMLESS = {"__debug_info_id": "it only serves PopART's debugger, and changes no result"}
_NO_PLANS = "abele plans convolutions by itself"
_NOT_READ = "PopART does not read it either"
_IGNORED_BY_MULTI_CONV = {
    **dict.fromkeys(("planType", "perConvReservedTiles", "cycleBackOff"), _NO_PLANS),
    **dict.fromkeys(("inDilations", "outPads"), _NOT_READ),
}


def stated_placement(node: NodeProto, around: Placement) -> Placement:
    """The node's placement. What it leaves open comes from the function or graph around it."""
    for attribute in node.attribute:
        if part := _PLACEMENT_PARTS.get(attribute.name):
            if attribute.type != AttributeProto.INT or attribute.i < 0:
                raise ModelError(f"the attribute {attribute.name!r} must be an integer from 0 on")
            around = replace(around, **{part: attribute.i})
    return around


def stated_recomputation(node: NodeProto) -> str | None:
    """The mark, `recompute` or `keep`, that the node asks for."""
    if op_type_of(node) == f"{GRAPHCORE}.CheckpointOutput":
        return KEEP
    for attribute in node.attribute:
        if attribute.name == _RECOMPUTE_OUTPUT:
            if attribute.type != AttributeProto.INT or attribute.i not in _RECOMPUTE_TYPES:
                raise ModelError(
                    f"the attribute {_RECOMPUTE_OUTPUT!r} must be 0 (undefined), 1 (checkpoint) "
                    "or 2 (recompute)"
                )
            return _RECOMPUTE_TYPES[attribute.i]
    return None


def stated_location(node: NodeProto) -> Location | None:
    """The location of the node's outputs. As in PopART, a sharded tensor is remote."""
    for attribute in node.attribute:
        if attribute.name == _OUTPUT_LOCATION:
            match [*attribute.ints]:
                case [0 | 1 as off_chip, 0 | 1 | 2 as load, 0 | 1 | 2 as home, 0 | 1 as cut, _, _]:
                    return Location(bool(off_chip or cut), None, _TILE_SETS[load], _TILE_SETS[home])
                case _:
                    raise ModelError(
                        f"the attribute {_OUTPUT_LOCATION!r} must hold 6 integers: the storage (0 "
                        "or 1), two tile sets (0 to 2), the sharding (0 or 1), and its group's "
                        "type and size"
                    )
    return None


def stated_marks(nodes: Iterable[NodeProto]) -> frozenset[str]:
    """The marks, of `recompute` and `location`, that the nodes will give rise to."""
    attributes = [attribute for node in nodes for attribute in node.attribute]
    numbers = (attribute.i for attribute in attributes if attribute.name == _RECOMPUTE_OUTPUT)
    marks = {RECOMPUTE for number in numbers if _RECOMPUTE_TYPES.get(number) == RECOMPUTE}
    return frozenset(marks | {LOCATION for item in attributes if item.name == _OUTPUT_LOCATION})


def ignored_attributes(model: ModelProto) -> list[str]:
    """A warning for each attribute that has no effect, with the nodes that have it."""
    labels: dict[tuple[str, str], list[str]] = defaultdict(list)
    nodes = labelled(model.graph.node)
    nodes += [(f"{f.name}/{name}", n) for f in model.functions for name, n in labelled(f.node)]
    for label, node in nodes:
        nodes += [inner for graph in subgraphs_of(node) for inner in labelled(graph.node)]
        own = _IGNORED_BY_MULTI_CONV if op_type_of(node) == f"{GRAPHCORE}.MultiConv" else {}
        for attribute in node.attribute:
            name = attribute.name
            if name in own or (name.startswith("__") and name not in _HONOURED):
                reason = own.get(name) or _HARMLESS.get(name, "abele has no such setting")
                labels[f"the attribute {name!r}", reason].append(label)
            elif name == _OUTPUT_LOCATION and attribute.ints[3:4] == [1]:
                labels[f"the sharding in {name!r}", "only variables are sharded"].append(label)
    return [
        f"{what} of node{'s' * (len(names) > 1)} {listed(names)} is ignored, as {reason}"
        for (what, reason), names in labels.items()
    ]


def _priority(label: str, node: NodeProto) -> float:
    for attribute in node.attribute:
        if attribute.name == _PRIORITY:
            numbers = {AttributeProto.FLOAT: attribute.f, AttributeProto.INT: attribute.i}
            if attribute.type not in numbers or not isfinite(numbers[attribute.type]):
                raise ModelError(f"node {label!r}: the attribute {_PRIORITY!r} must be a number")
            return numbers[attribute.type]
    return 0


def overwritten_by(node: NodeProto) -> str | None:
    """The name of the input that the node writes over, if it works in place."""
    is_in_place = (node.domain, node.op_type) == (GRAPHCORE, "RemoteLoadInplace")
    return node.input[0] if is_in_place and node.input else None


def by_priority(nodes: Sequence[tuple[str, NodeProto]]) -> Sequence[tuple[str, NodeProto]]:
    """The nodes in a topological order that follows their priorities (Kahn's algorithm).

    Of the nodes that are ready, the one with the highest priority goes next, and then the first.

    The uses of a remote buffer keep their order, as do an in-place node and its input's readers.
    """
    priorities = [_priority(*node) for node in nodes]
    if not any(priorities):
        return nodes
    makers: dict[str | int, int] = {}
    readers: dict[str | None, list[int]] = defaultdict(list)
    storage: dict[str, str] = {}
    sorter = TopologicalSorter[int]()
    for position, (_, node) in enumerate(nodes):
        names = [storage.get(name, name) for name in names_used_by(node)]
        if written := overwritten_by(node):
            written = storage.get(written, written)
            storage.update(dict.fromkeys(node.output, written))
        buffers = [attribute.i for attribute in node.attribute if attribute.name == "bufferid"]
        needed = {makers[key] for key in (*names, *buffers) if key in makers}
        needed.update(readers.pop(written, ()))
        for name in names:
            readers[name].append(position)
        sorter.add(position, *needed)
        makers.update(dict.fromkeys([*node.output, *buffers, *filter(None, [written])], position))
    sorter.prepare()
    ready: list[tuple[float, int]] = []
    ordered: list[tuple[str, NodeProto]] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heappush(ready, (-priorities[position], position))
        sorter.done(position := heappop(ready)[1])
        ordered.append(nodes[position])
    return ordered
