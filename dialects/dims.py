"""Open sizes in IR: the attribute that lists them, and properties that may hold some."""

from collections.abc import Iterable, Iterator
from io import StringIO
from typing import TypeAlias

from xdsl.dialects.builtin import DYNAMIC_INDEX, StringAttr
from xdsl.ir import Data
from xdsl.irdl import IRDLOperation, irdl_attr_definition
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ..support.dims import Dim, Size, Symbol, Undecided, greatest, is_static, least, symbol
from ..support.limits import MAX_ELEMENTS
from .names import from_ir, to_ir
from .syntax import Integer, Integers, integer, integers, require

_MOST_TERMS, _MOST_FACTORS = 256, 12
_FUNCTIONS = {"min": least, "max": greatest}


@irdl_attr_definition
class DimsAttr(Data[tuple[Size, ...]]):
    """A list of sizes, each an expression of symbols that carry their ranges.

    An expression has `+`, `-`, `*`, `floordiv`, `min(a, b)` and `max(a, b)`. In a type, the list
    fills each `?` in order: the sizes, and then the strides.

    Example:
        %x = exchange.host_load "x" : tensor<?x3x?xf32, #graph.dims<batch[1:8], 2 * n[0:64] + 1>>
    """

    name = "graph.dims"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Size, ...]:
        sizes = parser.parse_comma_separated_list(
            parser.Delimiter.ANGLE, lambda: parse_expression(parser)
        )
        return tuple(sizes)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(size_text, self.data))}>")


def size_text(size: Size) -> str:
    """A size as IR text spells it."""
    return size.spelled(_symbol_text) if isinstance(size, Dim) else str(size)


def _symbol_text(symbol: Symbol) -> str:
    Printer(text := StringIO()).print_identifier_or_string_literal(to_ir(symbol.name).data)
    return f"{text.getvalue()}[{symbol.low}:{symbol.high}]"


def parse_expression(parser: AttrParser) -> Size:
    """Parses what `size_text` writes."""
    total = _product(parser)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total += _product(parser) * (1 if sign == "+" else -1)
    return total


def _product(parser: AttrParser) -> Size:
    product = _factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            product *= _factor(parser)
        elif parser.parse_optional_keyword("floordiv"):
            try:
                product //= _factor(parser)
            except (ZeroDivisionError, Undecided):
                parser.raise_error("a divisor must not be 0, and must have one sign")
        else:
            return product
        terms = product.terms if isinstance(product, Dim) else ()
        if len(terms) > _MOST_TERMS or any(len(atoms) > _MOST_FACTORS for atoms, _ in terms):
            parser.raise_error(f"a size has at most {_MOST_TERMS} terms of {_MOST_FACTORS} factors")


def _factor(parser: AttrParser) -> Size:
    if parser.parse_optional_punctuation("-"):
        return -_factor(parser)
    if (number := parser.parse_optional_integer(False, False)) is not None:
        return number
    if parser.parse_optional_punctuation("("):
        inner = parse_expression(parser)
        parser.parse_punctuation(")")
        return inner
    start = parser.pos
    if (name := parser.parse_optional_identifier_or_str_literal()) is None:
        parser.raise_error("expected a size, such as 4 or seq[1:512]")
    if not parser.parse_optional_punctuation("["):
        if name not in _FUNCTIONS:
            parser.raise_error(f"a symbol needs its range, as in {name}[1:512]", start)
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_expression(parser)
        )
        return _FUNCTIONS[name](*operands) if operands else parser.raise_error("expected a size")
    low = parser.parse_integer(False, False)
    parser.parse_punctuation(":")
    high = parser.parse_integer(False, False)
    parser.parse_punctuation("]")
    if not low <= high <= MAX_ELEMENTS:
        parser.raise_error(f"a range runs upwards, to at most {MAX_ELEMENTS:,}", start)
    return symbol(from_ir(StringAttr(name)), low, high)


def closed(sizes: Iterable[Size]) -> list[int]:
    """The sizes as a type lists them, with `?` for each that is open."""
    return [DYNAMIC_INDEX if isinstance(size, Dim) else size for size in sizes]


def open_ones(sizes: Iterable[Size]) -> tuple[Dim, ...]:
    return tuple(size for size in sizes if isinstance(size, Dim))


def filled(listed: Iterable[int | None], given: Iterator[Size]) -> tuple[Size, ...]:
    """The inverse of `closed`. A `?` for which nothing is given stays `DYNAMIC_INDEX`."""
    return tuple(next(given, DYNAMIC_INDEX) if n in (None, DYNAMIC_INDEX) else n for n in listed)


OneSize: TypeAlias = Integer | DimsAttr
"""The type of a property that is a size: an integer, unless it is open."""

Sizes: TypeAlias = Integers | DimsAttr
"""The type of a property that lists sizes: an array of integers, unless one is open."""


def one_size(size: Size) -> OneSize:
    """The size as a property. `size_in` is the inverse."""
    return DimsAttr((size,)) if isinstance(size, Dim) else integer(size)


def sizes(values: Iterable[Size]) -> Sizes:
    """The sizes as a property. `sizes_in` is the inverse."""
    listed = tuple(x if isinstance(x, Dim) else int(x) for x in values)
    return integers(map(int, listed)) if is_static(listed) else DimsAttr(listed)


def size_in(attribute: OneSize) -> Size:
    if not isinstance(attribute, DimsAttr):
        return attribute.value.data
    require(len(attribute.data) == 1, "expected one size", attribute.data)
    return attribute.data[0]


def sizes_in(attribute: Sizes) -> tuple[Size, ...]:
    return attribute.data if isinstance(attribute, DimsAttr) else attribute.get_values()


@irdl_custom_directive
class SizeProperty(CustomDirective):
    """The directive for a `OneSize` or `Sizes` property: `4`, `[4, 2]` or a `#graph.dims`."""

    property: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        start, square = parser.pos, parser.Delimiter.SQUARE
        listed = parser.parse_optional_comma_separated_list(square, parser.parse_integer)
        number = parser.parse_optional_integer() if listed is None else None
        try:
            if listed is not None:
                self.property.set(state, integers(listed))
            else:
                self.property.set(
                    state, parser.parse_attribute() if number is None else integer(number)
                )
        except (ValueError, VerifyException):
            parser.raise_error("expected integers of 64 bits", start)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        attribute = self.property.get(op)
        assert attribute is not None
        state.print_whitespace(printer)
        if isa(attribute, Integers):
            printer.print_string(str(list(attribute.get_values())))
        elif isa(attribute, Integer):
            printer.print_int(attribute.value.data)
        else:
            printer.print_attribute(attribute)

    def is_present(self, op: IRDLOperation) -> bool:
        return self.property.is_present(op)

    def is_anchorable(self) -> bool:
        return self.property.is_anchorable()
