"""IR text, and the positions and short messages of the diagnostics about any IR."""

import re
import traceback
from bisect import bisect
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span

from ...dialects.names import label_of, tensor_name, to_ir
from ...dialects.origins import origin_of, own_origin, with_origin
from ...dialects.types import is_open, open_sizes_of
from ...passes.verify import check_module
from ...support.dims import Undecided, symbols_in
from ...support.errors import AmbiguityError, Error, ModelError
from ...support.files.sniffing import sniff_placeholder
from ...support.files.text import decode
from ...support.messages import reason
from .parser import TOO_DEEP, PositionParser

_CONTEXT_COLUMNS = 60
_LONGEST_REASON = 400


class IrText:
    """The text of a module, which outlives parsing so that later errors can point into it."""

    def __init__(self, name: str, data: bytes, line_offset: int = 0, quotes: bool = True):
        """Decodes the text. With `quotes`, a parser's error shows its line and a caret."""
        if what := sniff_placeholder(data):
            raise ModelError(f"{name} is {what}")
        try:
            self._text = decode(data)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1 + line_offset
            column = error.start - data.rfind(b"\n", 0, error.start)
            message = f"{name}:{line}:{column}: IR must be UTF-8 text, and this is not"
            raise ModelError(message) from None
        self._name, self._line_offset, self._quotes = name, line_offset, quotes
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self._text))]
        self._positions: dict[Operation, Span] = {}
        self._start = Span(0, 0, Input(self._text, name))
        """The start of the module, which stands for what is about no op."""

    def parse(self, ctx: Context, implicit_module: bool = True) -> ModuleOp:
        if not self._text.strip():
            raise ModelError(f"{self._position(self._start)}: {self._name} is empty")
        parser = PositionParser(ctx, self._text, self._name, self._positions)
        module = parser.parse_module(implicit_module)
        self._start = self._positions.get(module) or self._positions[next(iter(module.ops))]
        for op, span in {module: self._start, **self._positions}.items():
            op.location = with_origin(op.location, self._position(span))
        return module

    def label_by_line(self) -> None:
        """Gives each op its line as its location, unless tensors have names, which say more."""
        if any(tensor_name(op) is not None for op in self._positions):
            return
        for op, span in self._positions.items():
            if isinstance(op.location, UnknownLoc):
                location = FileLineColLoc(to_ir(self._name), *map(IntAttr, self._locate(span)))
                op.location = with_origin(location, own_origin(op))

    @contextmanager
    def explaining(self, when: str = "") -> Generator[None]:
        """Gives a position to each error in the block. xDSL's errors become a `ModelError`."""
        try:
            yield
        except ParseError as error:
            excerpt = f"\n{_excerpt(error.span)}" if self._quotes else ""
            message = f"{self._position(error.span)}: {_short(error.msg)}{excerpt}"
            raise ModelError(message) from None
        except DiagnosticException as error:
            raise _explained(error, self._position_of(error), when) from None
        except Undecided as error:
            raise unproved(error, self._position_of(error), when) from error
        except RecursionError:
            raise ModelError(f"{self._position(self._start)}: {TOO_DEEP}") from None
        except Error as error:
            error.args = (self.placed(error),)
            raise

    def placed(self, diagnostic: Exception) -> str:
        """The message of an error or a warning, which starts with `file:line:column`."""
        message = str(diagnostic)
        if split_position(self._name, message)[1] is not None:
            return message
        position = self._position_of(diagnostic)
        # An op's label may say the same, less the column.
        return f"{position}: {message.removeprefix(position.rpartition(':')[0] + ': ')}"

    def _position_of(self, diagnostic: Exception) -> str:
        for frame in _frames(diagnostic):
            if isinstance(parser := frame.f_locals.get("self"), PositionParser) and parser.open_ops:
                return self._position(parser.open_ops[-1])
        origins = filter(None, map(origin_of, _suspects(diagnostic)))
        in_text = (origin for origin in origins if split_position(self._name, f"{origin}: ")[1])
        return next(in_text, self._position(self._start))

    def _position(self, span: Span[str] | Span[bytes]) -> str:
        return "{}:{}:{}".format(self._name, *self._locate(span))

    def _locate(self, span: Span[str] | Span[bytes]) -> tuple[int, int]:
        line = bisect(self._line_starts, span.start)
        return line + self._line_offset, span.start - self._line_starts[line - 1] + 1


def split_position(name: str, diagnostic: str) -> tuple[str, int | None, str]:
    """The position, line and message of a diagnostic about a file. It may have no line."""
    match = re.match(rf"({re.escape(name)}:(\d+):\d+): ", diagnostic)
    return (
        (match[1], int(match[2]), diagnostic[match.end() :]) if match else (name, None, diagnostic)
    )


