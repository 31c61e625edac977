"""MLIR's `dense<...>` as input, read with every bit kept.

xDSL's own parser takes the bit pattern `0xFF800000`, which is how MLIR writes `-inf`, for a number.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from ...support.dtypes import BOOL, Shape, is_float
from ...support.sizes import ceil_div
from ..syntax import require
from ..types import dtype_of, is_open, shape_of, static_shape_of
from .literal import LiteralAttr, literal_of, parse_number


@dataclass(frozen=True)
class Dense:
    """The contents of `dense<...>`, whose type is not yet known."""

    elements: list[int | float] | str
    shape: Shape | None
    """The shape of the nested lists, or None for a single element, a string or nothing."""
    hexadecimal: list[int]
    """The positions of the elements in hexadecimal, which for floats are bit patterns."""

    @classmethod
    def parse(cls, parser: AttrParser) -> Self:
        """Parses what follows the keyword."""
        elements: list[int | float] = []
        hexadecimal: list[int] = []

        def parse_nest() -> Shape:
            start = parser.pos
            rows = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parse_nest)
            if rows is None:
                if parser.lexer.input.slice(start, start + 2) == "0x":
                    hexadecimal.append(len(elements))
                elements.append(parse_number(parser))
                return ()
            if len(set(rows)) > 1:
                parser.raise_error("the rows of a list must have one shape", start)
            return (len(rows), *(rows[0] if rows else ()))

        parser.parse_punctuation("<")
        if parser.parse_optional_punctuation(">"):
            return cls([], None, [])
        text = parser.parse_optional_str_literal()
        shape = parse_nest() if text is None else None
        parser.parse_punctuation(">")
        return cls(elements if text is None else text, shape or None, hexadecimal)

    def literal(self, parser: AttrParser, type: Attribute) -> LiteralAttr:
        """The elements as those of a tensor of this type. A misfit is a parse error."""
        if is_open(type):
            parser.raise_error(f"a tensor that is written out has no open size, got {type}")
        elements, shape, dtype = self.elements, static_shape_of(type), dtype_of(type)
        if self.shape not in (None, shape):
            parser.raise_error(f"the lists have shape {list(self.shape)}, but the type is {type}")
        if dtype == BOOL and not isinstance(elements, str) and not set(elements) <= {0, 1, -1}:
            parser.raise_error("i1 elements must be true or false")
        literal = literal_of(parser, elements, dtype)
        if isinstance(elements, str) and dtype == BOOL:
            literal = _unpacked(elements, prod(shape)) or literal
        if literal.elements.size not in (1, prod(shape)):
            parser.raise_error(f"{type} needs {prod(shape)} elements, got {literal.elements.size}")
        if isinstance(elements, str) or not (self.hexadecimal and is_float(dtype)):
            return literal
        bits = literal.array((len(elements),)).copy().view(f"u{dtype.itemsize}")
        for position in self.hexadecimal:
            if elements[position] >= 256**dtype.itemsize:
                parser.raise_error(f"a bit pattern is too wide for an element of {type}")
            bits[position] = elements[position]
        return LiteralAttr.of(bits.view(dtype))


def _unpacked(text: str, size: int) -> LiteralAttr | None:
    """The booleans of a string that holds eight to a byte, the first in the lowest bit."""
    data = np.frombuffer(bytes.fromhex(text.removeprefix("0x")), np.uint8)
    if data.size != ceil_div(size, 8):
        return None
    return LiteralAttr.of(np.unpackbits(data, count=size, bitorder="little") != 0)


def as_literal(dense: DenseIntOrFPElementsAttr, type: Attribute) -> LiteralAttr:
    """The literal for a parsed builtin attribute, which must have the shape of `type`."""
    shape, dtype = shape_of(type), dtype_of(type)
    fits = (shape_of(dense.type), dtype_of(dense.type)) == (shape, dtype)
    require(fits, f"the elements must be those of {type}", dense.type)
    array = np.frombuffer(dense.data.data, dtype)
    return LiteralAttr.of(array.view(np.uint8) != 0 if dtype == BOOL else array)
