"""How a window slides over each spatial axis of a convolution or a pool."""

from dataclasses import dataclass, fields
from math import gcd, lcm
from typing import Any

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.sizes import ceil_div
from ..syntax import require

Ends = tuple[int, int]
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

    def input_size(self, size: int) -> int:
        return _transformed(size, self.truncate, self.dilation, self.pad)

    def kernel_size(self, size: int) -> int:
        return _transformed(size, self.kernel_truncate, self.kernel_dilation, self.kernel_pad)

    def kept_size(self, size: int, taps: int) -> int:
        """The length of the correlation after truncation, before the stride."""
        field, reach = self.input_size(size), self.kernel_size(taps)
        require(1 <= reach <= field, f"the kernel must span 1 to {field} elements", reach)
        return _truncated(field - reach + 1, self.output_truncate)

    def output_size(self, size: int, taps: int) -> int:
        self.check()
        return sum(self.output_pad) + ceil_div(self.kept_size(size, taps), self.stride)

    def products(self, size: int, taps: int) -> int:
        """The number of products of an input and a kernel element that reach the result."""
        elements = _places(size, self.truncate, self.dilation, self.pad, self.flip)
        weights = _places(
            taps, self.kernel_truncate, self.kernel_dilation, self.kernel_pad, self.kernel_flip
        )
        first = self.output_truncate[0]
        corners = range(first, first + self.kept_size(size, taps), self.stride)
        met = (range(corners.start + n, corners.stop + n, self.stride) for n in weights)
        return sum(_count_common(places, elements) for places in met)

    def check(self) -> None:
        steps = (self.dilation, self.kernel_dilation, self.stride)
        ends = self.truncate + self.kernel_truncate + self.output_truncate
        ends += self.pad + self.kernel_pad + self.output_pad
        require(min(steps) >= 1, "strides and dilations must be at least 1", min(steps))
        require(min(ends) >= 0, "padding and truncation must not be negative", min(ends))
        require(max(steps + ends) < _MAX_AMOUNT, "the window is too large", max(steps + ends))


def _truncated(size: int, truncate: Ends) -> int:
    require(sum(truncate) <= size, f"at most {size} elements can be truncated", truncate)
    return size - sum(truncate)


def _transformed(size: int, truncate: Ends, dilation: int, pad: Ends) -> int:
    kept = _truncated(size, truncate)
    return sum(pad) + ((kept - 1) * dilation + 1 if kept else 0)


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


@irdl_attr_definition
class WindowAttr(Data[tuple[Window, ...]]):
    """The window of each spatial axis.

    Settings that have their default are left out.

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
                lower = parser.parse_integer()
                parser.parse_punctuation(",")
                return name, (lower, parser.parse_integer())

        def parse_window() -> Window:
            settings = parser.parse_comma_separated_list(AttrParser.Delimiter.BRACES, parse_setting)
            return Window(**dict(settings))

        return tuple(parser.parse_comma_separated_list(AttrParser.Delimiter.ANGLE, parse_window))

    def print_parameter(self, printer: Printer) -> None:
        def setting(name: str, value: Ends | int) -> str:
            if isinstance(_DEFAULTS[name], bool):
                return name
            return f"{name} = {list(value) if isinstance(value, tuple) else value}"

        windows = (
            ", ".join(setting(*item) for item in vars(w).items() if item[1] != _DEFAULTS[item[0]])
            for w in self.data
        )
        printer.print_string(f"<{', '.join(f'{{{window}}}' for window in windows)}>")
