"""Faster ways to read and to walk IR."""

from abc import ABCMeta
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Protocol

from xdsl.dialects.builtin import DenseArrayBase
from xdsl.ir import (
    Attribute,
    Block,
    BlockOps,
    Operation,
    OpOperands,
    OpResult,
    Region,
    RegionBlocks,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.irdl import IRDLOperation, VarIRConstruct
from xdsl.irdl.operations import (
    BeforeVariadicSingleAccessor,
    VariadicAttrAccessor,
    get_op_constructs,
)

_ProtocolMeta: Any = type(Protocol)


class _Nominal(_ProtocolMeta):
    """An `ABCMeta` without virtual subclasses, whose `isinstance` is four times as fast.

    It derives from the metaclass of protocols, so that an op or an attribute can implement one.
    """

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


_FIELDS: dict[type, dict[str, str]] = {
    SSAValue: {"type": "_type"},
    OpResult: {"owner": "op"},
    Use: {"operation": "_operation", "index": "_index"},
    Operation: {"next_op": "_next_op", "prev_op": "_prev_op"},
    Block: {"first_op": "_first_op", "last_op": "_last_op", "next_block": "_next_block"},
    Region: {"first_block": "_first_block"},
}
"""The properties that only read a field, which `attrgetter` does without a Python frame."""

_OPERAND, _RESULT = VarIRConstruct.OPERAND, VarIRConstruct.RESULT
_operands_of, _all_operands = attrgetter("_operands"), attrgetter("_op._operands")
_unpack: Callable[[Any], tuple[Any, ...]] = vars(DenseArrayBase)["get_values"]
_VALUES = "abele.values"
_item = vars(tuple)["__getitem__"]


def _ops_from(op: Operation | None) -> Iterator[Operation]:
    """An op and those after it. As in xDSL, the caller may erase the one that it has been given."""
    while op is not None:
        following = op.next_op
        yield op
        op = following


def _iterate(ops: BlockOps) -> Iterator[Operation]:
    return _ops_from(ops.block.first_op)


def _blocks(blocks: RegionBlocks) -> Iterator[Block]:
    block = blocks.first
    while block is not None:
        following = block.next_block
        yield block
        block = following


def _walk(
    root: Operation, *, reverse: bool = False, region_first: bool = False
) -> Iterator[Operation]:
    """`Operation.walk`, with generators only for the ops that have regions, and not for any op."""
    if not region_first:
        yield root
    for region in reversed(root.regions) if reverse else root.regions:
        for block in reversed(region.blocks) if reverse else region.blocks:
            yield from _walk_block(block, reverse=reverse, region_first=region_first)
    if region_first:
        yield root


def _walk_block(
    block: Block, *, reverse: bool = False, region_first: bool = False
) -> Iterator[Operation]:
    op = block.last_op if reverse else block.first_op
    while op is not None:
        following = op.prev_op if reverse else op.next_op
        if op.regions:
            yield from _walk(op, reverse=reverse, region_first=region_first)
        else:
            yield op
        op = following


def _named_part(accessor: BeforeVariadicSingleAccessor, op: Operation, _: type | None) -> object:
    """An operand or a result by its name, in one call and not six."""
    construct = accessor.construct
    if construct is _OPERAND:
        return _item(_operands_of(op), accessor.idx)
    if construct is _RESULT:
        return _item(op.results, accessor.idx)
    return get_op_constructs(op, construct)[accessor.idx]


def _operand(operands: OpOperands, index: int | slice) -> object:
    values = _all_operands(operands)
    return _item(values, index) if isinstance(index, int) else values[index]


def _values(array: Attribute) -> tuple[Any, ...]:
    """`DenseArrayBase.get_values`, which unpacks an attribute's bytes once."""
    if (values := vars(array).get(_VALUES)) is None:
        values = vars(array)[_VALUES] = _unpack(array)
    return values


def _segment(accessor: VariadicAttrAccessor, op: Operation, _: type | None) -> object:
    """A named run of operands or results, of an op that lists the lengths of its runs."""
    option, construct, index = accessor.option, accessor.construct, accessor.idx
    lengths = _values(option.container(op)[option.attribute_name])
    start = sum(lengths[:index])
    parts = _operands_of(op) if construct is _OPERAND else get_op_constructs(op, construct)
    return parts[start : start + lengths[index]]


def _pick(values: SSAValues, index: int | slice) -> object:
    return SSAValues(_item(values, index)) if type(index) is slice else _item(values, index)


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _with_subclasses(subclass)


def replacements() -> Iterator[tuple[object, str, object]]:
    """Each class, the name of a member, and its faster equivalent."""
    yield Operation, "walk", _walk
    yield Block, "walk", _walk_block
    yield BlockOps, "__iter__", _iterate
    yield RegionBlocks, "__iter__", _blocks
    yield BeforeVariadicSingleAccessor, "__get__", _named_part
    yield VariadicAttrAccessor, "__get__", _segment
    yield OpOperands, "__getitem__", _operand
    yield SSAValues, "__getitem__", _pick
    yield DenseArrayBase, "get_values", _values
    for kind, fields in _FIELDS.items():
        yield from ((kind, name, property(attrgetter(field))) for name, field in fields.items())
    for kind in (SSAValue, Use, Operation, IRDLOperation, Block, Region):
        yield from [(kind, "__eq__", object.__eq__), (kind, "__hash__", object.__hash__)]
    for root in (Attribute, SSAValue, Operation, Block, Region):
        abstract = (kind for kind in _with_subclasses(root) if type(kind) is ABCMeta)
        yield from ((kind, "__class__", _Nominal) for kind in abstract)
