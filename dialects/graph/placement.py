"""Placement: an op's time and device, which users and passes decide, and rewrites inherit."""

from dataclasses import dataclass, fields, replace
from enum import auto
from typing import Any, TypedDict, Unpack

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

PLACEMENT = "placement"


class Slot(StrEnum):
    """A part of a phase. The phase schedule says in which order they come."""

    COMPUTE = auto()
    ALLOCATE = auto()
    LOAD = auto()
    COPY = auto()
    COLLECTIVE = auto()
    OPTIMIZER = auto()
    STORE = auto()


class Tiles(StrEnum):
    """The set of tiles that an op runs on: those that compute, or those where transfers land."""

    COMPUTE = auto()
    IO = auto()


@dataclass(frozen=True)
class Placement:
    """An op's time and device. A field that is None has not been decided."""

    phase: int | None = None
    device: int | None = None
    micro_batch: int | None = None
    slot: Slot | None = None
    tiles: Tiles | None = None


class _Parts(TypedDict, total=False):
    """The keyword arguments of `place`."""

    phase: int | None
    device: int | None
    micro_batch: int | None
    slot: Slot | None
    tiles: Tiles | None


_UNPLACED = Placement()
_NAMES = [field.name for field in fields(Placement)]
_ENUMERATIONS: dict[str, type[StrEnum]] = {"slot": Slot, "tiles": Tiles}
_ALIAS_WORDS = {"slot": "{}", "tiles": "{}_tiles"}


@irdl_attr_definition
class PlacementAttr(Data[Placement]):
    """The annotation that says where and when an op runs.

    It states any of `phase`, `device`, `micro_batch`, `slot` and `tiles`. One that states two or
    more prints as an alias that spells them, such as `#phase1_device0`.

    Example:
        %y = graph.relu %x {placement = #graph.placement<phase = 1, device = 0>} : tensor<4xf32>
    """

    name = "graph.placement"

    @property
    def alias(self) -> str | None:
        """The name under which the placement prints, unless it is short."""
        words = [
            _ALIAS_WORDS.get(name, name + "{}").format(part)
            for name, part in vars(self.data).items()
            if part is not None
        ]
        return "_".join(words) if len(words) > 1 else None

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Placement:
        parts: dict[str, Any] = {}

        def parse_part() -> None:
            name = parser.parse_keyword_in([name for name in _NAMES if name not in parts])
            parser.parse_punctuation("=")
            if name in _ENUMERATIONS:
                parts[name] = parser.parse_str_enum(_ENUMERATIONS[name])
            else:
                parts[name] = parser.parse_integer(allow_boolean=False)

        parser.parse_comma_separated_list(AttrParser.Delimiter.ANGLE, parse_part)
        return Placement(**parts)

    def print_parameter(self, printer: Printer) -> None:
        parts = (f"{name} = {part}" for name, part in vars(self.data).items() if part is not None)
        printer.print_string(f"<{', '.join(parts)}>")


def placement_of(op: Operation) -> Placement:
    attribute = op.attributes.get(PLACEMENT)
    return attribute.data if isinstance(attribute, PlacementAttr) else _UNPLACED


def micro_batch_of(op: Operation) -> int | None:
    return placement_of(op).micro_batch


def place(op: Operation, **parts: Unpack[_Parts]) -> None:
    """Sets the given parts of an op's placement and keeps the others. None clears a part."""
    if PLACEMENT not in op.attributes and all(part is None for part in parts.values()):
        return
    placement = replace(placement_of(op), **parts)
    if placement == _UNPLACED:
        op.attributes.pop(PLACEMENT, None)
    else:
        op.attributes[PLACEMENT] = PlacementAttr(placement)
