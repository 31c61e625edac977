"""IR text, with xDSL's exceptions turned into short messages with a position."""

import traceback
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Location, Span

from ...dialects.names import label_of, tensor_name, to_ir
from ...passes.verify import check_module
from ...support.errors import Error, ModelError
from ...support.files.sniffing import sniff_placeholder
from ...support.files.text import decode
from ...support.messages import reason
from .parser import TOO_DEEP, PositionParser

_CONTEXT_COLUMNS = 60
_LONGEST_REASON = 400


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
        parser = PositionParser(ctx, self._text, self._name, self._positions)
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
            raise ModelError(f"{self._name}: {TOO_DEEP}") from None

    def _place_of(self, error: Exception) -> str:
        for owner in _owners(error):
            if isinstance(owner, PositionParser) and owner.open_ops:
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
