"""Constant elements, printed so that every bit survives.

The builtin `dense<...>` parses `-inf` back as a large number, and merges `0.0` with `-0.0`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.dtypes import (
    BOOL,
    DTYPE_NAMES,
    DTYPES,
    Array,
    DType,
    StaticShape,
    is_float,
    widened,
)
from ..syntax import require

MAX_LITERAL_BYTES = 4096
"""The size of the largest literal that a pass puts into the IR."""

_MAX_LISTED = 64

ParsedElements = Sequence[int | float] | str
"""Parsed elements whose type is not yet known: numbers, or their bytes in hexadecimal."""


@irdl_attr_definition
class LiteralAttr(Data[tuple[str, bytes]]):
    """Elements in row-major order, or one that fills any shape.

    Example:
        graph.variable @w : tensor<2xi64> = #graph.literal<[1, 2] : i64>
    """

    name = "graph.literal"

    @staticmethod
    def of(array: Array) -> "LiteralAttr":
        stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        bits = np.ascontiguousarray(stored).reshape(-1).view(f"u{array.itemsize}")
        is_splat = bits.size > 0 and (bits == bits[0]).all()
        data = bits[:1].tobytes() if is_splat else array.tobytes()
        return LiteralAttr((DTYPE_NAMES[array.dtype], data))

    @property
    def elements(self) -> Array:
        dtype, data = self.data
        return np.frombuffer(data, DTYPES[dtype])

    @property
    def is_splat(self) -> bool:
        return self.elements.size == 1

    def array(self, shape: StaticShape) -> Array:
        if self.is_splat:
            return np.broadcast_to(self.elements[0], shape)
        return self.elements.reshape(shape)

    def check(self, size: int, dtype: DType) -> None:
        count = self.elements.size
        require(
            self.elements.dtype == dtype, f"elements must be {DTYPE_NAMES[dtype]}", self.data[0]
        )
        require(count in (1, size), f"the type needs {size} elements, or one to fill it", count)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, bytes]:
        with parser.in_angle_brackets():
            elements = parse_elements(parser)
            parser.parse_punctuation(":")
            dtype = parser.parse_keyword_in(DTYPES)
        return literal_of(parser, elements, DTYPES[dtype]).data

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text()} : {self.data[0]}>")

    def text(self) -> str:
        """The elements in decimal, or in hexadecimal if they are many or would lose bits."""
        elements, data = self.elements, self.data[1]
        if elements.size <= _MAX_LISTED:
            words = [_word(element) for element in elements]
            # A NaN's sign and payload have no decimal form.
            if not is_float(elements.dtype) or _pack(map(float, words), elements.dtype) == data:
                return words[0] if self.is_splat else f"[{', '.join(words)}]"
        return f'"0x{data.hex().upper()}"'


def _word(element: np.generic) -> str:
    if not is_float(element.dtype):
        return str(element).lower()
    mantissa, e, exponent = str(element.astype(widened(element.dtype))).partition("e")
    # MLIR's lexer wants a point before an exponent.
    return f"{mantissa}{'.0' if e and '.' not in mantissa else ''}{e}{exponent}"


def _pack(numbers: Iterable[int | float], dtype: DType) -> bytes:
    with np.errstate(over="ignore"):
        return np.array(list(numbers), dtype).tobytes()


def parse_number(parser: AttrParser) -> int | float:
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if word := parser.parse_optional_keyword_in(("inf", "nan")):
        return sign * float(word)
    return sign * parser.parse_number(allow_boolean=True)


def parse_elements(parser: AttrParser) -> ParsedElements:
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    numbers = parser.parse_optional_comma_separated_list(
        AttrParser.Delimiter.SQUARE, lambda: parse_number(parser)
    )
    return [parse_number(parser)] if numbers is None else numbers


def literal_of(parser: AttrParser, elements: ParsedElements, dtype: DType) -> LiteralAttr:
    """The literal with the parsed elements. Elements that do not fit `dtype` are a parse error."""
    try:
        if isinstance(elements, str):
            array = np.frombuffer(bytes.fromhex(elements.removeprefix("0x")), dtype)
        elif is_float(dtype) or all(isinstance(element, int) for element in elements):
            array = np.frombuffer(_pack(elements, dtype), dtype)
        else:
            raise ValueError("a float was given")
    except (ValueError, OverflowError) as error:
        parser.raise_error(f"these are not {DTYPE_NAMES[dtype]} elements: {error}")
    return LiteralAttr.of(array.view(np.uint8) != 0 if dtype == BOOL else array)
