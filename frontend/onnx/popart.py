"""What PopART adds to ONNX: attributes that place and order nodes, and the schemas of its ops."""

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


def _schema(name: str, inputs: str, required: str = "", **attributes: str) -> Any:
    """`inputs` and `required` list names, and `attributes` gives the type of each."""
    kind: Any = defs.OpSchema
    return kind(
        name,
        GRAPHCORE,
        1,
        inputs=[kind.FormalParameter(input, "tensor(float)") for input in inputs.split()],
        outputs=[kind.FormalParameter("output", "tensor(float)")],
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
    )
}
"""They are not registered with `onnx`, whose table the caller's own code may be using."""


def stated_placement(node: NodeProto, around: Placement) -> Placement:
    """Where the node runs. It takes what it leaves open from the function or graph around it."""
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


def by_priority(nodes: Sequence[tuple[str, NodeProto]]) -> Sequence[tuple[str, NodeProto]]:
    """Of the nodes whose inputs are ready, the highest priority goes next, and then the first."""
    priorities = [_priority(*node) for node in nodes]
    if not any(priorities):
        return nodes
    makers: dict[str, int] = {}
    waiting: list[int] = []
    users: list[list[int]] = [[] for _ in nodes]
    for position, (_, node) in enumerate(nodes):
        needed = {makers[name] for name in names_used_by(node) if name in makers}
        waiting.append(len(needed))
        for maker in needed:
            users[maker].append(position)
        makers.update(dict.fromkeys(node.output, position))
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
