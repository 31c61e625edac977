"""The matchers that rewrites share: what makes a value, what it holds, and which ops are alike."""

from collections.abc import Container, Iterator
from typing import TypeVar

from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects import graph
from ...dialects.graph.marks import KEEP, RECOMPUTE
from ...dialects.names import annotations_of
from ...dialects.reference.semantics import evaluate
from ...dialects.specialization import is_closed
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, is_open, most_elements_of, rank_of, shape_of, size_of
from ...support.dims import upper
from ...support.dtypes import Array, is_float

_OpT = TypeVar("_OpT", bound=Operation)

Structure = tuple[str | int | Attribute, ...]


_MAX_INDICES = 1 << 20
_COMMUTATIVE = (
    *(graph.AddOp, graph.MulOp, graph.MaxOp, graph.MinOp),
    *(graph.AndOp, graph.OrOp, graph.XorOp),
)


def producer(value: SSAValue, kind: type[_OpT]) -> _OpT | None:
    """The op that makes the value, if it is of this kind and its users may absorb it.

    They may not if one of them is in another phase or on another device.
    """
    owner = value.owner
    return owner if isinstance(owner, kind) and not _is_used_elsewhere(owner, value) else None


def _is_used_elsewhere(op: Operation, value: SSAValue) -> bool:
    """Whether the value is used in another phase or on another device. A constant is everywhere."""
    here = graph.placement_of(op)
    if not op.operands or (here.phase is None and here.device is None):
        return False
    return any(
        None not in (mine, theirs) and mine != theirs
        for there in (graph.placement_of(use.operation) for use in value.uses)
        for mine, theirs in ((here.phase, there.phase), (here.device, there.device))
    )


def origin_of(value: SSAValue) -> SSAValue:
    """The value before any views and casts."""
    while isinstance(op := value.owner, graph.ViewOp | graph.CastOp):
        value = op.operands[0]
    return value


def views_behind(value: SSAValue) -> list[graph.ViewOp]:
    """The views from a value's origin to the value, without the casts among them."""
    views: list[graph.ViewOp] = []
    while isinstance(op := value.owner, graph.ViewOp | graph.CastOp):
        if isinstance(op, graph.ViewOp):
            views.append(op)
        value = op.operands[0]
    return views[::-1]


def unreshaped(value: SSAValue) -> SSAValue:
    """The value before any reshapes."""
    while reshape := producer(value, graph.ReshapeOp):
        value = reshape.input
    return value


def untransposed(value: SSAValue) -> SSAValue | None:
    """The matrices that the value is the transpose of, if it only swaps their last two axes."""
    op, rank = producer(value, graph.TransposeOp), rank_of(value)
    return (
        op.input if op and op.perm.get_values() == (*range(rank - 2), rank - 1, rank - 2) else None
    )


def iota_layout(index: SSAValue) -> Layout | None:
    """The layout of a view of an iota, in which each element lies at its own value."""
    if isinstance(op := index.owner, graph.ViewOp):
        return (source := iota_layout(op.input)) and op.view(source)
    return Layout.dense(shape_of(index)) if isinstance(op, graph.IotaOp) else None


def splat_source(value: SSAValue) -> graph.ConstantOp | None:
    """The splat constant that the value is. One of open shape is the broadcast of a constant."""
    if isinstance(broadcast := value.owner, graph.BroadcastOp) and is_open(value):
        value = broadcast.input
    op = producer(value, graph.ConstantOp)
    return op if op and op.value.is_splat else None


def splat_of(value: SSAValue) -> int | float | None:
    """The one number that fills the value, if it is a splat constant."""
    if (op := splat_source(value)) is None:
        return None
    element = op.value.elements[0]
    return float(element) if is_float(dtype_of(value)) else int(element)


def known_elements(index: SSAValue) -> Array | None:
    """The elements of a constant or an iota, or of a view of one."""
    ops: list[graph.TensorOp] = []
    while view := producer(index, graph.ViewOp):
        ops.append(view)
        index = view.input
    if not isinstance(source := index.owner, graph.ConstantOp | graph.IotaOp):
        return None
    ops.append(source)
    if not all(is_closed(op) and 0 < size_of(op.result) <= _MAX_INDICES for op in ops):
        return None
    arrays: list[Array] = []
    for op in reversed(ops):
        arrays = evaluate(op, arrays)
    return arrays[0]


def scaling_of(value: SSAValue) -> tuple[SSAValue, float] | None:
    """The pair `(x, s)`, if the value is `x * s` or `x / (1 / s)` in floats, for a number `s`."""
    op = value.owner
    if isinstance(op, graph.MulOp | graph.DivOp) and is_float(dtype_of(value)):
        for x, other in operand_orders(op):
            if (number := splat_of(other)) and x.type == value.type:
                return x, number if isinstance(op, graph.MulOp) else 1 / number
    return None


def operand_orders(op: graph.BinaryOp) -> Iterator[tuple[SSAValue, SSAValue]]:
    """The operands as they stand, and then swapped if the op is commutative."""
    yield op.lhs, op.rhs
    if isinstance(op, _COMMUTATIVE):
        yield op.rhs, op.lhs


def is_lookup(op: Operation) -> bool:
    """Whether the op takes some entries along the first axis of a table that has many more."""
    if not isinstance(op, graph.GatherOp) or op.axis.value.data or len(op.indices) != 1:
        return False
    return 2 * most_elements_of(op.indices[0]) <= upper(shape_of(op.input)[0])


def are_placed_together(first: Operation, second: Operation) -> bool:
    """Whether two ops share a block and all annotations, so that work may move between them.

    Requests about recomputation do not count, so that they cost inference no fusion.
    """
    differing = annotations_of(first).items() ^ annotations_of(second).items()
    return first.parent is second.parent and all(name in (RECOMPUTE, KEEP) for name, _ in differing)


def structure_of(op: Operation, ignoring: Container[str] = ()) -> Structure:
    """A key that is equal for two isolated ops if they compute the same from the same operands.

    It leaves out their names, and the properties and attributes in `ignoring`.
    """
    parts: list[str | int | Attribute] = []
    numbers: dict[SSAValue, int] = {}
    for inner in op.walk():
        parts += (inner.name, *inner.result_types)
        for setting in sorted((inner.properties | annotations_of(inner)).items()):
            parts += () if setting[0] in ignoring else setting
        if inner is not op:
            parts += (numbers[operand] for operand in inner.operands)
            parts += (len(block.ops) for region in inner.regions for block in region.blocks)
            numbers.update((result, len(numbers)) for result in inner.results)
        for block in (block for region in inner.regions for block in region.blocks):
            numbers.update((argument, len(numbers)) for argument in block.args)
    return tuple(parts)
