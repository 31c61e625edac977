"""Parsing and printing IR, with xDSL's exceptions turned into short messages with a position."""

import re
import traceback
from collections.abc import Generator
from contextlib import contextmanager
from io import StringIO
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, IntegerType, ModuleOp, UnknownLoc
from xdsl.ir import Operation, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.hints import isa
from xdsl.utils.lexer import Input, Location, Span
from xdsl.utils.mlir_lexer import MLIRLexer

from ...dialects.names import label_of, tensor_name, to_ir
from ...passes.verify import check_module
from ...support.errors import Error, ModelError
from ...support.files.sniffing import sniff_placeholder
from ...support.files.text import decode
from ...support.limits import MAX_ATTRIBUTE_SIZE, MAX_INTEGER_BITS, MAX_IR_NESTING
from ...support.messages import reason

_CONTEXT_COLUMNS = 60
_LONGEST_REASON = 400
_TOO_DEEP = "the IR is nested too deeply"
_ALIAS = re.compile(r"[#!][\w$.-]+")


class _LinearLexer(MLIRLexer):
    """xDSL's lexer, less the exponential time that it takes on a string that is never closed."""

    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')


class _PositionParser(Parser):
    """xDSL's parser, which also notes where each op starts, and enforces the size limits."""

    def __init__(self, ctx: Context, text: str, name: str, positions: dict[Operation, Span]):
        super().__init__(ctx, "", name)
        self._parser_state = ParserState(_LinearLexer(Input(text, name)))
        self._positions = positions
        self.open_ops: list[Span] = []
        """The start of each op that is being parsed, the outermost first."""
        self._alias_sizes: dict[str, int] = {}

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        with self._blaming(None, "the text"):
            return super().parse_module(allow_implicit_module)

    def parse_operation(self) -> Operation:
        self.open_ops.append(start := self._current_token.span)
        if len(self.open_ops) > MAX_IR_NESTING:
            raise ParseError(start, f"{_TOO_DEEP}: the limit is {MAX_IR_NESTING} regions")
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
            message = _TOO_DEEP if is_deep else f"{what} is malformed: {reason(error)}"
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


class IrText:
    """The text of a module, which outlives parsing so that later errors can point into it."""

    def __init__(self, name: str, data: bytes, line_offset: int = 0):
        if what := sniff_placeholder(data):
            raise ModelError(f"{name} is {what}")
        try:
            self._text = decode(data)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1 + line_offset
            raise ModelError(f"{name}:{line}: IR must be UTF-8 text, and this is not") from None
        self._name, self._line_offset = name, line_offset
        self._positions: dict[Operation, Span] = {}

    def parse(self, ctx: Context, implicit_module: bool = True) -> ModuleOp:
        if not self._text.strip():
            raise ModelError(f"{self._name} is empty")
        parser = _PositionParser(ctx, self._text, self._name, self._positions)
        return parser.parse_module(implicit_module)

    def label_by_line(self) -> None:
        """Gives each op its line as its location, unless tensors have names, which say more."""
        if any(tensor_name(op) is not None for op in self._positions):
            return
        line, counted = 1 + self._line_offset, 0
        for op, span in sorted(self._positions.items(), key=lambda item: item[1].start):
            line, counted = line + self._text.count("\n", counted, span.start), span.start
            if isinstance(op.location, UnknownLoc):
                column = span.start - span.input.get_start_of_line(span.start) + 1
                op.location = FileLineColLoc(to_ir(self._name), IntAttr(line), IntAttr(column))

    @contextmanager
    def explaining(self, when: str = "") -> Generator[None]:
        """Reports what the parser, a verifier or a pass raises as one `ModelError`."""
        try:
            yield
        except ParseError as error:
            place = self._locate(error.span)
            raise ModelError(f"{place}: {_short(error.msg)}\n{_excerpt(error.span)}") from None
        except DiagnosticException as error:
            raise _explained(error, self._place_of(error), when) from None
        except RecursionError:
            raise ModelError(f"{self._name}: {_TOO_DEEP}") from None

    def _place_of(self, error: Exception) -> str:
        for owner in _owners(error):
            if isinstance(owner, _PositionParser) and owner.open_ops:
                return str(self._locate(owner.open_ops[-1]))
            if isinstance(owner, Operation) and owner in self._positions:
                return str(self._locate(self._positions[owner]))
        return self._name

    def _locate(self, span: Span[str] | Span[bytes]) -> Location:
        _, line, column = span.get_location()
        return Location(self._name, line - span.line_offset + self._line_offset, column)


def check_written(module: ModuleOp) -> None:
    """Verifies IR that anyone may have written, and that may even crash a verifier."""
    try:
        check_module(module)
    except (DiagnosticException, Error, MemoryError, RecursionError):
        raise
    except Exception as error:
        malformed = DiagnosticException(f"the op is malformed: {reason(error)}")
        raise malformed.with_traceback(error.__traceback__) from None


@contextmanager
def explaining(place: str, when: str = "") -> Generator[None]:
    """Reports a verifier's or a pass's error as a `ModelError`, for IR that was never text."""
    try:
        yield
    except DiagnosticException as error:
        raise _explained(error, place, when) from None


def _explained(error: DiagnosticException, place: str, when: str) -> ModelError:
    """The error without the copy of the module that xDSL attaches to it."""
    op = next((owner for owner in _owners(error) if isinstance(owner, Operation)), None)
    subject = ""
    # An op that failed in its constructor has no location, nor anything else.
    if op is not None and not isinstance(op, ModuleOp) and hasattr(op, "location"):
        subject = op.name if label_of(op) == op.name else f"{op.name} {label_of(op)!r}"
    return ModelError(": ".join(filter(None, [place, when, subject, _short(reason(error))])))


def print_module(module: ModuleOp) -> str:
    text = StringIO()
    Printer(text).print_op(module)
    return text.getvalue() + "\n"


def _owners(error: Exception) -> list[object]:
    """The objects whose methods were running, innermost first. xDSL's errors name no op."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [frame.f_locals.get("self") for frame in reversed(frames)]


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."


def _excerpt(span: Span[str] | Span[bytes]) -> str:
    """The text around a position, with a caret. A line of IR can hold kilobytes of data."""
    source = span.input
    start = max(source.get_start_of_line(span.start), span.start - _CONTEXT_COLUMNS)
    end = min(source.get_end_of_line(span.start), span.start + _CONTEXT_COLUMNS)
    line = str(source.content[start:end]).replace("\t", " ")
    return f"  {line}\n  {' ' * (span.start - start)}^"
