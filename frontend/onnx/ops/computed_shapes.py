"""The arithmetic of Reshape and Slice as tensor ops, for settings that depend on data."""

from collections.abc import Sequence
from functools import reduce
from math import prod

from ....dialects.graph.expr import Expr
from ....support.dims import Size, exactly, surely
from ....support.dtypes import INT64
from ..building.computed import ListEntry
from ..node import Node, whole

_WHAT = "each size in its input 'shape'"


def as_scalar(node: Node, entry: ListEntry) -> Expr:
    return entry.cast(INT64) if isinstance(entry, Expr) else node.constant(entry)


def reshaped_sizes(node: Node, x: Expr, entries: Sequence[ListEntry]) -> list[Size]:
    """Reshape's target as sizes. An entry from data may turn out to be a 0 or a -1."""
    entries = list(entries)
    holes = [axis for axis, entry in enumerate(entries) if isinstance(entry, Expr)]
    if not holes:
        return node.bound(entries, _WHAT)
    for axis, entry in enumerate([] if node.flag("allowzero") else entries[: x.rank]):
        if isinstance(entry, Expr):
            entries[axis] = entry.unless(entry.eq(0), x.shape[axis])
        elif entry == 0:
            entries[axis] = x.shape[axis]
    if -1 in entries:
        return node.bound(entries, _WHAT)
    scalars = [as_scalar(node, entry) for entry in entries]
    rest = x.size / abs(reduce(Expr.__mul__, scalars)).maximum(1)
    for axis in holes:
        entries[axis] = rest.where(scalars[axis].eq(-1), scalars[axis])
    known = prod(whole(entry) for entry in entries if not isinstance(entry, Expr))
    if len(holes) == 1 and surely(1, known) and (only := exactly(x.size, known)) is not None:
        what = f"the size of axis {holes[0]}"
        node.importer.computed.check(as_scalar(node, entries[holes[0]]), what, only, only)
        entries[holes[0]] = only
    return node.bound(entries, _WHAT)


def computed_slice(
    node: Node, x: Expr, axis: int, start: ListEntry, end: ListEntry, step: int
) -> Expr:
    """The positions that Slice takes from an axis, with its bounds clamped as ONNX defines."""
    size, computed = x.shape[axis], node.importer.computed
    first, last = (as_scalar(node, bound) for bound in (start, end))
    first, last = ((bound + size).where(bound < 0, bound) for bound in (first, last))
    if step > 0:
        first = first.clip(0, size)
        reach = last.clip(0, size) - first
    else:
        first = first.clip(0, size - 1)
        reach = first - last.clip(-1, size - 1)
    count = computed.count(((reach - 1) / min(abs(step), 1 << 62) + 1).where(reach > 0), size)
    return x.gather([x.iota(count).scaled(step) + first], axis)
