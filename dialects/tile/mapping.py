"""The attributes that say where data lies and work is done on an IPU. No result depends on them."""

from abc import ABC
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, TypeVar

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ...support.chips import Chip, Estimate
from ...support.dtypes import Shape
from ...support.errors import OptionError
from ...support.sizes import ceil_div
from ..syntax import require
from ..types import MAX_BYTES

T = TypeVar("T")


@dataclass(frozen=True)
class TileMapping:
    """The tiles that hold some storage: `grain` elements each, from tile `first` on."""

    grain: int
    first: int = 0
    device: int = 0

    def tiles(self, size: int) -> range:
        """The tiles that hold storage of this many elements."""
        return range(self.first, self.first + ceil_div(size, self.grain))


@dataclass(frozen=True)
class TileShare:
    """The `count` tiles, from `first` on, that one path of a multi-convolution may use."""

    path: str
    first: int
    count: int

    @property
    def tiles(self) -> range:
        return range(self.first, self.first + self.count)


@dataclass(frozen=True)
class TileSplit:
    """The `box` of a codelet's loops that each tile takes, from tile `first` on."""

    box: Shape
    round: Shape = ()
    """The part of its box that a tile works on at a time. It is empty if that is all of it."""

    first: int = 0


class RecordAttr(Data[T], ABC):
    """An attribute that holds a dataclass, printed as `<name = value, ...>` less its defaults."""

    RECORD: ClassVar[Any]
    KEY: ClassVar[str]
    """The attribute's name among those of an op."""

    @classmethod
    def on(cls, op: Operation) -> T | None:
        """The record that the op carries, if any."""
        attribute = op.attributes.get(cls.KEY)
        require(isinstance(attribute, cls | None), f"{cls.KEY} must be a #{cls.name}", attribute)
        return attribute.data if isinstance(attribute, cls) else None

    def put_on(self, op: Operation) -> None:
        op.attributes[self.KEY] = self

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        known = {field.name: field for field in fields(cls.RECORD)}
        given: dict[str, object] = {}

        def parse_number() -> int:
            number = parser.parse_integer(allow_boolean=False, allow_negative=False)
            return number if number < MAX_BYTES << 14 else parser.raise_error("too large a number")

        def parse_field() -> None:
            name = parser.parse_keyword_in([name for name in known if name not in given])
            parser.parse_punctuation("=")
            if known[name].type is str:
                given[name] = parser.parse_str_literal()
            elif known[name].type is int:
                given[name] = parse_number()
            else:
                square = AttrParser.Delimiter.SQUARE
                given[name] = tuple(parser.parse_comma_separated_list(square, parse_number))

        parser.parse_comma_separated_list(AttrParser.Delimiter.ANGLE, parse_field)
        for name, field in known.items():
            if name not in given and field.default is MISSING:
                parser.raise_error(f"#{cls.name} needs '{name}'")
        return cls.RECORD(**given)

    def print_parameter(self, printer: Printer) -> None:
        def print_field(name: str) -> None:
            value: int | str | Shape = getattr(self.data, name)
            printer.print_string(f"{name} = ")
            if isinstance(value, str):
                printer.print_string_literal(value)
            else:
                printer.print_string(str(value if isinstance(value, int) else list(value)))

        shown = (f.name for f in fields(self.RECORD) if getattr(self.data, f.name) != f.default)
        with printer.in_angle_brackets():
            printer.print_list(shown, print_field)


@irdl_attr_definition
class ChipAttr(RecordAttr[Chip]):
    """The hardware of each of the module's devices.

    It may also state `ipus` and `io_tiles`.

    Example:
        builtin.module attributes {
          abele.chip = #tile.chip<target = "ipu-mk2", tiles_per_ipu = 32, workers = 6>
        } {}
    """

    name = "tile.chip"
    RECORD, KEY = Chip, "abele.chip"

    def verify(self) -> None:
        try:
            self.data.check()
        except OptionError as error:
            raise VerifyException(str(error)) from None


@irdl_attr_definition
class MappingAttr(RecordAttr[TileMapping]):
    """The tile that holds each element of a variable, an input, an output or scratch memory.

    With `mapping = #tile.mapping<grain = 32, first = 4, device = 1>`, element `i` lies on tile
    `4 + i // 32` of device 1.

    Example:
        %t = tile.alloc {mapping = #tile.mapping<grain = 32, first = 4>} : memref<64xf32>
    """

    name = "tile.mapping"
    RECORD, KEY = TileMapping, "mapping"

    def verify(self) -> None:
        grain = self.data.grain
        require(1 <= grain <= MAX_BYTES, "the grain must be a number of elements", grain)


@irdl_attr_definition
class ShareAttr(RecordAttr[TileShare]):
    """The tiles that one path of a multi-convolution may use.

    Example:
        tile.iota vertex [4] outs(%y : memref<4xi64>)
          attributes {share = #tile.share<path = "fwd/HH", first = 0, count = 20>}
    """

    name = "tile.share"
    RECORD, KEY = TileShare, "share"

    def verify(self) -> None:
        require(self.data.count >= 1, "a share needs a tile", self.data.count)


@irdl_attr_definition
class SplitAttr(RecordAttr[TileSplit]):
    """The division of a codelet's loops among tiles.

    With `split = #tile.split<box = [8, 16, 64], round = [8, 16, 32], first = 4>`, the boxes go to
    tiles 4, 5, ... in row-major order, and each tile works through its box a `round` at a time.

    Example:
        tile.reduce sum vertex [4] ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>)
          attributes {split = #tile.split<box = [2, 8], round = [1, 8], first = 3>}
    """

    name = "tile.split"
    RECORD, KEY = TileSplit, "split"

    def verify(self) -> None:
        box, part = self.data.box, self.data.round or self.data.box
        fits = len(box) == len(part) and all(1 <= r <= b for r, b in zip(part, box, strict=True))
        require(fits, f"a round must be a box of positive extents within {list(box)}", part)


@irdl_attr_definition
class EstimateAttr(RecordAttr[Estimate]):
    """The module's estimated cycles for one run, and the bytes that its fullest tile needs.

    Example:
        builtin.module attributes {
          abele.estimate = #tile.estimate<compute = 9, exchange = 5, sync = 64, fullest_tile = 800>
        } {}
    """

    name = "tile.estimate"
    RECORD, KEY = Estimate, "abele.estimate"
