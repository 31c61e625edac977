"""Copies of ops in which open sizes have become numbers."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, Operation
from xdsl.rewriter import Rewriter

from ..support.dims import Dim, Size, evaluate
from .dims import DimsAttr, open_ones
from .graph import WindowAttr
from .types import dtype_of, is_open, open_sizes_of, shape_of, tensor_type

_OpT = TypeVar("_OpT", bound=Operation)


def open_sizes_in(op: Operation) -> Iterator[Dim]:
    """The open sizes in the op's own types and properties."""
    for attribute in (*op.operand_types, *op.result_types, *op.properties.values()):
        if isinstance(attribute, DimsAttr):
            yield from open_ones(attribute.data)
        elif isinstance(attribute, WindowAttr):
            yield from open_ones(end for window in attribute.data for end in window.ends)
        elif is_open(attribute):
            yield from open_ones(open_sizes_of(attribute))


def is_closed(op: Operation) -> bool:
    """Whether the op is the same at all sizes."""
    return not any(open_sizes_in(op))


def specialized(op: _OpT, symbols: Mapping[str, int]) -> _OpT:
    """A detached copy of a graph op at these sizes, or the op itself if it has no open size."""
    if is_closed(op):
        return op

    def number(size: Size) -> int:
        return evaluate(size, symbols)

    def at_sizes(attribute: Attribute) -> Attribute:
        if isinstance(attribute, DimsAttr):
            return DimsAttr(tuple(map(number, attribute.data)))
        if isinstance(attribute, WindowAttr):
            return WindowAttr(tuple(window.with_ends(number) for window in attribute.data))
        if is_open(attribute) and attribute.name == TensorType.name:
            return tensor_type(map(number, shape_of(attribute)), dtype_of(attribute))
        return attribute

    operands = Block(arg_types=[at_sizes(type) for type in op.operand_types]).args
    copy = op.clone(dict(zip(op.operands, operands, strict=True)))
    copy.properties = {name: at_sizes(value) for name, value in op.properties.items()}
    for result in copy.results:
        Rewriter.replace_value_with_new_type(result, at_sizes(result.type))
    return copy
