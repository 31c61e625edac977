"""The parser of IR text: xDSL's, with positions, size limits and more of MLIR's syntax."""

import re
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod

from xdsl.context import Context
from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    IntegerType,
    LocationAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import AttributeInvT, Operation, SSAValue, TypeAttribute
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException
from xdsl.utils.hints import isa
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind, StringLiteral

from ...dialects.graph import ConstantOp, VariableLike
from ...dialects.graph.dense import Dense, as_literal
from ...dialects.names import to_ir
from ...dialects.types import static_shape_of
from ...support.dtypes import BOOL
from ...support.limits import MAX_ATTRIBUTE_SIZE, MAX_INTEGER_BITS, MAX_IR_NESTING
from ...support.messages import reason

TOO_DEEP = "the IR is nested too deeply"
_ALIAS_TOKENS = MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT
_ALIAS = re.compile(r"[#!][\w$.-]+")
_LOCATION_ALIAS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//.*|(#[\w$.-]++)\s*+=\s*+loc\b')
"""The definition of a location's alias, or a string or a comment, inside which there is none."""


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
        self._read_ahead: dict[int, int] = {}
        """Where each alias that was needed before its definition starts and ends."""
        self._first_uses: dict[str, Span] = {}
        """The first use of each value that was undefined at the time."""

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        with self._blaming(None, "the text"):
            while self._current_token.kind in _ALIAS_TOKENS:
                self._parse_alias_def()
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
            _adopt_dense(op)
            if isinstance(op, IRDLOperation):
                _drop_empty_flags(op)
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
        if start.start in self._read_ahead:
            self._resume_from(self._read_ahead[start.start])
            return
        super()._parse_alias_def()
        text = self.lexer.input.content[start.end : self.pos]
        size = len(text) + sum(self._alias_sizes.get(name, 0) for name in _ALIAS.findall(text))
        if size > MAX_ATTRIBUTE_SIZE:
            raise ParseError(start, f"the alias stands for over {MAX_ATTRIBUTE_SIZE:,} characters")
        self._alias_sizes[start.text] = size

    @cached_property
    def _location_aliases(self) -> dict[str, int]:
        """Where each alias of a location is defined. MLIR prints most of them after the module."""
        matches = _LOCATION_ALIAS.finditer(self.lexer.input.content)
        return {match[1]: match.start() for match in matches if match[1]}

    def _parse_location(self) -> LocationAttr:
        token = self._current_token
        if token.kind == MLIRTokenKind.HASH_IDENT and token.text not in self.attribute_aliases:
            # With its entry gone, an alias that refers to itself is undefined.
            if (start := self._location_aliases.pop(token.text, None)) is not None:
                self._resume_from(start)
                self._parse_alias_def()
                self._read_ahead[start] = self.pos
                self._resume_from(token.span.start)
        elif self.parse_optional_keyword("fused"):
            metadata = NoneAttr()
            if self.parse_optional_punctuation("<"):
                metadata = self.parse_attribute()
                self.parse_punctuation(">")
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return FusedLoc(tuple(parts), metadata)
        elif token.kind in (MLIRTokenKind.STRING_LIT, MLIRTokenKind.BYTES_LIT):
            return self._parse_named_location()
        return super()._parse_location()

    def _parse_named_location(self) -> LocationAttr:
        """A name, or a place in a file. xDSL has no ranges, so of a range the start is kept."""
        data = StringLiteral.from_span(self._consume_token().span).bytes_contents
        text = data.decode(errors="surrogateescape")
        name = StringAttr(text) if text.isascii() else to_ir(text)
        if self.parse_optional_punctuation("("):
            inner = self._parse_location()
            self.parse_punctuation(")")
            return NameLoc(name, inner)
        if not self.parse_optional_punctuation(":"):
            return NameLoc(name, NoneAttr())
        line = self.parse_integer(False, False)
        column = self.parse_integer(False, False) if self.parse_optional_punctuation(":") else 0
        if self.parse_optional_keyword("to"):
            self.parse_optional_integer(False, False)
            self.parse_punctuation(":")
            self.parse_integer(False, False)
        return FileLineColLoc(name, IntAttr(line), IntAttr(column))

    def _parse_builtin_dense_attr(self) -> DenseIntOrFPElementsAttr:
        """Keeps every bit of a tensor of abele's element types, and leaves the rest to xDSL."""
        start = self.pos
        with suppress(ParseError, VerifyException):
            dense = Dense.parse(self)
            self.parse_punctuation(":")
            type = self._parse_dense_literal_type()
            array = dense.literal(self, type).array(static_shape_of(type))
            # xDSL's true is -1.
            data = (-array.view("i1") if array.dtype == BOOL else array).tobytes()
            return DenseIntOrFPElementsAttr(type, BytesAttr(data))
        self._resume_from(start)
        return super()._parse_builtin_dense_attr()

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


def _adopt_dense(op: Operation) -> None:
    """Turns `dense<...>` into a literal where the generic form of an op needs one."""
    if isinstance(op, ConstantOp) and op.results:
        name, type = "value", op.result_types[0]
    elif isinstance(op, VariableLike) and "type" in op.properties:
        name, type = "source", op.type
    else:
        return
    if isa(dense := op.properties.get(name), DenseIntOrFPElementsAttr):
        op.properties[name] = as_literal(dense, type)


def _drop_empty_flags(op: IRDLOperation) -> None:
    """Removes empty flags that MLIR has for an op and xDSL lacks, as on `arith.trunci`."""
    for name, value in list(op.properties.items()):
        is_empty = isinstance(value, FastMathFlagsAttr | IntegerOverflowAttr) and not value.data
        if is_empty and name not in op.get_irdl_definition().properties:
            del op.properties[name]
