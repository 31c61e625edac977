"""The layout of a quantised matrix that is packed for the kernels, and its encoding in types."""

from dataclasses import dataclass

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.dtypes import DTYPE_NAMES, DTYPES, UINT8, DType, Shape, StaticShape
from ...support.sizes import ceil_div
from ..syntax import require
from ..types import SizedEncoding
from .panels import PANEL_WIDTH

BLOCK_LENGTHS = range(16, 257, 16)
"""The lengths that a packed block may have."""

SCALE_TYPES = ("f32", "f16", "bf16")
ZERO_TYPES = ("ui8", "i8", *SCALE_TYPES)
LINE_BYTES = 4 * PANEL_WIDTH
_PACKED = ", packed"


@dataclass(frozen=True)
class Blocks:
    """The layout of a quantised matrix in panels of 16 columns, each a run of blocks.

    A block is lines of 16 words, one for each column, then 16 scales, and then any 16 zero points.
    A word holds consecutive unsigned integers, the first in its low bits. An integer `q` stands for
    `(q - offset - zero) * scale`.
    """

    axis: int
    """The matrix's axis along which blocks run, its depth. The other one holds the columns."""

    bits: int
    length: int
    offset: int
    scale: DType
    zero: DType | None = None
    packed_zero: bool = False
    """Whether the zero points are unsigned integers of `bits`, the first in the lowest bits."""

    @property
    def lines(self) -> int:
        return self.length * self.bits // 32

    @property
    def scales_at(self) -> int:
        return self.lines * LINE_BYTES

    @property
    def zeros_at(self) -> int:
        return self.scales_at + PANEL_WIDTH * self.scale.itemsize

    @property
    def block_bytes(self) -> int:
        bits = 0 if self.zero is None else self.bits if self.packed_zero else 8 * self.zero.itemsize
        return self.zeros_at + PANEL_WIDTH * bits // 8

    def storage_shape(self, shape: Shape) -> StaticShape:
        """The shape in memory, as bytes: panels, blocks in a panel, and the bytes of a block."""
        depth, columns = int(shape[self.axis]), int(shape[1 - self.axis])
        return ceil_div(columns, PANEL_WIDTH), ceil_div(depth, self.length), self.block_bytes

    def check(self, shape: Shape) -> None:
        require(len(shape) == 2 and self.axis in (0, 1), "blocks run along a matrix's axis", shape)
        require(self.bits in (2, 4, 8), "blocks hold 2, 4 or 8 bits", self.bits)
        require(self.length in BLOCK_LENGTHS, "a block is a multiple of 16 up to 256", self.length)
        require(0 <= self.offset <= 2**self.bits, "the offset is out of range", self.offset)
        require(DTYPE_NAMES[self.scale] in SCALE_TYPES, "scales must fit f32", self.scale)
        is_narrow = self.zero is None or DTYPE_NAMES[self.zero] in ZERO_TYPES
        require(is_narrow, "zero points must be bytes, or floats that fit f32", self.zero)
        is_bytes = self.bits < 8 and self.zero == UINT8
        require(is_bytes or not self.packed_zero, "packed zero points share ui8", self.zero)

    def __str__(self) -> str:
        types = (DTYPE_NAMES[dtype] for dtype in (self.scale, self.zero) if dtype is not None)
        numbers = map(str, (self.axis, self.bits, self.length, self.offset))
        return ", ".join([*numbers, *types]) + _PACKED * self.packed_zero

    @staticmethod
    def named(text: str) -> "Blocks":
        """The layout that prints as this text."""
        items = text.removesuffix(_PACKED).split(", ")
        axis, bits, length, offset = map(int, items[:4])
        scale, *others = (DTYPES[name] for name in items[4:])
        (zero,) = others or [None]
        return Blocks(axis, bits, length, offset, scale, zero, text.endswith(_PACKED))


@irdl_attr_definition
class BlocksAttr(Data[Blocks], SizedEncoding):
    """The encoding of a matrix of floats that is stored as quantised blocks, in panels.

    It lists the axis that blocks run along, the bits of an integer, the length of a block, an
    offset for all integers, the type of the scales, and that of any zero points.
    `packed` after that says that zero points share bytes as the integers do.

    Example:
        %w = graph.pack_blocks %q, %scale bits 4 offset 8 block 32 axis 1
          : tensor<8x32xui8>, tensor<8x2xf16> -> tensor<8x64xf32, #graph.blocks<1, 4, 32, 8, f16>>
    """

    name = "graph.blocks"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Blocks:
        def item() -> str:
            number = parser.parse_optional_integer(allow_boolean=False)
            return parser.parse_identifier() if number is None else str(number)

        items = parser.parse_comma_separated_list(AttrParser.Delimiter.ANGLE, item)
        try:
            return Blocks.named(", ".join(items))
        except (KeyError, TypeError, ValueError):
            parser.raise_error("expected four numbers and one or two element types")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")

    def byte_shape(self, shape: Shape) -> StaticShape:
        return self.data.storage_shape(shape)
