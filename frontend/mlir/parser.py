"""The parser of IR text: xDSL's, with positions and size limits."""

import re
from collections.abc import Generator
from contextlib import contextmanager
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerType, ModuleOp
from xdsl.ir import AttributeInvT, Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.hints import isa
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRLexer

from ...support.limits import MAX_ATTRIBUTE_SIZE, MAX_INTEGER_BITS, MAX_IR_NESTING
from ...support.messages import reason

TOO_DEEP = "the IR is nested too deeply"
_ALIAS = re.compile(r"[#!][\w$.-]+")


class _LinearLexer(MLIRLexer):
    """xDSL's lexer, less the exponential time that it takes on a string that is never closed."""

    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')


class PositionParser(Parser):
    """xDSL's parser, which also notes where each op starts, and enforces the size limits."""

    def __init__(self, ctx: Context, text: str, name: str, positions: dict[Operation, Span]):
        super().__init__(ctx, "", name)
        self._parser_state = ParserState(_LinearLexer(Input(text, name)))
        self._positions = positions
        self.open_ops: list[Span] = []
        """The start of each op that is being parsed, the outermost first."""
        self._alias_sizes: dict[str, int] = {}
        self._first_uses: dict[str, Span] = {}
        """The first use of each value that was undefined at the time."""

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        with self._blaming(None, "the text"):
            try:
                return super().parse_module(allow_implicit_module)
            except ParseError as error:
                # xDSL finds this at the end of the text, and points there.
                if error.msg.startswith("values used but not defined"):
                    error.span = self._first_uses[next(iter(self.forward_ssa_references))]
                raise

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        if (name := operand.operand_name) not in self.forward_ssa_references:
            self._first_uses[name] = operand.span
        return super().resolve_operand(operand, type)

    def parse_operation(self) -> Operation:
        self.open_ops.append(start := self._current_token.span)
        if len(self.open_ops) > MAX_IR_NESTING:
            raise ParseError(start, f"{TOO_DEEP}: the limit is {MAX_IR_NESTING} regions")
        with self._blaming(start, "the op"):
            op = super().parse_operation()
        self._positions[op] = self.open_ops.pop()
        return op

    @contextmanager
    def _blaming(self, start: Span | None, what: str) -> Generator[None]:
        """Turns any other exception into a `ParseError`. Some of xDSL's parsers assert instead."""
        try:
            yield
        except (ParseError, DiagnosticException, MemoryError):
            raise
        except Exception as error:
            is_deep = isinstance(error, RecursionError)
            message = TOO_DEEP if is_deep else f"{what} is malformed: {reason(error)}"
            raise ParseError(start or self._current_token.span, message) from None

    def _parse_alias_def(self) -> None:
        start = self._current_token.span
        super()._parse_alias_def()
        text = self.lexer.input.content[start.end : self.pos]
        size = len(text) + sum(self._alias_sizes.get(name, 0) for name in _ALIAS.findall(text))
        if size > MAX_ATTRIBUTE_SIZE:
            raise ParseError(start, f"the alias stands for over {MAX_ATTRIBUTE_SIZE:,} characters")
        self._alias_sizes[start.text] = size

    def _parse_dense_literal_type(self):
        start, type = self._current_token.span, super()._parse_dense_literal_type()
        if prod(type.get_shape()) > MAX_ATTRIBUTE_SIZE:
            raise ParseError(start, f"`dense` holds at most {MAX_ATTRIBUTE_SIZE:,} elements")
        return type

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start, type = self._current_token.span, super()._parse_optional_integer_or_float_type()
        if isa(type, IntegerType) and type.bitwidth > MAX_INTEGER_BITS:
            raise ParseError(start, f"an integer has at most {MAX_INTEGER_BITS} bits")
        return type
