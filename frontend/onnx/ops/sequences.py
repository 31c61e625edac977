"""Sequences and optionals. Their lengths and positions must be static, so they leave no ops."""

from ....dialects.graph.expr import Expr, concat, normal_axis, stack
from ....support.dtypes import BOOL
from ....support.errors import UnsupportedError
from ....support.limits import MAX_SEQUENCE
from ..building.value import OnnxValue
from ..node import Node, expect
from ..rules import rule
from .shape import split_along

Tensors = tuple[Expr, ...]


def _position(node: Node, sequence: Tensors, last: int) -> int:
    """The stated position, which is `last` at most and by default."""
    position = last if node.setting("position") is None else node.single("position")
    fits = sequence or position == 0 == last
    expect(fits and -len(sequence) <= position <= last, f"position {position} is out of range")
    return position + len(sequence) if position < 0 else position


@rule("SequenceEmpty", "SequenceConstruct")
def construct(_node: Node, *tensors: Expr) -> Tensors:
    return tensors


@rule("SequenceLength")
def length(node: Node, sequence: Tensors) -> Expr:
    return node.constant(len(sequence))


@rule("SequenceAt")
def element(node: Node, sequence: Tensors, _at: Expr) -> Expr:
    return sequence[_position(node, sequence, len(sequence) - 1)]


@rule("SequenceInsert")
def insert(node: Node, sequence: Tensors, tensor: Expr, _at: Expr | None = None) -> Tensors:
    position = _position(node, sequence, len(sequence))
    return (*sequence[:position], tensor, *sequence[position:])


@rule("SequenceErase")
def erase(node: Node, sequence: Tensors, _at: Expr | None = None) -> Tensors:
    position = _position(node, sequence, len(sequence) - 1)
    return (*sequence[:position], *sequence[position + 1 :])


@rule("SplitToSequence")
def split_to_sequence(node: Node, x: Expr, split: Expr | None = None) -> Tensors:
    axis, sizes = x.axis(node.integer("axis")), node.sizes("split", [1])
    if split is None or split.rank == 0:
        expect(sizes[0] > 0, "the size of its pieces must be positive")
        whole, rest = int(x.shape[axis] // sizes[0]), x.shape[axis] % sizes[0]
        if whole >= MAX_SEQUENCE:
            raise UnsupportedError(f"a sequence has under {MAX_SEQUENCE:,} tensors, got {whole:,}")
        sizes = sizes * whole + [rest] * (rest > 0)
    keeps_axis = split or node.flag("keepdims")
    parts = split_along(x, axis, sizes)
    return tuple(part if keeps_axis else part.squeeze([axis]) for part in parts)


@rule("ConcatFromSequence")
def concat_from_sequence(node: Node, sequence: Tensors) -> Expr:
    expect(sequence, "its sequence must not be empty")
    is_new = node.flag("new_axis")
    axis = normal_axis(node.integer("axis"), sequence[0].rank + is_new)
    return stack(sequence, axis) if is_new else concat(sequence, axis)


@rule("OptionalHasElement")
def has_element(node: Node, optional: OnnxValue | None = None) -> Expr:
    return node.constant(optional is not None, BOOL)


@rule("Optional", "OptionalGetElement")
def get_element(_node: Node, optional: OnnxValue | None = None) -> OnnxValue:
    if optional is None:
        raise UnsupportedError("an empty optional is not supported")
    return optional
