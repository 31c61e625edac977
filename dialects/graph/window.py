"""The window that slides over each spatial axis of a convolution or a pool."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from math import gcd, lcm
from typing import Any

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.dims import Dim, Size, evaluate, greatest, symbols_in, upper
from ...support.sizes import ceil_div
from ..dims import parse_expression, size_text
from ..syntax import require

Ends = tuple[int | Dim, int | Dim]
"""An amount for the lower end of an axis and one for the upper end."""

_MAX_AMOUNT = 1 << 31


@dataclass(frozen=True)
class Window:
    """The padding, stride, dilation and other transforms of one spatial axis.

    The input and the kernel are each truncated, dilated with zeros, padded with zeros and
    flipped, in that order. Their correlation is then truncated, strided and padded with zeros.
    """

    truncate: Ends = (0, 0)
    dilation: int = 1
    pad: Ends = (0, 0)
    flip: bool = False
    kernel_truncate: Ends = (0, 0)
    kernel_dilation: int = 1
    kernel_pad: Ends = (0, 0)
    kernel_flip: bool = False
    output_truncate: Ends = (0, 0)
    stride: int = 1
    output_pad: Ends = (0, 0)

    @property
    def is_plain(self) -> bool:
        """Whether the window only pads the input, dilates the kernel and strides.

        Compiled kernels do no more.
        """
        return self == Window(
            pad=self.pad, kernel_dilation=self.kernel_dilation, stride=self.stride
        )

    @property
    def only_pads(self) -> bool:
        return self == Window(pad=self.pad)

    @property
    def ends(self) -> list[Size]:
        """Every amount of padding and truncation."""
        return [end for name in _ENDS for end in getattr(self, name)]

    def with_ends(self, change: Callable[[Size], Size]) -> "Window":
        ends: dict[str, Any] = {name: tuple(map(change, getattr(self, name))) for name in _ENDS}
        return replace(self, **ends)

    def input_size(self, size: Size) -> Size:
        return _transformed(size, self.truncate, self.dilation, self.pad)

    def kernel_size(self, size: Size) -> Size:
        return _transformed(size, self.kernel_truncate, self.kernel_dilation, self.kernel_pad)

    def kept_size(self, size: Size, taps: Size) -> Size:
        """The length of the correlation after truncation, before the stride."""
        field, reach = self.input_size(size), self.kernel_size(taps)
        require(1 <= reach <= field, f"the kernel must span 1 to {field} elements", reach)
        return _truncated(field - reach + 1, self.output_truncate)

    def output_size(self, size: Size, taps: Size) -> Size:
        self.check()
        return sum(self.output_pad) + ceil_div(self.kept_size(size, taps), self.stride)

    def products(self, size: Size, taps: Size) -> int:
        """The number of products of an input and a kernel element that reach the result.

        Symbols count at their upper bounds.
        """
        bounds = {symbol.name: symbol.high for symbol in symbols_in([size, taps, *self.ends])}
        w = self.with_ends(lambda end: evaluate(end, bounds))
        size, taps = evaluate(size, bounds), evaluate(taps, bounds)
        elements = _places(size, w.truncate, w.dilation, w.pad, w.flip)
        weights = _places(taps, w.kernel_truncate, w.kernel_dilation, w.kernel_pad, w.kernel_flip)
        first = w.output_truncate[0]
        corners = range(first, first + w.kept_size(size, taps), w.stride)
        met = (range(corners.start + n, corners.stop + n, w.stride) for n in weights)
        return sum(_count_common(places, elements) for places in met)

    def check(self) -> None:
        steps, ends = (self.dilation, self.kernel_dilation, self.stride), self.ends
        require(min(steps) >= 1, "strides and dilations must be at least 1", min(steps))
        for end in ends:
            require(end >= 0, "padding and truncation must not be negative", end)
        largest = max(*steps, *map(upper, ends))
        require(largest < _MAX_AMOUNT, "the window is too large", largest)


def _truncated(size: Size, truncate: Ends) -> Size:
    require(sum(truncate) <= size, f"at most {size} elements can be truncated", truncate)
    return size - sum(truncate)


def _transformed(size: Size, truncate: Ends, dilation: int, pad: Ends) -> Size:
    return sum(pad) + greatest((_truncated(size, truncate) - 1) * dilation + 1, 0)


def _places(size: int, truncate: Ends, dilation: int, pad: Ends, flip: bool) -> range:
    """The positions of an operand's own elements among the zeros that its transform adds."""
    return range(pad[flip], pad[flip] + _truncated(size, truncate) * dilation, dilation)


def _count_common(a: range, b: range) -> int:
    """The number of elements that two ascending ranges share, by the Chinese remainder theorem."""
    shift, rest = divmod(b.start - a.start, unit := gcd(a.step, b.step))
    if rest:
        return 0
    shared = a.start + a.step * shift * pow(a.step // unit, -1, b.step // unit)
    start, step = max(a.start, b.start), lcm(a.step, b.step)
    return len(range(start + (shared - start) % step, min(a.stop, b.stop), step))


_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Window)}
_ENDS = [name for name, default in _DEFAULTS.items() if isinstance(default, tuple)]


@irdl_attr_definition
class WindowAttr(Data[tuple[Window, ...]]):
    """The window of each spatial axis.

    Settings that have their default are left out. Padding and truncation may be open sizes.

    Example:
        %y = graph.pool sum %x taps [3, 1] window<{pad = [1, 1], stride = 2}, {}>
          : tensor<1x3x8x8xf32> -> tensor<1x3x4x8xf32>
    """

    name = "graph.window"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Window, ...]:
        def parse_setting() -> tuple[str, Any]:
            name = parser.parse_keyword_in(_DEFAULTS)
            if isinstance(_DEFAULTS[name], bool):
                return name, True
            parser.parse_punctuation("=")
            if isinstance(_DEFAULTS[name], int):
                return name, parser.parse_integer()
            with parser.in_square_brackets():
                lower = parse_expression(parser)
                parser.parse_punctuation(",")
                return name, (lower, parse_expression(parser))

        def parse_window() -> Window:
            settings = parser.parse_comma_separated_list(AttrParser.Delimiter.BRACES, parse_setting)
            return Window(**dict(settings))

        return tuple(parser.parse_comma_separated_list(AttrParser.Delimiter.ANGLE, parse_window))

    def print_parameter(self, printer: Printer) -> None:
        def setting(name: str, value: Ends | int) -> str:
            if isinstance(_DEFAULTS[name], bool):
                return name
            if isinstance(value, tuple):
                return f"{name} = [{size_text(value[0])}, {size_text(value[1])}]"
            return f"{name} = {value}"

        windows = (
            ", ".join(setting(*item) for item in vars(w).items() if item[1] != _DEFAULTS[item[0]])
            for w in self.data
        )
        printer.print_string(f"<{', '.join(f'{{{window}}}' for window in windows)}>")
