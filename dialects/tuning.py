"""Faster equivalents of the few xDSL primitives in which half of a compilation's time goes.

None changes a result. They are installed once, when the dialects are first imported.
"""

from abc import ABCMeta
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol

from xdsl.ir import (
    Attribute,
    Block,
    BlockOps,
    Operation,
    OpOperands,
    OpResult,
    Region,
    SSAValue,
    Use,
)
from xdsl.irdl import IRDLOperation, VarIRConstruct, operations
from xdsl.irdl.operations import (
    BeforeVariadicSingleAccessor,
    get_op_constructs,
    irdl_build_arg_list,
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
_Single = SSAValue | Attribute
_build_arg_list: Callable[..., tuple[list[Any], list[int]]] = irdl_build_arg_list
_item = vars(tuple)["__getitem__"]


def _ops_from(op: Operation | None) -> Iterator[Operation]:
    """An op and those after it. As in xDSL, the caller may erase the one that it has been given."""
    while op is not None:
        following = op.next_op
        yield op
        op = following


def _iterate(ops: BlockOps) -> Iterator[Operation]:
    return _ops_from(ops.block.first_op)


def _walk(
    root: Operation, *, reverse: bool = False, region_first: bool = False
) -> Iterator[Operation]:
    """`Operation.walk`, with a generator for each op that has regions, and not three for any op."""
    if not region_first:
        yield root
    for region in reversed(root.regions) if reverse else root.regions:
        for block in reversed(region.blocks) if reverse else region.blocks:
            op = block.last_op if reverse else block.first_op
            while op is not None:
                following = op.prev_op if reverse else op.next_op
                if op.regions:
                    yield from _walk(op, reverse=reverse, region_first=region_first)
                else:
                    yield op
                op = following
    if region_first:
        yield root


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


def _flattened(
    construct: Any, given: Sequence[Any], definitions: Sequence[Any], prefix: str = ""
) -> tuple[list[Any], list[int]]:
    """`irdl_build_arg_list`, with a short cut for a new op's operands or results if none varies."""
    if len(given) == len(definitions):
        for each in given:
            if not isinstance(each, _Single):
                break
        else:
            return list(given), [1] * len(given)
    return _build_arg_list(construct, given, definitions, prefix)


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    for subclass in type.__subclasses__(kind):
        yield from _with_subclasses(subclass)


def tune_xdsl() -> None:
    """Installs the equivalents. Classes that are defined later inherit them."""
    changes: list[tuple[object, str, object]] = [
        (Operation, "walk", _walk),
        (BlockOps, "__iter__", _iterate),
        (BeforeVariadicSingleAccessor, "__get__", _named_part),
        (OpOperands, "__getitem__", _operand),
        (operations, "irdl_build_arg_list", _flattened),
    ]
    for kind, fields in _FIELDS.items():
        changes += [(kind, name, property(attrgetter(field))) for name, field in fields.items()]
    for kind in (SSAValue, Use, Operation, IRDLOperation, Block, Region):
        changes += [(kind, "__eq__", object.__eq__), (kind, "__hash__", object.__hash__)]
    for root in (Attribute, SSAValue, Operation, Block, Region):
        abstract = (kind for kind in _with_subclasses(root) if type(kind) is ABCMeta)
        changes += [(kind, "__class__", _Nominal) for kind in abstract]
    for kind, name, value in changes:
        setattr(kind, name, value)
