"""What the dialects' op definitions share: property types, a verifier's check, a directive."""

from collections.abc import Iterable, Sequence
from typing import cast

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, UnitAttr, i64
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

Integer = IntegerAttr[I64]
Integers = DenseArrayBase[I64]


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


@irdl_custom_directive
class TypeSignature(CustomDirective):
    """The directive for `operand types -> result type`, or for one type if all are the same."""

    operands: TypeDirective
    results: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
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
