"""Origins: the position in IR text, the ONNX node or the builder's line that an op stems from.

An origin rides on the op's location object and is no part of its value. So it follows clones and
rewrites wherever the location does, and is never printed or compared.
"""

from collections import deque
from collections.abc import Iterator
from copy import copy

from xdsl.dialects.builtin import FileLineColLoc, LocationAttr, ModuleOp, NameLoc
from xdsl.ir import Operation

from .names import label_of

_ORIGIN = "origin"
_NEIGHBOURS = 200
"""The number of ops around a new op that are searched for an origin."""


def with_origin(location: LocationAttr, origin: str | None) -> LocationAttr:
    """An equal location that carries the origin."""
    vars(carrier := copy(location))[_ORIGIN] = origin
    return carrier


def relabelled(old: LocationAttr, new: LocationAttr) -> LocationAttr:
    """The new location, with the origin that the old one carries."""
    return with_origin(new, vars(old).get(_ORIGIN))


def own_origin(op: Operation) -> str | None:
    """The origin that the op's location carries, or else the node or the line that it names."""
    if origin := vars(op.location).get(_ORIGIN):
        return origin
    if isinstance(op.location, NameLoc):
        return f"node {label_of(op)!r}"
    return label_of(op) if isinstance(op.location, FileLineColLoc) else None


def origin_of(op: Operation) -> str | None:
    """The op's origin, or else that of the nearest op that has one, by breadth-first search."""
    pending, seen = deque([op]), {op}
    while pending and len(seen) - len(pending) <= _NEIGHBOURS:
        if origin := own_origin(near := pending.popleft()):
            return origin
        fresh = [other for other in dict.fromkeys(_neighbours(near)) if other not in seen]
        seen.update(fresh)
        pending += fresh
    return None


def _neighbours(op: Operation) -> Iterator[Operation]:
    """An op's users and producers, and failing those its parent. A module has none."""
    users = [use.operation for result in op.results for use in result.uses]
    producers = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
    yield from (*users, *producers)
    parent = op.parent_op()
    if parent and not isinstance(parent, ModuleOp) and not users and not producers:
        yield parent
