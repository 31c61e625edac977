"""Faster ways to make ops and attributes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, DenseArrayBase, IntegerType, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation, OpDef, OptionalDef, VariadicDef, operations

_build: Callable[..., None] = operations.irdl_op_init
_fill_in_defaults = IRDLOperation.__post_init__
_array_of: Callable[..., Any] = DenseArrayBase.from_list
_NOTHING: Mapping[str, Attribute] = {}


def _initialize(
    op: Any,
    *,
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    properties: Mapping[str, Attribute] = _NOTHING,
    attributes: Mapping[str, Attribute] = _NOTHING,
    location: LocationAttr | None = None,
    successors: Sequence[Block] = (),
    regions: Sequence[Region] = (),
) -> None:
    """`Operation.__init__`, which leaves the class's empty defaults where nothing is given."""
    op._operands, uses = SSAValues(operands), list[Use]()
    for operand in op._operands:
        uses.append(use := Use(op, len(uses)))
        operand.add_use(use)
    op._operand_uses = tuple(uses)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(result_types)])
    op.properties, op.attributes = dict(properties), dict(attributes)
    op.location = UNKNOWN_LOC if location is None else location
    if successors:
        op.successors = successors
    for region in regions:
        op.add_region(region)
    op.__post_init__()


def _build_plainly(
    op: IRDLOperation,
    definition: OpDef,
    *,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    properties: Mapping[str, Attribute | None],
    attributes: Mapping[str, Attribute | None],
    successors: Sequence[Any],
    regions: Sequence[Any],
) -> None:
    """`irdl_op_init`, with a short cut for parts that need no conversion and no counts."""
    if not (definition.options or definition.successors or successors):
        values = _flattened(operands, definition.operands, SSAValue)
        types = _flattened(result_types, definition.results, Attribute)
        bodies = _flattened(regions, definition.regions, Region)
        if values is not None and types is not None and bodies is not None:
            _initialize(
                op,
                operands=values,
                result_types=types,
                properties={name: x for name, x in properties.items() if x is not None},
                attributes={name: x for name, x in attributes.items() if x is not None},
                regions=bodies,
            )
            return
    _build(
        op,
        definition,
        operands=operands,
        result_types=result_types,
        properties=properties,
        attributes=attributes,
        successors=successors,
        regions=regions,
    )


def _flattened(
    given: Sequence[Any], definitions: Sequence[tuple[str, object]], kind: type
) -> list[Any] | None:
    """The parts in one list, or None unless each is plainly what its definition takes."""
    parts: list[Any] = []
    if len(given) != len(definitions):
        return None
    for each, (_, definition) in zip(given, definitions, strict=True):
        if isinstance(each, kind):
            parts.append(each)
        elif isinstance(definition, OptionalDef):
            if each is not None:
                return None
        elif isinstance(definition, VariadicDef) and type(each) in (list, tuple):
            if not all(isinstance(item, kind) for item in each):
                return None
            parts += each
        else:
            return None
    return parts


@cache
def _has_defaults(kind: type[IRDLOperation]) -> bool:
    definition = kind.get_irdl_definition()
    parts = (*definition.properties.values(), *definition.attributes.values())
    return any(x.default_value is not None and not isinstance(x, OptionalDef) for x in parts)


def _finish(op: IRDLOperation) -> None:
    """`IRDLOperation.__post_init__`, which most ops need not search for defaults."""
    if _has_defaults(type(op)):
        _fill_in_defaults(op)
    else:
        # An implicit builder hooks into this.
        Operation.__post_init__(op)


_shared_array = lru_cache(maxsize=1 << 12)(_array_of)


def _array(data_type: Any, data: Sequence[float]) -> Any:
    """`DenseArrayBase.from_list`, in which equal lists of integers share one attribute."""
    make = _shared_array if type(data_type) is IntegerType else _array_of
    return make(data_type, tuple(data))


def replacements() -> Iterator[tuple[object, str, object]]:
    """Each class or module, the name of a member, and its faster equivalent."""
    yield Operation, "__init__", _initialize
    yield IRDLOperation, "__post_init__", _finish
    yield operations, "irdl_op_init", _build_plainly
    yield DenseArrayBase, "from_list", staticmethod(_array)
