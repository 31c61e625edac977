"""The parts that op definitions share: property types, a verifier's check, and directives."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import cast

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    OperandsDirective,
    ParsingState,
    PrintingState,
    ResultsDirective,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

Integer = IntegerAttr[I64]
Integers = DenseArrayBase[I64]


@lru_cache(maxsize=1 << 10)
def integer(value: int) -> Integer:
    return IntegerAttr(int(value), i64)


def integers(values: Iterable[int]) -> Integers:
    return DenseArrayBase.from_list(i64, [int(value) for value in values])


def flag(value: bool) -> UnitAttr | None:
    return UnitAttr() if value else None


def require(condition: object, rule: str, got: object) -> None:
    """Fails verification with the rule and the value that breaks it."""
    if not condition:
        raise VerifyException(f"{rule}, got {_show(got)}")


def _show(value: object) -> str:
    if isinstance(value, tuple | list):
        items = cast(Sequence[object], value)
        return f"[{', '.join(map(_show, items))}]"
    return str(value)


def parse_functional_type(parser: Parser, operands: int, results: int) -> list[Attribute] | None:
    """The operand and result types in `(a, b) -> c`, if that is next. The counts must be these."""
    start = parser.pos
    inputs = parser.parse_optional_comma_separated_list(Parser.Delimiter.PAREN, parser.parse_type)
    if inputs is None:
        return None
    outputs: list[Attribute] = []
    if parser.parse_optional_punctuation("->"):
        listed = parser.parse_optional_comma_separated_list(
            Parser.Delimiter.PAREN, parser.parse_type
        )
        outputs += [parser.parse_type()] if listed is None else listed
    if (len(inputs), len(outputs)) != (operands, results):
        wanted = f"expected the types of {operands} operands and {results} results"
        parser.raise_error(f"{wanted}, got {len(inputs)} and {len(outputs)}", start)
    return [*inputs, *outputs]


def _parse_all_types(parser: Parser, state: ParsingState) -> bool:
    """Takes all of the op's types from a functional type, if one is next."""
    start, stated = parser.pos, list(state.operand_types)
    count = sum(len(group or ()) for group in state.operands)
    if (types := parse_functional_type(parser, count, len(state.result_types))) is None:
        return False
    OperandsDirective().set_types(state, types[:count])
    ResultsDirective().set_types(state, types[count:])
    for before, after in zip(stated, state.operand_types, strict=True):
        if before and list(before) != list(after or ()):
            parser.raise_error(f"an operand was given the type {before[0]} already", start)
    return True


@irdl_custom_directive
class Types(CustomDirective):
    """The directive for a list of types. Like those below, it also parses a functional type."""

    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if not _parse_all_types(parser, state):
            self.types.parse(parser, state)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.types.print(printer, state, op)


@irdl_custom_directive
class Arguments(CustomDirective):
    """The directive for `(operand types)`, which is a functional type without its `-> ()`."""

    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if not _parse_all_types(parser, state):
            parser.raise_error("expected the arguments' types in parentheses")

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        state.print_whitespace(printer)
        with printer.in_parens():
            printer.print_list(self.types.get(op), printer.print_attribute)


@irdl_custom_directive
class Conversion(CustomDirective):
    """The directive for `operand type -> result type`."""

    operand: TypeDirective
    result: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if not _parse_all_types(parser, state):
            self.operand.parse(parser, state)
            parser.parse_punctuation("->")
            self.result.parse(parser, state)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.operand.print(printer, state, op)
        printer.print_string(" ->")
        self.result.print(printer, state, op)


@irdl_custom_directive
class TypeSignature(CustomDirective):
    """The directive for `operand types -> result type`, or for one type if all are the same."""

    operands: TypeDirective
    results: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if _parse_all_types(parser, state):
            return
        types = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_type)
        if parser.parse_optional_punctuation("->"):
            result = parser.parse_type()
        elif len(types) == 1:
            result = types[0]
            types *= sum(len(group or ()) for group in state.operands)
        else:
            parser.raise_error("expected '->' and the result type")
        self.operands.set(state, types)
        self.results.set(state, [result])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        state.print_whitespace(printer)
        (result,) = op.result_types
        if any(type != result for type in op.operand_types):
            printer.print_list(op.operand_types, printer.print_attribute)
            printer.print_string(" -> ")
        printer.print_attribute(result)


SIGNATURE = "attr-dict `:` custom<TypeSignature>(type(operands), type(results))"
OPERAND_TYPES = "attr-dict `:` custom<Types>(type(operands))"
VALUE_TYPE = "attr-dict `:` custom<Types>(type($value))"
RESULT_TYPE = "attr-dict `:` custom<Types>(type($result))"
DIRECTIVES = (Types, Arguments, Conversion, TypeSignature)
