"""The table of abele's attributes: the kind of value that each holds, and where it may stand."""

from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ...dialects import graph, tile
from ...dialects.exchange import transfers
from ...dialects.graph import marks
from ...dialects.graph.ops.storage import IN_SEQUENCE, ORDER
from ...dialects.module import FORMAT, PASSES, SOURCE
from ...dialects.names import LABELS, TENSOR_NAME
from ..analysis.calls import AnyCallOp
from .diagnostics import refuse

_NAMESPACE = "abele."


@dataclass(frozen=True)
class _Constraint:
    """A test of an attribute or of an op, with the words for what passes it."""

    words: str
    holds: Callable[[object], bool]


def _kind(words: str, kind: type | UnionType) -> _Constraint:
    return _Constraint(words, lambda item: isinstance(item, kind))


def _own(kind: type[Attribute]) -> _Constraint:
    return _kind(f"a #{kind.name}", kind)


_UNIT, _INTEGER = _kind("without a value", UnitAttr), _kind("an integer", IntegerAttr)
_STRING = _kind("a string", StringAttr)
_STRINGS = _Constraint("an array of strings", lambda value: isa(value, ArrayAttr[StringAttr]))
_ROLE = _Constraint(
    "one of " + ", ".join(f'"{role}"' for role in marks.StatedRole),
    lambda value: isinstance(value, StringAttr) and value.data in tuple(marks.StatedRole),
)

_MODULE, _FUNCTION = _kind("the module", ModuleOp), _kind("a function", func.FuncOp)
_VARIABLE, _CODELET = _kind("a variable", graph.VariableLike), _kind("a codelet", tile.CodeletOp)
_STATE = _kind("a variable or an exchange.buffer", graph.VariableLike | transfers.BufferOp)
# A new op inherits these from the op that it stems from, so any op may come to have them.
_INNER = _Constraint(
    "an op inside a function",
    lambda op: not isinstance(op, ModuleOp | func.FuncOp | transfers.RemoteSymbol),
)
_DATA = _Constraint(
    "a variable, a buffer or an op inside a function",
    lambda op: not isinstance(op, ModuleOp | func.FuncOp),
)
_STORAGE = _kind("a variable, a stream or a tile.alloc", tile.VariableOp | tile.StorageOp)
_UNWRITTEN = _kind(
    "a tile.alloc, a tile.output or a function", tile.AllocOp | tile.OutputOp | func.FuncOp
)

ATTRIBUTES: dict[str, tuple[_Constraint, _Constraint]] = {
    FORMAT: (_INTEGER, _MODULE),
    PASSES: (_STRINGS, _MODULE),
    SOURCE: (_STRING, _MODULE),
    tile.ChipAttr.KEY: (_own(tile.ChipAttr), _MODULE),
    tile.EstimateAttr.KEY: (_own(tile.EstimateAttr), _MODULE),
    IN_SEQUENCE: (_UNIT, _FUNCTION),
    tile.NEEDS_WAITS: (_UNIT, _FUNCTION),
    marks.REDUCED: (_UNIT, _FUNCTION),
    marks.ROLE: (_ROLE, _VARIABLE),
    marks.SPECULATIVE: (_UNIT, _STATE),
    marks.DECLARED: (_UNIT, _VARIABLE),
    marks.ADAPTER: (_UNIT, _VARIABLE),
    marks.COUNTS: (_UNIT, _VARIABLE),
    marks.FITS_BF16: (_UNIT, _VARIABLE),
    marks.STORED_NARROW: (_UNIT, _VARIABLE),
    marks.CONSTANT_NODE: (_UNIT, _VARIABLE),
    transfers.SPILL: (_UNIT, _kind("an exchange.buffer", transfers.BufferOp)),
    TENSOR_NAME: (_STRING, _DATA),
    graph.PLACEMENT: (_own(graph.PlacementAttr), _DATA),
    graph.LOCATION: (_own(graph.LocationAttr), _DATA),
    ORDER: (_own(graph.OrderAttr), _INNER),
    marks.BACKWARD: (_UNIT, _INNER),
    marks.UPDATE: (_UNIT, _INNER),
    marks.SUMMED: (_UNIT, _INNER),
    marks.CHECKSUM: (_UNIT, _INNER),
    marks.DEFERRED: (_UNIT, _INNER),
    marks.RECOMPUTE: (_UNIT, _INNER),
    marks.KEEP: (_UNIT, _INNER),
    marks.RECOMPUTED: (_INTEGER, _INNER),
    marks.PIECE: (_INTEGER, _INNER),
    LABELS: (_STRINGS, _kind("a call", AnyCallOp)),
    tile.UNDEFINED: (_UNIT, _UNWRITTEN),
    tile.MappingAttr.KEY: (_own(tile.MappingAttr), _STORAGE),
    tile.ShareAttr.KEY: (_own(tile.ShareAttr), _CODELET),
    tile.SplitAttr.KEY: (_own(tile.SplitAttr), _CODELET),
}
"""For each attribute's name, the constraints on its value and on the op that has it."""


def check_attributes(module: ModuleOp) -> None:
    """Checks abele's attributes on the ops of all dialects, and leaves others' alone."""
    for op in module.walk():
        for name, value in op.attributes.items():
            if name in ATTRIBUTES:
                kind, owner = ATTRIBUTES[name]
                if not kind.holds(value):
                    refuse(op, f"{name} must be {kind.words}, got {value}")
                if not owner.holds(op):
                    refuse(op, f"{name} belongs on {owner.words}, got {op.name}")
            elif name.startswith(_NAMESPACE):
                known = ", ".join(key for key in ATTRIBUTES if key.startswith(_NAMESPACE))
                refuse(op, f"abele has no attribute {name}; it has {known}")
