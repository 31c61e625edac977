"""What PopART adds to ONNX: attributes that place and order nodes, and the schemas of its ops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from heapq import heapify, heappop, heappush
from math import isfinite
from typing import Any

from onnx import AttributeProto, NodeProto, defs

from ...dialects.graph import Placement
from ...support.errors import ModelError
from .protos import names_used_by

GRAPHCORE = "ai.graphcore"

_PLACEMENT_PARTS = {"__execution_phase": "phase", "__ipu_number": "device"}
_PRIORITY = "__schedule_priority"


def _schema(
    name: str, inputs: str, required: str = "", outputs: int = 1, /, **attributes: str
) -> Any:
    """The `OpSchema` of one of PopART's ops.

    `inputs` and `required` list names, and `attributes` gives the type of each attribute. The
    name of an optional input ends in a question mark.
    """
    kind: Any = defs.OpSchema

    def parameter(word: str) -> Any:
        choices = kind.FormalParameterOption
        option = choices.Optional if word.endswith("?") else choices.Single
        return kind.FormalParameter(word.rstrip("?"), "tensor(float)", param_option=option)

    return kind(
        name,
        GRAPHCORE,
        1,
        inputs=[*map(parameter, inputs.split())],
        outputs=[parameter("output")] * outputs,
        attributes=[
            kind.Attribute(key, getattr(kind.AttrType, type), required=key in required.split())
            for key, type in attributes.items()
        ],
    )


_PART = {"axes": "INTS", "sizes": "INTS", "noOverlap": "INT"}

GRAPHCORE_SCHEMAS = {
    schema.name: schema
    for schema in (
        _schema("L1", "x", reduction="STRING", **{"lambda": "FLOAT"}),
        _schema(
            "Nll",
            "probabilities labels",
            reduction="STRING",
            ignoreIndex="INT",
            inputIsLogProbability="INT",
        ),
        _schema(
            "Init",
            "",
            "shape data_type",
            shape="INTS",
            data_type="INT",
            init_type="INT",
            batch_axis="INT",
        ),
        _schema("DynamicSlice", "x index", "axes sizes", **_PART),
        _schema("DynamicUpdate", "x index update", "axes", **_PART),
        _schema("RemoteStore", "x row?", "bufferid", 0, bufferid="INT"),
        _schema("RemoteLoad", "x row?", "bufferid", bufferid="INT"),
        _schema("RemoteLoadInplace", "x row?", "bufferid", bufferid="INT"),
    )
}
"""PopART's ops by name.

They are not registered with `onnx`, whose table the caller may be using.
"""


def stated_placement(node: NodeProto, around: Placement) -> Placement:
    """The node's placement. What it leaves open comes from the function or graph around it."""
    for attribute in node.attribute:
        if part := _PLACEMENT_PARTS.get(attribute.name):
            if attribute.type != AttributeProto.INT or attribute.i < 0:
                raise ModelError(f"the attribute {attribute.name!r} must be an integer from 0 on")
            around = replace(around, **{part: attribute.i})
    return around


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
    waiting: list[int] = []
    users: list[list[int]] = [[] for _ in nodes]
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
        waiting.append(len(needed))
        for maker in needed:
            users[maker].append(position)
        makers.update(dict.fromkeys([*node.output, *buffers, *filter(None, [written])], position))
    ready = [(-priorities[n], n) for n, count in enumerate(waiting) if count == 0]
    heapify(ready)
    ordered: list[tuple[str, NodeProto]] = []
    while ready:
        _, position = heappop(ready)
        ordered.append(nodes[position])
        for user in users[position]:
            waiting[user] -= 1
            if waiting[user] == 0:
                heappush(ready, (-priorities[user], user))
    return ordered
