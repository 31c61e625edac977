"""The text of `import-onnx`'s option `shapes`: a word for each input, with its name and shape."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from math import prod

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ...dialects.dims import parse_expression
from ...dialects.names import from_word, to_word
from ...protocol.computed import SizeRange
from ...protocol.feeds import KnownInput
from ...support.dims import Dim, Size, Symbol, is_static
from ...support.dtypes import Shape
from ...support.errors import OptionError

_NAME = r"[A-Za-z_%][\w.%]*"
_SIZE = rf"(?>\d{{1,18}}|{_NAME}\[\d+:\d+\]|\(.*?\)(?=x|$))"


def shapes_text(shapes: Mapping[str, Shape]) -> str:
    words: list[str] = []
    for name, shape in shapes.items():
        word = f"{to_word(name)}:{'x'.join(map(_size_text, shape))}"
        is_known = isinstance(shape, KnownInput)
        words.append(f"{word}={';'.join(map(str, shape.elements))}" if is_known else word)
    return " ".join(words)


def _size_text(size: Size) -> str:
    if not isinstance(size, Dim):
        return str(size)
    return size.spelled(_symbol_text) if size.symbol else f"({size.spelled(_symbol_text)})"


def _symbol_text(symbol: Symbol) -> str:
    name = re.sub(r"^[\d.]|[^\w.%]", lambda match: f"%{ord(match[0]):02X}", to_word(symbol.name))
    return f"{name}[{symbol.low}:{symbol.high}]"


def parse_shapes(text: str) -> dict[str, Shape]:
    """The inverse of `shapes_text`."""
    return dict(map(_parse_word, _words(text)))


def _words(text: str) -> Iterator[str]:
    """The text, split at the spaces that lie outside the parentheses of a size."""
    word = ""
    for piece in text.split():
        word = f"{word} {piece}".lstrip()
        if not re.search(r"(:|[\d\])]x)\(", word) or word.count("(") <= word.count(")"):
            yield word
            word = ""
    if word:
        yield word


def _parse_word(word: str) -> tuple[str, Shape]:
    if not (match := re.fullmatch(rf"(.*):({_SIZE}(?:x{_SIZE})*)?(?:=(.*))?", word)):
        raise OptionError(
            f"import-onnx: write each shape as in input_ids:1x128, not as {word!r}; "
            "write an open size as in seq[1:512] or (2 * seq[1:512] + 1)"
        )
    name = from_word(match[1])
    shape = tuple(map(_parse_size, re.findall(rf"({_SIZE})x?", match[2] or "")))
    if match[3] is None:
        return name, shape
    with suppress(ValueError):
        words = match[3].split(";") if match[3] else []
        if is_static(shape) and len(words) == prod(shape):
            numbers = [int(w) if w.lstrip("-").isdecimal() else float(w) for w in words]
            return name, KnownInput.of(tuple(map(int, shape)), numbers)
    raise OptionError(f"import-onnx: write every element, as in size:2=3;4, not as {word!r}")


def _parse_size(text: str) -> Size:
    if text.isdecimal():
        return int(text)
    try:
        parser = Parser(Context(), re.sub(rf"({_NAME})\[", r'"\1"[', text))
        size = parse_expression(parser)
        if parser.pos < parser.lexer.input.len:
            parser.raise_error("expected the end of the size")
    except ParseError as error:
        raise OptionError(f"import-onnx: in the size {text!r}, {error.msg}") from None
    return size


def ranges_text(ranges: Iterable[SizeRange]) -> str:
    return " ".join(
        f"{name}[{low}:{high}]{'' if value is None else f'={value}'}"
        for name, low, high, value in ranges
    )


def parse_ranges(text: str) -> tuple[SizeRange, ...]:
    """The inverse of `ranges_text`, which writes the option `sizes`."""
    ranges: list[SizeRange] = []
    for word in text.split():
        match = re.fullmatch(r"(.+)\[(\d{1,18}):(\d{1,18})\](?:=(\d{1,18}))?", word)
        if not match or int(match[2]) > int(match[3]):
            raise OptionError(f"import-onnx: write each range as in y.size[0:512], not as {word!r}")
        ranges.append(SizeRange(match[1], *map(int, filter(None, match.groups()[1:]))))
    return tuple(ranges)