def check_written(module: ModuleOp) -> None:
    """Verifies IR that anyone may have written, and that may even crash a verifier."""
    try:
        check_module(module)
    except (DiagnosticException, Error, MemoryError, RecursionError, Undecided):
        raise
    except Exception as error:
        malformed = DiagnosticException(f"the op is malformed: {reason(error)}")
        raise malformed.with_traceback(error.__traceback__) from None


@contextmanager
def explaining(place: str, when: str = "") -> Generator[None]:
    """Reports a verifier's or a pass's error as a `ModelError`, for IR that was never text.

    `Undecided` passes, for the caller to narrow the sizes. A tile op that is not proved safe for
    its open sizes raises one too, as it may be safe for fixed ones.
    """
    try:
        yield
    except DiagnosticException as error:
        op, explained = next(_suspects(error), None), _explained(error, place, when)
        inner = op.walk() if op and op.dialect_name() == "tile" else ()
        for value in (x for each in inner for x in (*each.results, *each.operands) if is_open(x)):
            raise Undecided(open_sizes_of(value)[0], "value") from explained
        raise explained from None
    except AmbiguityError:
        # It names both of its ops, after the opening words that callers look for.
        raise
    except Error as error:
        error.args = (with_node(error),)
        raise


def unproved(error: Undecided, place: str, when: str) -> ModelError:
    """The error for a question about sizes that nothing will narrow."""
    if isinstance(error.__cause__, ModelError):
        return ModelError(*error.__cause__.args)
    names = " and ".join(symbol.name for symbol in symbols_in([error.left, error.right]))
    remedy = "write a number for" if error.question == "value" else "narrow the range of"
    # The importer's note names its node, which may have emitted no op to blame.
    notes: list[str] = getattr(error, "__notes__", [])
    noted = ": ".join(filter(None, [place, when, *notes, str(error)]))
    return ModelError(f"{noted if notes else _explained(error, place, when)}; {remedy} {names}")


def with_node(diagnostic: Exception) -> str:
    """The message of an error or a warning, with the ONNX node or the line that it is about."""
    message, op = str(diagnostic), next(_suspects(diagnostic), None)
    node = op and origin_of(op)
    if not op or not node or node in message or (own_origin(op) and _names(message, op)):
        return message
    return f"{node}: {message}"


def _explained(error: Exception, place: str, when: str) -> ModelError:
    """The error without the copy of the module that xDSL attaches to it."""
    subject = ""
    if (op := next(_suspects(error), None)) is not None:
        subject = f"{op.name} {label_of(op)!r}"
        if label_of(op) == op.name or place.startswith(f"{label_of(op)}:"):
            origin = origin_of(op)
            subject = op.name if origin in (None, place) else f"{op.name} of {origin}"
    return ModelError(": ".join(filter(None, [place, when, subject, _short(reason(error))])))


def _frames(diagnostic: Exception) -> list[FrameType]:
    """The calls that led to an error, or to a warning that is being shown, innermost first."""
    if diagnostic.__traceback__ is None:
        return [frame for frame, _ in traceback.walk_stack(None)]
    return [frame for frame, _ in traceback.walk_tb(diagnostic.__traceback__)][::-1]


def _suspects(diagnostic: Exception) -> Iterator[Operation]:
    """The ops that a diagnostic may be about, the likeliest first.

    Failing one that it carries, those are the ops that the running functions hold and the message
    names, and those that they were called with. xDSL's errors carry no op.
    """
    yield from _whole_ops([getattr(diagnostic, "op", None)])
    for frame in _frames(diagnostic):
        held, code = frame.f_locals, frame.f_code
        if isinstance(diagnostic, Error | Warning | Undecided):
            locals = _whole_ops([held.get("op"), *held.values()])
            yield from (op for op in locals if _names(str(diagnostic), op))
            yield from _whole_ops(map(held.get, code.co_varnames[: code.co_argcount]))
        else:
            yield from _whole_ops([held.get("self")])


def _whole_ops(values: Iterable[object]) -> list[Operation]:
    # An op that failed in its constructor has no location, nor anything else.
    ops = (x for x in values if isinstance(x, Operation) and not isinstance(x, ModuleOp))
    return [op for op in ops if hasattr(op, "location")]


def _names(message: str, op: Operation) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(label_of(op))}(?!\w)", message) is not None


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."


def _excerpt(span: Span[str] | Span[bytes]) -> str:
    """The text around a position, with a caret. A line of IR can hold kilobytes of data."""
    source = span.input
    start = max(source.get_start_of_line(span.start), span.start - _CONTEXT_COLUMNS)
    end = min(source.get_end_of_line(span.start), span.start + _CONTEXT_COLUMNS)
    line = str(source.content[start:end]).replace("\t", " ")
    return f"  {line}\n  {' ' * (span.start - start)}^"
